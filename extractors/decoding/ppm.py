"""PGM and PPM of more than 8 bits, whose counts Pillow rescales."""

import re

import numpy as np

from libfs.extractors.decoding import in_memory, pillow
from libfs.extractors.decoding.raster import Raster, split
from libfs.extractors.decoding.traits import Kind

_COMMENT = rb"#[^\r\n]*+"
_NUMBER = rb"(?:\s|%b)++(\d{1,10})" % _COMMENT
_HEADER = re.compile(rb"P([2356])" + 3 * _NUMBER + rb"\s")
_IN_COLOUR = (3, 6)
_AS_TEXT = (2, 3)
_FULL_SCALE = 65535


def describe(data: bytes) -> Raster | None:
    """None for 8 bits or fewer."""
    header = _HEADER.match(data)
    if header is None:
        return None if data.startswith((b"P1", b"P4")) else in_memory.describe_image(pillow.open_file(data))
    variant, width, height, white = map(int, header.groups())
    if white <= 255:
        return None
    channels = 3 if variant in _IN_COLOUR else 1
    count = height * width * channels

    def read() -> list[np.ndarray]:
        if variant in _AS_TEXT:
            values = np.fromstring(re.sub(_COMMENT, b"", data[header.end() :]), np.uint16, sep=" ")[:count]
        else:
            values = np.frombuffer(data, ">u2", count, header.end())
        return split(values.reshape(height, width, channels))

    # Programs declare the full scale for any 16-bit array, whatever part of it the camera used.
    return Raster((width, height), Kind.INTEGER, read, white=None if white == _FULL_SCALE else white)
