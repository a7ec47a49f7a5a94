"""Standard data sets as sources: `NAME:FOLDER` or `NAME/SPLIT:FOLDER`, read from the user's own copy."""

import os
import re
from pathlib import Path

from libfs.data.datasets.catalogue import DATASETS, Dataset
from libfs.data.table import ImageTable, Source
from libfs.errors import LibfsError, unknown_name

__all__ = ["DATASETS", "Dataset", "names_dataset", "read_dataset"]

# A name has at least two letters, which rules out a Windows drive.
_SYNTAX = re.compile(r"[A-Za-z][\w-]+(/[\w-]*)?:")
_DEEPEST_NESTING = 3


def names_dataset(source: str) -> bool:
    return bool(_SYNTAX.match(source)) and not os.path.lexists(source)


def read_dataset(source: str) -> ImageTable:
    choice, _, given = source.partition(":")
    name, _, split = choice.lower().partition("/")
    if name not in DATASETS:
        raise LibfsError(f"{source} does not exist, and names an {unknown_name('data set', name, DATASETS)}")
    dataset = DATASETS[name]
    if split and split not in dataset.splits:
        raise unknown_name(f"{name} split", split, dataset.splits)
    expected = f"Expected {dataset.layout}."
    if not os.path.isdir(given := os.path.expanduser(given)):
        raise LibfsError(f"'{given}' is not a folder. Give {choice}:FOLDER with an unpacked copy. {expected}")
    try:
        folder = _find(Path(given), dataset.markers, set(map(_plain, (name, *dataset.folder_names))))
        if folder is None:
            raise LibfsError("the data set is not there.")
        classes = (dataset.split_readers[split] if split else dataset.read)(folder)
        if not any(classes.values()):
            raise LibfsError("it lists no images.")
    except Exception as error:  # damaged index files fail in many unrelated ways
        raise LibfsError(f"cannot read {choice} from {given}: {_reason(error)} {expected}") from error
    images = [image for members in classes.values() for image in members]
    return ImageTable.of(
        Source(source, "data set"), images, [label for label, members in classes.items() for _ in members]
    )


def _find(folder: Path, markers: tuple[str, ...], names: set[str], depth: int = _DEEPEST_NESTING) -> Path | None:
    """A subfolder with one of the data set's usual names comes first, since a marker may be as common as `train`."""
    for child in sorted(folder.iterdir()) if depth else ():
        if _plain(child.name) in names and child.is_dir() and (found := _find(child, markers, names, depth - 1)):
            return found
    return folder if any(any(folder.glob(marker)) for marker in markers) else None


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).lower()


def _reason(error: Exception) -> str:
    if isinstance(error, LibfsError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return f"a file is damaged or of another kind ({type(error).__name__}: {error})."
