"""From a decoded image to a part of it."""

from PIL import Image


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
