"""Files that an output must not replace: photos, people's labels, and libfs's files of another kind."""

import os
from pathlib import Path

from libfs.cache.feature_file import is_hdf5
from libfs.errors import LibfsError
from libfs.extractors.decoding import EXTENSIONS
from libfs.sources.label_files import NoHeaderError, read_label_file

_HEAD_BYTES = 2**24


def check_replaceable(path: str | os.PathLike[str], own_kind: str | None = None) -> None:
    """`own_kind` is what the caller writes, if that is "a model" or "a feature file"."""
    if os.path.isfile(path) and (kind := _kind_of(Path(path))) not in (None, own_kind):
        raise LibfsError(f"{path} is {kind}, which this would overwrite. Choose another name, or delete it first.")


def _kind_of(path: Path) -> str | None:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if path.suffix.lower() in EXTENSIONS and head and b"Matplotlib" not in head[:200]:
        return "an image"
    if is_hdf5(path):
        return "a feature file"
    if head[8:9] == b"{" and b"libfs-model" in head:
        return "a model"
    if path.suffix.lower() not in (".csv", ".tsv", ".txt") or b"path,label,confidence" in head[:24]:
        return None
    try:
        source = read_label_file(path)
    except NoHeaderError:
        return None
    except LibfsError:  # it has a header, and a mistake that its owner can still mend
        return "a label file"
    return None if source.to_be_filled or source.guesses else "a label file"
