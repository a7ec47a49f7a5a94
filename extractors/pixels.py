"""From an image's content to the input of each backbone that wants it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from libfs.errors import UnreadableImageError
from libfs.extractors.backbone import Backbone, View
from libfs.extractors.decoding import decode
from libfs.extractors.rendering import render


class Job(NamedTuple):
    """An encoded or RGB image, and the positions of the backbones to run on it."""

    image: bytes | Image.Image
    wanted: tuple[int, ...]


Pixels = dict[int, np.ndarray] | UnreadableImageError


def prepare(job: Job, backbones: Sequence[Backbone], max_pixels: int) -> Pixels:
    """Decode once, and render once for each different view."""
    decoded: dict[int | None, Image.Image] = {}
    rendered: dict[View, np.ndarray] = {}
    for view in {backbones[position].view for position in job.wanted}:
        if isinstance(job.image, bytes) and view.draft_side not in decoded:
            try:
                decoded[view.draft_side] = decode(job.image, view.draft_side, max_pixels)
            except UnreadableImageError as error:
                return UnreadableImageError(str(error))  # without the traceback, which holds the pixels
        rendered[view] = render(decoded[view.draft_side] if isinstance(job.image, bytes) else job.image, view)
    return {position: rendered[backbones[position].view] for position in job.wanted}
