"""Images into a folder per predicted class."""

import filecmp
import os
import re
import shutil
import warnings
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from libfs._support.atomic import atomic_write
from libfs.errors import LibfsError, LibfsWarning
from libfs.model import Record

UNKNOWN_FOLDER = "_unknown"
_UNSAFE_IN_A_NAME = re.compile(r'[%<>:"\\|?*\x00-\x1f]|^[. ]|[. ]$|^_(?=unknown$)')


def sort_into_folders(records: Iterable[Record], folder: str | os.PathLike[str], *, link: bool = False) -> list[Record]:
    """Copy or link each image into `folder`/label. No file is moved or overwritten."""
    return list(sorting(records, Path(folder), link=link))


def sorting(records: Iterable[Record], folder: Path, *, link: bool) -> Iterator[Record]:
    """Pass the records on, placing each one's image on the way."""
    folder.mkdir(parents=True, exist_ok=True)
    earlier: dict[str, list[Path]] = {}
    for path in folder.rglob("*"):
        earlier.setdefault(path.name, []).append(path)
    stale = []
    homes: dict[Any, Path] = {}
    clashes: dict[Path, int] = {}
    for record in records:
        if record["label"] not in homes:
            homes[record["label"]] = _class_folder(folder, record["label"])
        image = Path(record["path"])
        if not image.is_file():
            raise LibfsError(f"cannot sort {image} into {folder}: there is no such file.")
        plain = homes[record["label"]] / image.name
        for number in count(clashes.get(plain, 0) + 1):
            target = plain if number == 1 else plain.with_stem(f"{plain.stem}-{number}")
            if not os.path.lexists(target):
                _place(image, target, link)
            elif not _same(image, target):
                continue
            clashes[plain] = number
            break
        elsewhere = (path for path in earlier.get(image.name, ()) if path.parent != plain.parent)
        stale += [path for path in elsewhere if _same(image, path)]
        yield record
    if stale:
        message = f"{len(stale):,} images are also in another class's folder from an earlier run, such as {stale[0]}."
        warnings.warn(f"{message} Sort into an empty folder to have each once.", LibfsWarning, stacklevel=1)


def _same(image: Path, other: Path) -> bool:
    return other.is_file() and filecmp.cmp(image, other, shallow=False)


def _class_folder(root: Path, label: Any) -> Path:
    """Slashes nest folders. Whatever else a file system would interpret is percent-encoded."""
    parts = [UNKNOWN_FOLDER]
    if label is not None:
        parts = [_UNSAFE_IN_A_NAME.sub(lambda m: f"%{ord(m[0]):02X}", part) or "%" for part in str(label).split("/")]
    home = root.joinpath(*parts)
    if not home.resolve().is_relative_to(root.resolve()):
        raise LibfsError(f"{home} is a link that leads out of {root}. Choose another folder to sort into.")
    home.mkdir(parents=True, exist_ok=True)
    return home


def _place(image: Path, target: Path, link: bool) -> None:
    if link:
        target.symlink_to(image.resolve())
        return
    with image.open("rb") as original, atomic_write(target) as copy:
        shutil.copyfileobj(original, copy)
    status = image.stat()
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
