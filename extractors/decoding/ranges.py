"""Chooses the values that become black and white in deep images."""

import math
from collections.abc import Sequence

from libfs.extractors.decoding.traits import Kind, Traits

# Subtracting a dark frame, or resampling, leaves values a little below 0 or above 1.
_OVERSHOOT = 1 / 16
# Data whose spread is less than this share of its level would lose its contrast in a range that starts at 0.
_NARROW = 1 / 4
# Floats that stay below this are in some small unit, and would be nearly black between 0 and 1.
_FAINT = 1 / 16
_USUAL_WHITES = (255, 4095, 65535)


def range_for(traits: Sequence[Traits]) -> tuple[float, float]:
    """Choose the one range for a set of deep images.

    The range is snapped to powers of two, so that two samples from one camera nearly always agree on it. Counts get
    0 to 2^k - 1, and at least 255. Floats between 0 and 1 get that range, unless all are below 1/16. Data with negative
    values, or in a narrow band far from zero, gets a window around it.

    Parameters
    ----------
    traits : sequence of Traits
        What `inspect_image` found in each image, in any order. All are of one deep kind.

    Returns
    -------
    tuple of float
        The values that become black and white.
    """
    are_floats = any(image.kind == Kind.FLOAT for image in traits)
    not_blank = [image for image in traits if image.low or image.high]
    low = min((image.low for image in not_blank), default=0.0)
    high = max((image.high for image in not_blank), default=0.0)
    if not _starts_at_zero(low, high):
        return _window(low, high)
    white = _white_for_floats(high) if are_floats else _white_for_counts(high)
    is_usual = white == (1 if are_floats else 255)
    if not is_usual and 0 < high - low < _NARROW * high:
        return _window(low, high)
    return 0.0, white


def range_for_one(kind: Kind, low: float, high: float) -> tuple[float, float]:
    """The range of an image on its own: 0 to 1, or 8, 12 or 16 bits, or else from its `low` to its `high`."""
    if _starts_at_zero(low, high):
        if kind == Kind.FLOAT and high <= 1 + _OVERSHOOT:
            return 0.0, 1.0
        if low.is_integer() and high.is_integer() and high <= _USUAL_WHITES[-1]:
            return 0.0, min(white for white in _USUAL_WHITES if high <= white)
    return (low, high) if low < high else range_for([Traits(kind, low, high)])


def _starts_at_zero(low: float, high: float) -> bool:
    return low >= -_OVERSHOOT * high


def _white_for_counts(high: float) -> float:
    bits = max(8, math.ceil(high).bit_length())
    return float(2**bits - 1)


def _white_for_floats(high: float) -> float:
    if high == 0 or _FAINT < high <= 1 + _OVERSHOOT:
        return 1.0
    if high > 128:
        return _white_for_counts(high)
    return 2.0 ** math.ceil(math.log2(high))


def _window(low: float, high: float) -> tuple[float, float]:
    """From one multiple of a power of two to another. The data fills at least a quarter of it."""
    if low < 0 < high:
        reach = 2.0 ** math.ceil(math.log2(max(-low, high)))
        return -reach, reach
    if low == high:
        high = 0.0
    step = 2.0 ** math.floor(math.log2(high - low))
    return step * math.floor(low / step), step * math.ceil(high / step)
