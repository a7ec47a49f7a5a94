"""A deep image's darkest and brightest values, whatever stray pixels and no-data fills it has."""

from collections.abc import Iterator, Sequence

import numpy as np

# Values that mean "no data" even where no tag says so. A real sample of such a value is missed only in the extremes.
_FILLS = (-999_999, -99_999, -32768, -32767, -9999, -999, 9999, 99_999, 999_999)
# These are fills or stuck pixels too, or else saturation, which leaves values just below them in all but tiny images.
_FULL_SCALES = (32767, 65535)
_HUGE = 2**31 - 1
# A darkest value that lies this many times the spread of all the others below them is a fill too.
_FILL_GAP = 8
# So many 2 x 2 squares may be strays: a cluster of 5 x 5 pixels, and more in a large image, but never 1% of it.
_STRAY_SQUARES = 16
_PIXELS_PER_FURTHER_STRAY = 200_000
_LEAST_SIDE_WITH_STRAYS = 8
_BAND_PIXELS = 2**20


def robust_extremes(channels: Sequence[np.ndarray], no_data: float | None = None) -> tuple[float, float]:
    """The lowest and highest values that more than a few 2 x 2 squares reach, or (0, 0) if there is no data."""
    fills = [] if no_data is None else [no_data]
    low, high = _extremes(channels, fills)
    if low <= 0:
        next_low, next_high = _extremes(channels, [*fills, low])
        if next_low - low > _FILL_GAP * (next_high - next_low) > 0:
            return next_low, next_high
    return low, high


def bands(channel: np.ndarray, overlap: int = 0) -> Iterator[slice]:
    """Runs of rows that are small enough to copy as floats."""
    height, width = channel.shape
    rows = max(1, _BAND_PIXELS // width)
    return (slice(top, top + rows + overlap) for top in range(0, height - overlap, rows))


def as_floats(values: np.ndarray, fills: Sequence[float]) -> np.ndarray:
    """A copy that is wide enough for the values, with NaN in place of the fills."""
    floats = values.astype(np.result_type(values.dtype, np.float32))
    for fill in fills:
        floats[floats == fill] = np.nan
    return floats


def _extremes(channels: Sequence[np.ndarray], fills: Sequence[float]) -> tuple[float, float]:
    found = [value for channel in channels for value in _channel_extremes(channel, fills)]
    return min(found, default=0.0), max(found, default=0.0)


def _channel_extremes(channel: np.ndarray, fills: Sequence[float]) -> list[float]:
    has_strays = min(channel.shape) >= _LEAST_SIDE_WITH_STRAYS
    rank = 1 + _STRAY_SQUARES + channel.size // _PIXELS_PER_FURTHER_STRAY
    fills = [*fills, *_FILLS, *(_FULL_SCALES if has_strays else ())]
    darkest, brightest = [], []
    count = 0
    for rows in bands(channel, overlap=1 if has_strays else 0):
        values = as_floats(channel[rows], fills)
        values[np.abs(values) >= _HUGE] = np.nan
        dilated = _over_squares(np.fmax, values) if has_strays else values
        eroded = _over_squares(np.fmin, values) if has_strays else values
        has_data = ~np.isnan(eroded)
        count += int(np.count_nonzero(has_data))
        darkest.append(_smallest(dilated[has_data], rank))
        brightest.append(-_smallest(-eroded[has_data], rank))
    if not count:
        return []
    strays = min(rank - 1, count // 100) if has_strays else 0
    low = np.sort(np.concatenate(darkest))[strays]
    high = np.sort(np.concatenate(brightest))[-1 - strays]
    return [float(low), float(high)]


def _over_squares(choose: np.ufunc, values: np.ndarray) -> np.ndarray:
    """One value from each 2 x 2 square, which a single pixel, row or column cannot decide."""
    pairs = choose(values[:-1], values[1:])
    return choose(pairs[:, :-1], pairs[:, 1:])


def _smallest(values: np.ndarray, count: int) -> np.ndarray:
    if len(values) <= count:
        return values
    return np.partition(values, count)[:count].copy()  # a view would keep the whole band
