"""The container that JPEG 2000 and JPEG XL share."""

import struct
from collections.abc import Iterator


def boxes(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """The name and the content of each box at the top level."""
    start = 0
    while start + 8 <= len(data):
        length, name = struct.unpack_from(">I4s", data, start)
        header_length = 8
        if length == 1:
            (length,) = struct.unpack_from(">Q", data, start + 8)
            header_length = 16
        end = start + length if length else len(data)
        yield name, memoryview(data)[start + header_length : end]
        start = end
