"""Images into a folder per predicted class."""

import math
import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from libfs.data.folder_names import DOUBTFUL_FOLDER, folder_for, twin_name
from libfs.data.tally import warn
from libfs.errors import LibfsError
from libfs.labelling.class_folder import ClassFolder, has_same_content
from libfs.model import Record
from libfs.model.doubtful import DOUBTFUL


def sort_into_folders(records: Iterable[Record], folder: str | os.PathLike[str], *, link: bool = False) -> list[Record]:
    """Copy or link each image into a subfolder named after its label.

    No file is moved or overwritten: a name that is taken gets a number, and an image that is there already is not
    placed again. Where an earlier run left a link to an image, copying puts a real copy in its place.

    Parameters
    ----------
    records : iterable of dict
        Each has a `path` and a `label`, as from `FewShotClassifier.classify`. An image whose label is a list goes into
        the folder of each entry. One without a label goes into `_unknown`, or into `_doubtful` if that is its
        `reason`. An image with boxes goes, whole and once, into the folder of each of their labels.
    folder : str or path
        Where the subfolders go. It is made if need be. A label that cannot be a folder's name is percent-encoded,
        which `fit` undoes.
    link : bool, default False
        Make symbolic links instead of copies. They take no room, but need the originals to stay where they are.

    Returns
    -------
    list of dict
        The records, unchanged.

    Examples
    --------
    >>> import os
    >>> model = libfs.FewShotClassifier().fit("labelled/")
    >>> records = libfs.sort_into_folders(model.classify("labelled/"), "sorted/")
    >>> sorted(os.listdir("sorted"))
    ['blue', 'green', 'red']
    """
    return list(sorting(records, Path(folder), link=link))


def check_sorting_folder(folder: Path, sources: Iterable[str | os.PathLike[str]] = ()) -> None:
    """Refuse, before the long work, a folder that cannot be made or that lies in one of the `sources`."""
    for place in (folder, *folder.parents):
        if os.path.lexists(place) and not os.path.isdir(place):
            raise LibfsError(f"cannot sort into {folder}: {place} exists and is not a folder. Choose another folder.")
    for source in sources:
        if _lies_in(folder, source):
            raise LibfsError(f"{folder} lies in the source {source}, where a rerun would find each image twice.")


def sorting(records: Iterable[Record], folder: Path, *, link: bool) -> Iterator[Record]:
    """Pass the records on, placing each one's image on the way."""
    _make_folder(folder)
    earlier_files: dict[str, list[Path]] = {}
    for path in folder.rglob("*"):
        earlier_files.setdefault(path.name, []).append(path)
    tree = _FolderTree(folder)
    class_folders: dict[tuple[str, ...], ClassFolder] = {}
    stale: set[Path] = set()
    homes_of_boxed: dict[Path, set[Path]] = {}
    for record in records:
        image = Path(record["path"])
        if not image.is_file():
            raise LibfsError(f"cannot sort {image} into {folder}: there is no such file.")
        # Among boxes, even a whole image may have further records.
        homes = homes_of_boxed.setdefault(image, set()) if "xmin" in record else set()
        for names in _folders_of(record):
            if names not in class_folders:
                class_folders[names] = ClassFolder(tree.make(names), link)
            if class_folders[names].path not in homes:
                class_folders[names].add(image)
                homes.add(class_folders[names].path)
        if image not in homes_of_boxed:
            stale.update(_copies_elsewhere(image, homes, earlier_files))
        yield record
    for image, homes in homes_of_boxed.items():
        stale.update(_copies_elsewhere(image, homes, earlier_files))
    if stale:
        warn(
            f"{len(stale):,} images are also in another class's folder from an earlier run, such as {min(stale)}. "
            "Sort into an empty folder to have each once."
        )


def _copies_elsewhere(image: Path, homes: set[Path], files_by_name: dict[str, list[Path]]) -> list[Path]:
    namesakes = files_by_name.get(image.name, ())
    return [path for path in namesakes if path.parent not in homes and has_same_content(image, path)]


def _folders_of(record: Record) -> list[tuple[str, ...]]:
    labels = _labels_of(record)
    if record.get("reason") == DOUBTFUL and labels in ([None], [""]):
        return [(DOUBTFUL_FOLDER,)]
    return list(dict.fromkeys(map(folder_for, labels)))


def _labels_of(record: Record) -> list[Any]:
    label = record["label"]
    if isinstance(label, list | tuple):
        return list(label) or [None]
    if isinstance(label, float) and math.isnan(label):  # an empty cell, as pandas reads it
        return [None]
    return [label]


class _FolderTree:
    """Makes the class folders, and keeps apart those whose names differ only in case.

    `Fox` and `fox` are one folder on Windows, macOS and memory cards, to any of which the tree may be copied later.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._names_in: dict[Path, dict[str, list[str]]] = {}  # for each folder, its entries by `_caseless` name

    def make(self, names: tuple[str, ...]) -> Path:
        folder = self._root
        for name in names:
            folder /= self._claim(folder, name)
            if not _lies_in(folder, self._root):
                raise LibfsError(
                    f"{folder} is a link that leads out of {self._root}. Choose another folder to sort into."
                )
            _make_folder(folder)
        return folder

    def _claim(self, parent: Path, name: str) -> str:
        """The name or else the first of its twins that is free, or that is this label's folder already."""
        if parent not in self._names_in:
            self._names_in[parent] = {}
            for entry in os.listdir(parent):
                self._names_in[parent].setdefault(_caseless(entry), []).append(entry)
        candidate, number = name, 1
        while rivals := self._names_in[parent].get(_caseless(candidate)):
            for rival in rivals:
                if _composed(rival) == _composed(candidate):
                    return rival
            number += 1
            candidate = twin_name(name, number)
        self._names_in[parent][_caseless(candidate)] = [candidate]
        return candidate


def _composed(name: str) -> str:
    """macOS may store `é` as two characters."""
    return unicodedata.normalize("NFC", name)


def _caseless(name: str) -> str:
    return _composed(name).upper().casefold()  # Windows compares in upper case, and macOS by folding


def _make_folder(folder: Path) -> None:
    check_sorting_folder(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LibfsError(f"cannot make the folder {folder}: {error.strerror}.") from error


def _lies_in(path: Path, folder: str | os.PathLike[str]) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
