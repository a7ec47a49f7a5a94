"""Which of a TIFF's pages make up its picture, and how to read them."""

import math
from typing import NamedTuple

import numpy as np
from tifffile import TiffFile, TiffPageSeries

# tifffile stores an array [height, width, channels] as one narrow page per row, unless it has 3 or 4 channels.
_MOST_CHANNELS_IN_ROWS = 16


class Plane(NamedTuple):
    """The pages of a series that hold its first plane.

    Attributes
    ----------
    pages : range
        Their positions in the series: one page, a page per channel, or a page per row.
    size : tuple of int
        Width and height.
    channels : int
        How many channels the plane has in all.
    in_rows : bool
        Whether each page is one row of all the channels.
    """

    pages: range
    size: tuple[int, int]
    channels: int
    in_rows: bool = False


def all_series(file: TiffFile) -> list[TiffPageSeries]:
    """The file's series of pages. With metadata that makes no sense, each page stands alone."""
    try:
        return file.series
    except Exception:  # the parsers of the many dialects fail with many unrelated types
        return [TiffPageSeries([page]) for page in file.pages]


def main_series(series: list[TiffPageSeries]) -> TiffPageSeries:
    """The first series that is not marked as a thumbnail."""
    return next((candidate for candidate in series if not candidate.keyframe.is_reduced), series[0])


def first_plane(series: TiffPageSeries) -> Plane:
    """The channels at the first depth and time."""
    page = series.keyframe
    size = page.imagewidth, page.imagelength
    if page.samplesperpixel > 1:
        return Plane(range(1), size, page.samplesperpixel)
    if _is_in_rows(series):
        height, width, channels = series.shape[-3:]
        return Plane(range(height), (width, height), channels, in_rows=True)
    for position, axis in enumerate(series.axes[:-2]):
        if axis in "CS":
            channels = series.shape[position]
            stride = math.prod(series.shape[position + 1 :]) // page.size
            if stride:
                return Plane(range(0, channels * stride, stride), size, channels)
    return Plane(range(1), size, 1)


def count_left_out(series: list[TiffPageSeries], main: TiffPageSeries, plane: Plane) -> int:
    """How many pages lie outside the plane, apart from masks and smaller copies of the picture."""
    left_out = _count_pages(main) - len(plane.pages)
    if plane.in_rows:
        left_out //= len(plane.pages)  # whole planes, not their rows
    others = [other for other in series if other is not main and not _is_copy(other, main)]
    return left_out + sum(map(_count_pages, others))


def read_plane(data: bytes, series: TiffPageSeries, plane: Plane, count: int) -> list[np.ndarray]:
    """The plane's first `count` channels, each [height, width]."""
    if plane.in_rows:
        rows = np.stack([_read_page(data, series, row)[0] for row in plane.pages])
        return list(np.moveaxis(rows, -1, 0)[:count])
    channels = [channel for position in plane.pages[:count] for channel in _read_page(data, series, position)]
    return channels[:count]


def _is_in_rows(series: TiffPageSeries) -> bool:
    if series.kind != "shaped" or series.ndim < 3 or series.shape[-2:] != series.keyframe.shape:
        return False
    if series.axes.endswith(("YXC", "YXS")):
        return True
    height, width, channels = series.shape[-3:]
    has_unnamed_axis = series.axes[-3] == "Q"
    return has_unnamed_axis and channels <= _MOST_CHANNELS_IN_ROWS and channels < min(height, width)


def _count_pages(series: TiffPageSeries) -> int:
    return series.size // series.keyframe.size * series.keyframe.imagedepth


def _is_copy(other: TiffPageSeries, main: TiffPageSeries) -> bool:
    page, picture = other.keyframe, main.keyframe
    if page.is_reduced or page.is_mask or not page.size:
        return True
    scale = max(page.imagewidth, page.imagelength) / max(picture.imagewidth, picture.imagelength)
    width_matches = abs(page.imagewidth - scale * picture.imagewidth) <= 1
    height_matches = abs(page.imagelength - scale * picture.imagelength) <= 1
    return scale < 1 and width_matches and height_matches


def _read_page(data: bytes, series: TiffPageSeries, position: int) -> np.ndarray:
    """Samples [channels, height, width]."""
    layout = series.keyframe
    if series.dataoffset is not None:  # in one piece, which may have a header for its first page only
        dtype = series.dtype.newbyteorder(layout.parent.byteorder)
        samples = np.frombuffer(data, dtype, layout.size, series.dataoffset + position * layout.nbytes)
    else:
        page = series[position]
        if page is None or max(map(sum, zip(page.dataoffsets, page.databytecounts))) > len(data):
            raise ValueError("the file is truncated")
        samples = page.asarray(maxworkers=1)
    planes = samples.reshape(layout.shaped)[:, 0]  # [separate channels, height, width, interleaved channels]
    return planes[..., 0] if len(planes) > 1 else np.moveaxis(planes[0], -1, 0)
