"""JPEG 2000 that is deep, or has channels that Pillow would refuse or take for opacity."""

import struct

import numpy as np

from libfs.extractors.decoding import pillow
from libfs.extractors.decoding.boxes import boxes
from libfs.extractors.decoding.raster import COLOURS, Alpha, Raster, split
from libfs.extractors.decoding.traits import Kind

_BARE_CODESTREAM = b"\xff\x4f"
_SIZE_SEGMENT = struct.Struct(">8x4I16xHB")
_SIGNED = 0x80


def describe(data: bytes) -> Raster | None:
    """None for an ordinary image."""
    parts = {b"jp2c": memoryview(data)} if data.startswith(_BARE_CODESTREAM) else dict(boxes(data))
    if b"jp2c" not in parts:
        raise ValueError("the file is truncated")
    right, bottom, left, top, channels, depth = _SIZE_SEGMENT.unpack_from(parts[b"jp2c"])
    is_signed = bool(depth & _SIGNED)
    bits = (depth & ~_SIGNED) + 1
    kind = Kind.INTEGER if bits > 8 or is_signed else Kind.PLAIN
    if kind == Kind.PLAIN and channels <= COLOURS + 1 and pillow.open_file(data).mode not in ("LA", "RGBA"):
        return None
    alpha = Alpha.DOUBTFUL if channels in (2, COLOURS + 1) else Alpha.NONE

    def read() -> list[np.ndarray]:
        import imagecodecs

        return split(imagecodecs.jpeg2k_decode(data, planar=False), alpha)

    return Raster(
        (right - left, bottom - top),
        kind,
        read,
        decoded_channels=channels,
        alpha=alpha,
        opaque=2 ** (bits - is_signed) - 1,
        channels_left_out=channels - COLOURS if channels > COLOURS + 1 else 0,
    )
