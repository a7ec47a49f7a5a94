"""16-bit PNG, of whose colours Pillow keeps the high byte alone, and a PNG's metadata."""

import struct

import numpy as np

from libfs.extractors.decoding import pillow
from libfs.extractors.decoding.raster import Alpha, Raster, split
from libfs.extractors.decoding.traits import Kind

_SIGNATURE_BYTES = 8
_BIT_DEPTH = slice(24, 25)
_METADATA_CHUNKS = (b"IHDR", b"eXIf", b"tEXt", b"zTXt", b"iTXt")
_NO_PIXELS = b"\0\0\0\0IDAT"


def describe(data: bytes) -> Raster | None:
    """None for 8 bits or fewer."""
    if data[_BIT_DEPTH] != b"\x10":
        return None
    image = pillow.open_file(data)
    orientation = _orientation(data)
    if image.mode.startswith("I"):
        return Raster(image.size, Kind.INTEGER, lambda: [np.asarray(image)], orientation=orientation)
    alpha = Alpha.MARKED if image.has_transparency_data else Alpha.NONE

    def read() -> list[np.ndarray]:
        import imagecodecs

        return split(imagecodecs.png_decode(data), alpha)

    return Raster(image.size, Kind.INTEGER, read, alpha=alpha, orientation=orientation)


def upright_size(data: bytes) -> tuple[int, int]:
    """Width and height, without decoding the pixels."""
    return pillow.turned_size(pillow.open_file(data).size, _orientation(data))


def is_animated(data: bytes) -> bool:
    """Whether an animation's control chunk seems to precede the pixels."""
    return data.find(b"acTL", 0, data.find(b"IDAT")) >= 0


def _orientation(data: bytes) -> int:
    """Pillow finds metadata that follows the pixels only by decoding them, so it is given the file without those."""
    chunks = [data[:_SIGNATURE_BYTES]]
    start = _SIGNATURE_BYTES
    while start + 8 <= len(data):
        length, name = struct.unpack_from(">I4s", data, start)
        end = start + length + 12
        if name == b"IEND" or end > len(data):
            break
        if name in _METADATA_CHUNKS:
            chunks.append(data[start:end])
        start = end
    return pillow.orientation_in(pillow.open_file(b"".join(chunks) + _NO_PIXELS).info)
