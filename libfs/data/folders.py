"""A folder as a source: each image's label is its folder's path below the source."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from libfs.data.table import Source
from libfs.errors import LibfsError
from libfs.extractors.decoding import EXTENSIONS

_CLUTTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}


def read_folder(folder: Path) -> Source:
    found = list(_walk(str(folder), "", frozenset()))
    images = [(path, label) for path, label in found if os.path.splitext(path)[1].lower() in EXTENSIONS]
    if not images:
        others = f"{len(found)} other files, such as {found[0][0]}" if found else "no files"
        raise LibfsError(
            f"no images in {folder} or below it; found {others}. Expected JPEG, PNG, WebP, AVIF, TIFF, BMP, GIF, "
            "PPM or HEIC files, in one subfolder per class where they are labelled."
        )
    return Source(str(folder), "folder", [path for path, _ in images], [label for _, label in images])


def _walk(folder: str, label: str, ancestors: frozenset[str]) -> Iterator[tuple[str, str]]:
    """Files in sorted order. Links to folders are followed, unless they lead back to a folder above."""
    real = os.path.realpath(folder)
    if any(Path(ancestor).is_relative_to(real) for ancestor in ancestors):
        return
    with os.scandir(folder) as listing:
        entries = sorted((e for e in listing if e.name[0] != "." and e.name not in _CLUTTER), key=lambda e: e.name)
    for entry in entries:
        if entry.is_dir():
            name = unicodedata.normalize("NFC", entry.name.strip() or entry.name)
            yield from _walk(entry.path, f"{label}/{name}" if label else name, ancestors | {real})
        else:
            yield entry.path, label
