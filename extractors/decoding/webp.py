"""WebP beyond the process-wide limit, past which Pillow does not even open it."""

import struct

import numpy as np
from PIL import Image

from libfs.extractors.decoding import pillow
from libfs.extractors.decoding.raster import Alpha, Raster, split
from libfs.extractors.decoding.traits import Kind

_FIRST_CHUNK = 12
_FLAGS = 20
_ANIMATED = 0x02
_TRANSPARENT = 0x10
_LOSSLESS_FLAGS = 24


def describe(data: bytes) -> Raster | None:
    """None for an image that Pillow opens."""
    width, height = _size(data)
    if Image.MAX_IMAGE_PIXELS is None or width * height <= 2 * Image.MAX_IMAGE_PIXELS:
        return None
    alpha = Alpha.MARKED if _has_alpha(data) else Alpha.NONE

    def read() -> list[np.ndarray]:
        import imagecodecs

        return split(imagecodecs.webp_decode(data, index=0, hasalpha=alpha == Alpha.MARKED), alpha)

    return Raster((width, height), Kind.PLAIN, read, alpha=alpha, orientation=_orientation(data))


def is_animated(data: bytes) -> bool:
    """Whether the header announces an animation."""
    return data.startswith(b"VP8X", _FIRST_CHUNK) and bool(data[_FLAGS] & _ANIMATED)


def _has_alpha(data: bytes) -> bool:
    if data.startswith(b"VP8L", _FIRST_CHUNK):
        return bool(data[_LOSSLESS_FLAGS] & _TRANSPARENT)
    return data.startswith(b"VP8X", _FIRST_CHUNK) and bool(data[_FLAGS] & _TRANSPARENT)


def _size(data: bytes) -> tuple[int, int]:
    if data.startswith(b"VP8X", _FIRST_CHUNK):
        return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1
    if data.startswith(b"VP8L", _FIRST_CHUNK):
        sides = int.from_bytes(data[21:25], "little")
        return (sides & 0x3FFF) + 1, (sides >> 14 & 0x3FFF) + 1
    width, height = struct.unpack_from("<HH", data, 26)
    return width & 0x3FFF, height & 0x3FFF


def _orientation(data: bytes) -> int:
    metadata = {}
    start = _FIRST_CHUNK
    while start + 8 <= len(data):
        name, length = struct.unpack_from("<4sI", data, start)
        if name in (b"EXIF", b"XMP "):
            metadata[name.decode().strip().lower()] = data[start + 8 : start + 8 + length]
        start += 8 + length + length % 2
    return pillow.orientation_in(metadata)
