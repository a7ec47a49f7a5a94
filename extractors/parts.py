"""What a row shows of its image: the whole or a box, as it is or in an extra view."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from libfs.errors import UnreadableImageError
from libfs.extractors.decoding import cut

# The context on each side of a box, as a share of the box's width or height.
BOX_MARGIN = 0.15
_CROP_SHARE = 0.7
_QUARTER_TURNS = {"turn90": 1, "turn180": 2, "turn270": 3}


class Box(NamedTuple):
    """Whole pixels of the upright image, from its top left corner. Column `xmax` and row `ymax` lie outside."""

    xmin: int
    ymin: int
    xmax: int
    ymax: int

    def __str__(self) -> str:
        return f"box {self.xmin},{self.ymin},{self.xmax},{self.ymax}"

    def clipped(self, size: tuple[int, int]) -> "Box":
        """What lies within an image of that width and height. Raises `UnreadableImageError` if nothing does."""
        width, height = size
        if self.xmax <= self.xmin or self.ymax <= self.ymin:
            raise UnreadableImageError("the box is empty")
        if self.xmin >= width or self.ymin >= height or self.xmax <= 0 or self.ymax <= 0:
            raise UnreadableImageError(f"the box lies outside the image of {width} x {height} pixels")
        return Box(max(self.xmin, 0), max(self.ymin, 0), min(self.xmax, width), min(self.ymax, height))


class Part(NamedTuple):
    """A `box` of an image, or all of it, in the extra view of that name, or in none."""

    box: Box | None = None
    view: str = ""

    @property
    def description(self) -> str:
        """All that decides its pixels, for the cache's key. It is empty for a plain, whole image."""
        place = f" {self.box} margin {BOX_MARGIN}" if self.box else ""
        return f"{place} view {self.view}" if self.view else place

    def before_rendering(self, image: Image.Image) -> Image.Image:
        if self.box:
            image = cut_box(image, self.box, BOX_MARGIN)
        if self.view == "crop":
            left, top = (round(side * (1 - _CROP_SHARE) / 2) for side in image.size)
            image = cut(image, (left, top, image.width - left, image.height - top))
        return image

    def after_rendering(self, pixels: np.ndarray) -> np.ndarray:
        if self.view in _QUARTER_TURNS:
            return np.rot90(pixels, _QUARTER_TURNS[self.view]).copy()
        return pixels[:, ::-1].copy() if self.view == "mirror" else pixels


WHOLE = Part()


def cut_box(image: Image.Image, box: Box, margin: float) -> Image.Image:
    """The box with as much of its margin as the image has."""
    box = box.clipped(image.size)
    across = round(margin * (box.xmax - box.xmin))
    down = round(margin * (box.ymax - box.ymin))
    widened = Box(box.xmin - across, box.ymin - down, box.xmax + across, box.ymax + down)
    return cut(image, widened.clipped(image.size))
