"""Boxes as people give them, placed on their images as whole pixels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from PIL import Image

from libfs.data import images
from libfs.data.table import ImageTable
from libfs.errors import LibfsError, UnreadableImageError
from libfs.extractors.decoding import MAX_PIXELS, decode, inspect_image
from libfs.extractors.parts import BOX_MARGIN, Box, cut_box

# Stands for a box that could not be placed. Its row fails in the extraction, which says what is wrong with the image.
UNPLACED = Box(0, 0, 0, 0)


@dataclass(frozen=True, eq=False)
class Region:
    """A box within an image. It goes wherever an image goes.

    The backbones see the box with a margin of 15% on each side. A box that overhangs its image is clipped, and one
    that is empty or outside counts as an unreadable image. libfs does not find boxes itself.

    Parameters
    ----------
    image
        A path, encoded bytes, a PIL image, an array or a tensor.
    box : sequence of four numbers
        ``(xmin, ymin, xmax, ymax)`` in pixels, from the top left corner of the upright image: the one that a photo
        viewer shows.

    Examples
    --------
    >>> model = libfs.FewShotClassifier().fit("labelled/")
    >>> record = next(model.classify([libfs.Region("unsorted/0.png", (8, 4, 40, 30))]))
    >>> record["label"], record["xmin"], record["ymax"]
    ('blue', 8, 30)
    """

    image: Any
    box: Sequence[float]

    def __post_init__(self) -> None:
        if isinstance(self.image, Region):
            raise LibfsError("a Region takes a whole image, not another Region.")
        try:
            edges = () if isinstance(self.box, str | bytes) else tuple(map(float, self.box))
        except (TypeError, ValueError):
            edges = ()
        if len(edges) != 4 or not all(map(math.isfinite, edges)):
            raise LibfsError(f"a Region's box is four numbers, (xmin, ymin, xmax, ymax), not {self.box!r}.")
        if look_like_shares(edges):
            raise LibfsError(f"a Region's box is in pixels, but {edges} look like shares of the image. Scale them.")
        object.__setattr__(self, "box", edges)


class GivenBox(NamedTuple):
    """Left, top, right and bottom, in pixels or as shares. `drawn_on` is the image's size, where the file states it."""

    edges: Sequence[float]
    in_shares: bool = False
    drawn_on: tuple[float, float] | None = None

    def in_pixels(self, size: tuple[int, int]) -> Box:
        """A box that is thinner than a pixel gets one."""
        scales = size * 2 if self.in_shares else (1, 1, 1, 1)
        left, top, right, bottom = (edge * scale for edge, scale in zip(self.edges, scales))
        xmin, ymin = round(left), round(top)
        xmax = max(round(right), xmin + 1) if right > left else round(right)
        ymax = max(round(bottom), ymin + 1) if bottom > top else round(bottom)
        return Box(xmin, ymin, xmax, ymax)


def look_like_shares(numbers: Sequence[float]) -> bool:
    """Whether they lie between 0 and 1, give or take an overhang, and are not all whole."""
    return all(abs(number) < 1.5 for number in numbers) and any(number % 1 for number in numbers)


def place_boxes(table: ImageTable, given: Sequence[GivenBox | None]) -> tuple[ImageTable, dict[int, str]]:
    """The table with its boxes clipped to their images, and the reason for each row whose box is of no use.

    Only the images' headers are read.
    """
    if not any(given):
        return table, {}
    boxes: list[Box | None] = [None] * len(table)
    problems = {}
    boxed = [(row, box) for row, box in enumerate(given) if box]
    for (row, box), size in zip(boxed, sizes_of([table.images[row] for row, _ in boxed])):
        if size is None:
            boxes[row] = UNPLACED if box.in_shares else box.in_pixels((0, 0))
            continue
        boxes[row] = unclipped = box.in_pixels(size)
        try:
            _check_drawn_on(box, size)
            boxes[row] = unclipped.clipped(size)
        except UnreadableImageError as error:
            problems[row] = str(error)
    return replace(table, boxes=boxes), problems


def sizes_of(listed: Sequence[images.ImageInput]) -> Iterator[tuple[int, int] | None]:
    """Each image's upright width and height, or None if it is unreadable. One that recurs is looked at once."""
    known: dict[str | int, tuple[int, int] | None] = {}
    for image in listed:
        if (name := images.handle_of(image)) not in known:
            try:
                known[name] = images.size_of(image)
            except UnreadableImageError:
                known[name] = None
        yield known[name]


def row_image(
    table: ImageTable, position: int, side: int | None = None, margin: float = BOX_MARGIN, max_pixels: int = MAX_PIXELS
) -> Image.Image:
    """What a row shows, upright and in RGB: its box with the margin, or else its whole image.

    With `side`, it is shrunk to fit a square of that many pixels. Raises `UnreadableImageError`.
    """
    _, content = images.read(table.images[position])
    box = table.box_of(position)
    value_range = table.ranges.get(inspect_image(content).kind.name.lower()) if table.ranges else None
    image = decode(content, None if box else side, max_pixels, value_range)
    image = cut_box(image, box, margin) if box else image.copy()
    if side:
        image.thumbnail((side, side))
    return image


def _check_drawn_on(box: GivenBox, size: tuple[int, int]) -> None:
    if box.drawn_on and box.drawn_on != size:
        width, height = box.drawn_on
        raise UnreadableImageError(
            f"the box was drawn on {width:g} x {height:g} pixels, but the upright image has {size[0]} x {size[1]}"
        )
