"""JPEG XL. Its decoder offers no look at the header, so the first fields of that are read here."""

import numpy as np

from libfs.errors import UnreadableImageError
from libfs.extractors.decoding.boxes import boxes
from libfs.extractors.decoding.raster import Alpha, Raster, split
from libfs.extractors.decoding.traits import Kind

_BARE_CODESTREAM = b"\xff\x0a"
_HEADER_BYTES = 64
_ASPECTS = {1: (1, 1), 2: (12, 10), 3: (4, 3), 4: (3, 2), 5: (16, 9), 6: (5, 4), 7: (2, 1)}

# Two bits choose one of a field's four codings, each of which is an offset and a number of bits to add to it.
_Field = tuple[tuple[int, int], ...]
_SIDE = ((1, 9), (1, 13), (1, 18), (1, 30))
_PREVIEW_SIDE = ((1, 6), (65, 8), (321, 10), (1345, 12))
_PREVIEW_EIGHTHS = ((16, 0), (32, 0), (1, 5), (33, 9))
_TICKS = ((100, 0), (1000, 0), (1, 10), (1, 30))
_SECONDS = ((1, 0), (1001, 0), (1, 8), (1, 10))
_LOOPS = ((0, 0), (0, 3), (0, 16), (0, 32))
_INTEGER_BITS = ((8, 0), (10, 0), (12, 0), (1, 6))
_FLOAT_BITS = ((32, 0), (16, 0), (24, 0), (1, 6))
_EXTRA_CHANNELS = ((0, 0), (1, 0), (2, 4), (1, 12))
_CHANNEL_TYPE = ((0, 0), (1, 0), (2, 4), (18, 6))
_OPACITY = 0


class _Bits:
    """Reads numbers from the lowest bit up."""

    def __init__(self, data: bytes) -> None:
        self.remaining = int.from_bytes(data, "little")

    def take(self, count: int = 1) -> int:
        self.remaining, value = divmod(self.remaining, 2**count)
        return value

    def field(self, codings: _Field) -> int:
        offset, count = codings[self.take(2)]
        return offset + self.take(count)


def describe(data: bytes) -> Raster:
    """The first frame."""
    header = _Bits(_codestream_start(data).removeprefix(_BARE_CODESTREAM))
    size = _read_size(header)
    orientation, kind, bits, alpha = 1, Kind.PLAIN, 8, Alpha.NONE
    has_default_metadata = header.take()
    if not has_default_metadata:
        orientation = _read_optional_fields(header) if header.take() else 1
        kind, bits = _read_depth(header)
        header.take()  # whether 16-bit buffers suffice
        alpha = _read_alpha(header)

    def read() -> list[np.ndarray]:
        import imagecodecs

        pixels = imagecodecs.jpegxl_decode(data, index=0, keeporientation=True)
        return split(pixels * (255 // (2**bits - 1)) if bits < 8 else pixels, alpha)

    opaque = 2**bits - 1 if kind == Kind.INTEGER else None
    return Raster(size, kind, read, alpha=alpha, opaque=opaque, orientation=orientation)


def _codestream_start(data: bytes) -> bytes:
    if data.startswith(_BARE_CODESTREAM):
        return data[:_HEADER_BYTES]
    start = b""
    for name, content in boxes(data):
        if name in (b"jxlc", b"jxlp") and len(start) < _HEADER_BYTES:
            index_bytes = 4 if name == b"jxlp" else 0  # the parts of a split codestream are numbered
            start += content[index_bytes : index_bytes + _HEADER_BYTES]
    return start


def _read_size(header: _Bits) -> tuple[int, int]:
    in_eighths = header.take()

    def read_side() -> int:
        return 8 * (header.take(5) + 1) if in_eighths else header.field(_SIDE)

    height = read_side()
    if aspect := header.take(3):
        numerator, denominator = _ASPECTS[aspect]
        return height * numerator // denominator, height
    return read_side(), height


def _read_optional_fields(header: _Bits) -> int:
    """The orientation. The size for display, the preview's size and an animation's timing are passed over."""
    orientation = header.take(3) + 1
    if header.take():
        _read_size(header)
    if header.take():
        side = _PREVIEW_EIGHTHS if header.take() else _PREVIEW_SIDE
        header.field(side)
        if not header.take(3):
            header.field(side)
    if header.take():
        for timing in (_TICKS, _SECONDS, _LOOPS):
            header.field(timing)
        header.take()
    return orientation


def _read_depth(header: _Bits) -> tuple[Kind, int]:
    if header.take():
        bits = header.field(_FLOAT_BITS)
        header.take(4)  # those of the exponent
        return Kind.FLOAT, bits
    bits = header.field(_INTEGER_BITS)
    return Kind.INTEGER if bits > 8 else Kind.PLAIN, bits


def _read_alpha(header: _Bits) -> Alpha:
    extra_channels = header.field(_EXTRA_CHANNELS)
    if not extra_channels:
        return Alpha.NONE
    is_default = header.take()
    if extra_channels == 1 and (is_default or header.field(_CHANNEL_TYPE) == _OPACITY):
        return Alpha.MARKED
    raise UnreadableImageError("a JPEG XL image with channels other than colours and opacity; save it as a TIFF")
