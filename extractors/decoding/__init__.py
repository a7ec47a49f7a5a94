"""Image files, PIL images and arrays to upright 8-bit RGB.

Pillow decodes ordinary images. Deep images, and those whose channels Pillow would lose, go through a `Raster`.
"""

from libfs.extractors.decoding.cutting import cut
from libfs.extractors.decoding.formats import EXTENSIONS, looks_like_image
from libfs.extractors.decoding.limits import MAX_FILE_BYTES, MAX_PIXELS
from libfs.extractors.decoding.ranges import range_for
from libfs.extractors.decoding.reading import Content, decode, decode_for, inspect_image, upright_size
from libfs.extractors.decoding.traits import Kind, Traits

__all__ = [
    "EXTENSIONS",
    "MAX_FILE_BYTES",
    "MAX_PIXELS",
    "Content",
    "Kind",
    "Traits",
    "cut",
    "decode",
    "decode_for",
    "inspect_image",
    "looks_like_image",
    "range_for",
    "upright_size",
]
