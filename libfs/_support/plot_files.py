"""A plot as a kind of output: its formats, and how one that libfs drew is told from a person's own figure."""

import os
import re
import struct
import zlib
from pathlib import Path

from libfs._support.outputs import OutputKind, first_bytes
from libfs.errors import LibfsError

CREATOR = "libfs"
DPI = 110

_MOST_BYTES = 2**26
_MATPLOTLIB_PDF = b"%PDF-1.4\n%\xac\xdc \xab\xba\n"
_MATPLOTLIB_SVG = re.compile(rb'<\?xml version="1.0" encoding="utf-8" standalone="no"\?>\s+<!DOCTYPE svg')
_MATPLOTLIB_PNG = re.compile(rb"\x89PNG.{12}(?P<size>.{8}).{13}tEXtSoftware\0Matplotlib", re.DOTALL)
_PNG_RESOLUTION = b"pHYs" + struct.pack(">II", 4331, 4331)  # 110 dots per inch, in dots per metre
# Plots of libfs 0.1.0 name no creator. They are known by their titles or, in a PNG file, by their odd sizes.
_TITLES = re.compile(
    rb"Confusion matrix.*Reliability, with images per bin"
    rb"|Jaccard index of the top 20%.*Share of each backbone"
    rb"|worst single.*hard ensemble.*full library"
    rb"|(episodes|batches).*training loss.*(episodes|batches).*accuracy \\?\(%\\?\).* on .*training",
    re.DOTALL,
)


def plot_format(path: str | os.PathLike[str]) -> str:
    extension = Path(path).suffix.lower().removeprefix(".")
    if extension not in ("png", "svg", "pdf"):
        raise LibfsError(f"cannot draw to {path}: its name must end in .png, .svg or .pdf.")
    return extension


def _is_plot(path: Path) -> bool:
    data = first_bytes(path, _MOST_BYTES)
    opening = data[:1024]
    if png := _MATPLOTLIB_PNG.match(opening):
        if f"tEXtCreator\0{CREATOR}".encode() in opening:
            return True
        return _PNG_RESOLUTION in opening and _has_known_size(*struct.unpack(">II", png["size"]))
    if _MATPLOTLIB_SVG.match(opening):
        if f"<dc:title>{CREATOR}</dc:title>".encode() in opening:
            return True
        return bool(_TITLES.search(b"".join(re.findall(rb"<!-- (.*) -->", data))))
    if opening.startswith(_MATPLOTLIB_PDF):
        return f"/Creator ({CREATOR})".encode() in data or bool(_TITLES.search(_text_of_pdf(data)))
    return False


def _has_known_size(width: int, height: int) -> bool:
    """An analysis is left out, since a person's own figure may well have its round 12 by 7 inches."""
    sides = [min(16, 4.5 + 0.14 * classes) for classes in range(2, 84)]
    evaluations = [(side + 4.5, side) for side in sides]
    learning_curves = [(1.5 + 3.2 * panels, 2.8) for panels in (2, 3)]
    comparisons = [(1.8 + 3.2 * columns, 2.8 * rows) for columns in range(1, 13) for rows in range(1, 7)]
    return any(
        abs(inches_wide * DPI - width) <= 1 and abs(inches_high * DPI - height) <= 1
        for inches_wide, inches_high in evaluations + learning_curves + comparisons
    )


def _text_of_pdf(data: bytes) -> bytes:
    """Matplotlib's first stream is the page, on which the pieces of each text stand in brackets."""
    try:
        page = zlib.decompressobj().decompress(data.partition(b"stream\n")[2], _MOST_BYTES)
    except zlib.error:
        return b""
    return b"".join(re.findall(rb"\(((?:\\.|[^\\)])*)\)", page))


PLOT = OutputKind("a plot", _is_plot)
