"""One picture, stored in many ways."""

import io

import numpy as np
import tifffile

from libfs.extractors.decoding import decode, inspect_image, range_for
from tests.making import picture

RGB = np.asarray(picture())
GREY = RGB[..., 1]
# The left half is hidden, and one column is half seen.
OPACITY = np.broadcast_to(np.repeat(np.uint8([0, 128, 255]), [32, 1, 31]), GREY.shape)


def tiff(pixels, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, pixels, **options)
    return buffer.getvalue()


def tiff_of_pages(*pages):
    """Each page is an array and its options."""
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        for pixels, options in pages:
            writer.write(pixels, metadata=None, **options)
    return buffer.getvalue()


def counts(pixels, bits=12):
    return np.round(pixels / 255 * (2**bits - 1)).astype(np.uint16)


def as_rgb(pixels):
    """Grey in all three colours; two channels as red and green."""
    if pixels.ndim == 2:
        return np.dstack([pixels] * 3)
    return np.dstack([pixels, np.zeros_like(GREY)])[..., :3]


def on_white(pixels, opacity=OPACITY):
    share = opacity[..., None] / 255
    return as_rgb(pixels) * share + 255 * (1 - share)


def shown(content):
    """The pixels, with the range that the image would get as a set of its own."""
    traits = inspect_image(content)
    return np.asarray(decode(content, value_range=range_for([traits]) if traits.kind.is_deep else None))


def assert_shows(content, expected, tolerance=0):
    np.testing.assert_allclose(shown(content), as_rgb(expected) if expected.ndim == 2 else expected, 0, tolerance)
