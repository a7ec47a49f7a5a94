"""From a decoded image to a part of it, or to a backbone's square input."""

import numpy as np
from PIL import Image

from libfs.extractors.backbone import View

_LONGEST_ASPECT = 16


def render(image: Image.Image, view: View) -> np.ndarray:
    """Resize and crop an image as torchvision's `Resize` and `CenterCrop` do.

    Parameters
    ----------
    image : PIL.Image.Image
        An RGB image, as from `decode`.
    view : View
        The backbone's preprocessing.

    Returns
    -------
    numpy.ndarray
        uint8 pixels [size, size, 3].
    """
    resampling = Image.Resampling[view.interpolation.upper()]
    if view.resize is None:
        return np.asarray(image.resize((view.size, view.size), resampling))
    short = min(image.size)
    if max(image.size) > _LONGEST_ASPECT * short:  # scaling a whole strip up could take gigabytes
        image = _centre(image, *(min(side, _LONGEST_ASPECT * short) for side in image.size))
    scaled = image.resize((view.resize * image.width // short, view.resize * image.height // short), resampling)
    return np.asarray(_centre(scaled, view.size, view.size))


def cut(image: Image.Image, box: tuple[float, float, float, float]) -> Image.Image:
    """Cut a box out of an image, as `Image.crop` does, but without Pillow's process-wide limit on its size.

    Parameters
    ----------
    image : PIL.Image.Image
        An RGB image, as from `decode`.
    box : tuple of float
        Left, top, right and bottom, which are rounded to whole pixels.

    Returns
    -------
    PIL.Image.Image
        The part. Whatever lies outside the image is black.
    """
    left, top, right, bottom = (round(edge) for edge in box)
    part = Image.new(image.mode, (right - left, bottom - top))
    part.paste(image, (-left, -top))
    return part


def _centre(image: Image.Image, width: int, height: int) -> Image.Image:
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return cut(image, (left, top, left + width, top + height))
