"""Arrays and deep PIL images as rasters."""

import numpy as np
from PIL import Image

from libfs.errors import UnreadableImageError
from libfs.extractors.decoding import pillow
from libfs.extractors.decoding.raster import COLOURS, Alpha, Raster, kind_of, split
from libfs.extractors.decoding.traits import Kind


def describe_array(pixels: np.ndarray) -> Raster:
    """Four channels of uint8 are RGBA, as in Pillow. Of four deep channels, the last may be data."""
    if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "biuf":
        raise UnreadableImageError(
            "expected numbers of the shape [height, width] or [height, width, channels], "
            f"but got {pixels.dtype} of the shape {list(pixels.shape)}"
        )
    if not pixels.size:
        raise UnreadableImageError("the image has no pixels")
    height, width, channels = np.atleast_3d(pixels).shape
    kind = kind_of(pixels.dtype)
    if channels == COLOURS + 1:
        alpha = Alpha.DOUBTFUL if kind.is_deep else Alpha.MARKED
        return Raster((width, height), kind, lambda: split(pixels, alpha), alpha=alpha)
    if channels not in (1, COLOURS):
        kind = max(kind, Kind.CHANNELS)
    return Raster((width, height), kind, lambda: split(pixels), channels_left_out=max(0, channels - COLOURS))


def describe_image(image: Image.Image) -> Raster | None:
    """None for an 8-bit image. The pixels need not be loaded yet."""
    if image.mode not in ("I", "F") and not image.mode.startswith("I;16"):
        return None

    def read() -> list[np.ndarray]:
        pillow.load(image)
        return [np.asarray(pillow.turn(image, pillow.orientation_of(image)))]

    return Raster(pillow.upright_size(image), Kind.FLOAT if image.mode == "F" else Kind.INTEGER, read)
