"""Large images as grids of boxes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product
from numbers import Integral

from libfs.data.boxes import UNPLACED, sizes_of
from libfs.data.table import ImageTable
from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone
from libfs.extractors.parts import Box
from libfs.features.rows import NoReadableImageError, Rows, stream_rows
from libfs.features.settings import Settings

SMALLEST_TILE = 8
_TILES_AT_ONCE = 50_000


def stream_tiles(table: ImageTable, side: int, backbones: Sequence[Backbone], settings: Settings) -> Iterator[Rows]:
    """As `stream_rows`, with a row for each tile of each image or box, in reading order."""
    if not isinstance(side, Integral) or side < SMALLEST_TILE:
        raise LibfsError(f"a tile's side must be a whole number of pixels, at least {SMALLEST_TILE}, not {side}.")
    if files := table.feature_files:
        raise LibfsError(f"tiles need pixels, but {files[0].path} holds features. Give the images.")
    return _stream(table, int(side), backbones, settings)


def grid(area: Box, side: int) -> Iterator[Box]:
    """Tiles that cover the area. The last row and column move inwards, so that all tiles have one size."""
    for (top, bottom), (left, right) in product(_spans(area.ymin, area.ymax, side), _spans(area.xmin, area.xmax, side)):
        yield Box(left, top, right, bottom)


def _spans(start: int, stop: int, side: int) -> list[tuple[int, int]]:
    last = max(start, stop - side)
    return [(first, min(first + side, stop)) for first in (*range(start, last, side), last)]


def _stream(table: ImageTable, side: int, backbones: Sequence[Backbone], settings: Settings) -> Iterator[Rows]:
    tiles, found_any = _tiles(table, side, settings.max_pixels), False
    while some := list(islice(tiles, _TILES_AT_ONCE)):
        positions, boxes = zip(*some)
        with suppress(NoReadableImageError):
            yield from stream_rows(replace(table.take(positions), boxes=list(boxes)), backbones, settings)
            found_any = True
    if len(table) and not found_any:
        raise NoReadableImageError(f"no image in {table.name} is readable.")


def _tiles(table: ImageTable, side: int, max_pixels: int) -> Iterator[tuple[int, Box]]:
    """An image that will not be decoded gets a single row, so that it is reported once."""
    for position, size in enumerate(sizes_of(table.images)):
        is_file = isinstance(table.images[position], str | bytes)
        if size is None or (is_file and size[0] * size[1] > max_pixels):
            yield position, UNPLACED
        else:
            yield from ((position, tile) for tile in grid(table.box_of(position) or Box(0, 0, *size), side))
