"""Tells a JPEG that lacks only its end marker from one that is cut short.

libjpeg fills whatever is missing before an end marker with grey, and Pillow hides its warning. So a file counts as
whole if its scans cover the whole image, and if nothing that is put after the last of them changes a pixel.
"""

import re
from typing import NamedTuple

from libfs.extractors.decoding.pillow import open_file

_END = b"\xff\xd9"
_START_OF_SCAN = 0xDA
_FRAMES = (0xC0, 0xC1, 0xC2)
_PROGRESSIVE = 0xC2
_COEFFICIENTS = range(64)
_FIRST_RESTART = 0xD0
_RESTARTS = re.compile(rb"\xff[\xd0-\xd7]")
_OTHER_MARKERS = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_FILLERS = (b"\xfe" * 64, b"\xaa" * 64, b"\x55" * 64, bytes(range(1, 255, 4)))
_PADDING = bytes(32)


class _Segment(NamedTuple):
    marker: int
    body: bytes
    end: int


def with_end_marker(data: bytes) -> bytes | None:
    """The mended file, or None if more than the marker is wrong with it."""
    data = data.rstrip(b"\xff")
    segments = _segments(data)
    frame = next((segment for segment in segments if segment.marker in _FRAMES), None)
    if frame is None or segments[-1].marker != _START_OF_SCAN or not _scans_are_complete(frame, segments):
        return None
    if frame.marker == _PROGRESSIVE and data.endswith(_PADDING):  # an interrupted download, whose zeros would decode
        return None
    restarts = len(_RESTARTS.findall(data, segments[-1].end))
    next_restart = bytes([0xFF, _FIRST_RESTART + restarts % 8])
    pixels = open_file(data + _END).tobytes()
    for filler in _FILLERS:
        if open_file(data + filler + next_restart + filler + _END).tobytes() != pixels:
            return None
    return data + _END


def _segments(data: bytes) -> list[_Segment]:
    """The marked segments, without the coded pixels between them."""
    segments = []
    position = 2
    while found := _OTHER_MARKERS.search(data, position):
        start = found.end()
        position = start + int.from_bytes(data[start : start + 2])
        segments.append(_Segment(data[start - 1], data[start + 2 : position], position))
    return segments


def _scans_are_complete(frame: _Segment, segments: list[_Segment]) -> bool:
    """Whether a scan has begun for the last bit of every coefficient of every component."""
    missing = {component: set(_COEFFICIENTS) for component in frame.body[6::3]}
    for segment in segments:
        if segment.marker != _START_OF_SCAN:
            continue
        if not segment.body or len(segment.body) != 2 * segment.body[0] + 4:
            return False
        first, last, precision = segment.body[-3:]
        bits_to_come = precision & 0x0F
        for component in segment.body[1:-3:2]:
            if frame.marker != _PROGRESSIVE:
                missing[component].clear()
            elif bits_to_come == 0:
                missing[component] -= set(range(first, last + 1))
    return not any(missing.values())
