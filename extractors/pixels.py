"""From an image's content to the input of each backbone that wants it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from libfs.errors import UnreadableImageError
from libfs.extractors.backbone import Backbone
from libfs.extractors.decoding import Content, decode_for
from libfs.extractors.rendering import render


class Job(NamedTuple):
    """An image, the positions of the backbones to run on it, and the range that scales it if it is deep."""

    image: Content
    wanted: tuple[int, ...]
    value_range: tuple[float, float] | None = None


Pixels = dict[int, np.ndarray] | UnreadableImageError


def prepare(job: Job, backbones: Sequence[Backbone], max_pixels: int) -> Pixels:
    """Decode once, and render once for each different view."""
    views = {backbones[position].view for position in job.wanted}
    try:
        decoded = decode_for(job.image, {view.draft_side for view in views}, max_pixels, job.value_range)
    except UnreadableImageError as error:
        return UnreadableImageError(str(error))  # without the traceback, which holds the pixels
    rendered = {view: render(decoded[view.draft_side], view) for view in views}
    return {position: rendered[backbones[position].view] for position in job.wanted}
