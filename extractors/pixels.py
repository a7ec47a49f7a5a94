"""From an image's content to the input of each backbone that wants it."""

import threading
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from libfs.errors import UnreadableImageError
from libfs.extractors.backbone import Backbone
from libfs.extractors.decoding import Content, decode_for
from libfs.extractors.parts import WHOLE, Part
from libfs.extractors.rendering import render


class Decoding:
    """An image's pixels, decoded by the first job that needs them, and freed with the last job that holds this."""

    def __init__(self, image: Content, value_range: tuple[float, float] | None) -> None:
        self.image, self.value_range = image, value_range
        self.by_side: dict[int | None, Image.Image] = {}
        self.failure = ""
        self.lock = threading.Lock()

    def at(self, draft_sides: Collection[int | None], max_pixels: int) -> dict[int | None, Image.Image]:
        """As `decode_for`."""
        with self.lock:
            if not self.failure and (missing := set(draft_sides) - self.by_side.keys()):
                try:
                    self.by_side |= decode_for(self.image, missing, max_pixels, self.value_range)
                except UnreadableImageError as error:
                    self.failure = str(error)
        if self.failure:
            raise UnreadableImageError(self.failure)
        return self.by_side


class Job(NamedTuple):
    """A part of an image, the positions of the backbones to run on it, and the range that scales it if it is deep."""

    image: Content
    wanted: tuple[int, ...]
    value_range: tuple[float, float] | None = None
    part: Part = WHOLE
    decoding: Decoding | None = None


class DecodingSharer:
    """Lets jobs for parts of one image, if they come one after the other, decode it only once."""

    def __init__(self) -> None:
        self.latest: Decoding | None = None

    def share(self, job: Job) -> Job:
        if job.part == WHOLE:
            return job
        if self.latest is None or self.latest.image is not job.image:
            self.latest = Decoding(job.image, job.value_range)
        return job._replace(decoding=self.latest)


Pixels = dict[int, np.ndarray] | UnreadableImageError


def prepare(job: Job, backbones: Sequence[Backbone], max_pixels: int) -> Pixels:
    """Decode once, and render once for each different preprocessing."""
    views = {backbones[position].view for position in job.wanted}
    # A box is cut from the image at full size: that keeps it sharp, and independent of the image's other boxes.
    side_of = {view: None if job.part.box else view.draft_side for view in views}
    sides = set(side_of.values())
    try:
        decoded = (job.decoding or Decoding(job.image, job.value_range)).at(sides, max_pixels)
        parts = {side: job.part.before_rendering(decoded[side]) for side in sides}
    except UnreadableImageError as error:
        return UnreadableImageError(str(error))  # without the traceback, which holds the pixels
    rendered = {view: job.part.after_rendering(render(parts[side], view)) for view, side in side_of.items()}
    return {position: rendered[backbones[position].view] for position in job.wanted}
