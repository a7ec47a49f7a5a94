"""From an RGB image to a backbone's square input."""

import math

import numpy as np
from PIL import Image

from libfs.extractors.backbone import View
from libfs.extractors.decoding import cut

# Scaling a whole strip up could take gigabytes, so a longer one is cut to this before it is scaled.
LONGEST_ASPECT = 16


def render(image: Image.Image, view: View) -> np.ndarray:
    """uint8 pixels [size, size, 3], as the transforms of torchvision, timm and transformers give them."""
    resampling = Image.Resampling[view.interpolation.upper()]
    if view.resize is None:
        square = image.resize((view.size, view.size), resampling)
    elif view.crop_mode == "squash":
        square = _crop(image.resize((view.resize, view.resize), resampling), view)
    elif view.crop_mode == "border":
        square = _crop(_pad(_scale_longer_side(image, view.resize, resampling), view), view)
    else:
        square = _crop(_scale_shorter_side(image, view.resize, resampling), view)
    pixels = np.asarray(square)
    return pixels[..., ::-1].copy() if view.bgr else pixels


def _scale_shorter_side(image: Image.Image, side: int, resampling: Image.Resampling) -> Image.Image:
    shorter = min(image.size)
    longest = LONGEST_ASPECT * shorter
    if max(image.size) > longest:
        image = _centre(image, min(image.width, longest), min(image.height, longest))
    return image.resize((side * image.width // shorter, side * image.height // shorter), resampling)


def _scale_longer_side(image: Image.Image, side: int, resampling: Image.Resampling) -> Image.Image:
    ratio = max(image.size) / side
    width = max(1, round(image.width / ratio))
    height = max(1, round(image.height / ratio))
    return image.resize((width, height), resampling)


def _pad(image: Image.Image, view: View) -> Image.Image:
    """Widen each side that is shorter than the input, with the colour that normalises to zero."""
    colour = tuple(round(255 * mean) for mean in view.mean)
    canvas = Image.new("RGB", (max(image.width, view.size), max(image.height, view.size)), colour)
    canvas.paste(image, ((canvas.width - image.width) // 2, (canvas.height - image.height) // 2))
    return canvas


def _crop(image: Image.Image, view: View) -> Image.Image:
    return _centre(image, view.size, view.size, view.rounds_down)


def _centre(image: Image.Image, width: int, height: int, rounds_down: bool = False) -> Image.Image:
    to_whole = math.floor if rounds_down else round
    left = to_whole((image.width - width) / 2)
    top = to_whole((image.height - height) / 2)
    return cut(image, (left, top, left + width, top + height))
