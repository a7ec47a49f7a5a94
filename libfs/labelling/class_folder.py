"""Copies of images, or links to them, in one folder. Nothing is replaced but a link to the very same image."""

import filecmp
import os
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path

from libfs._support.outputs import NEW_FILE, OutputKind, write_output
from libfs.errors import LibfsError


class ClassFolder:
    """One class's folder, in which images of one name become `a.jpg`, `a-2.jpg` and so on."""

    def __init__(self, path: Path, link: bool) -> None:
        self.path = path
        self._link = link
        self._numbers_taken: Counter[str] = Counter()
        # For each name, the files of earlier runs that no image has been matched with yet, by `_identity`.
        self._unmatched: dict[str, dict[str | bytes, list[Path]]] = {}

    def add(self, image: Path) -> None:
        free_path = self._first_free_path(image.name)
        earlier = self._match(image)
        if earlier is None:
            self._numbers_taken[image.name] += 1
            if self._link:
                _make_link(image, free_path)
            else:
                _make_copy(image, free_path, NEW_FILE)
        elif not self._link and _is_link_to(earlier, image):
            _make_copy(image, earlier, OutputKind("a link", lambda path: _is_link_to(path, image)))

    def _first_free_path(self, name: str) -> Path:
        """The files met on the way are noted, so that none is looked at twice."""
        while True:
            number = self._numbers_taken[name] + 1
            path = self.path / name
            if number > 1:
                path = path.with_stem(f"{path.stem}-{number}")
            if not os.path.lexists(path):
                return path
            self._numbers_taken[name] = number
            self._unmatched.setdefault(name, {}).setdefault(_identity(path), []).append(path)

    def _match(self, image: Path) -> Path | None:
        """An earlier run's link to this very image, or else its copy of it."""
        unmatched = self._unmatched.get(image.name)
        if not unmatched:
            return None
        if links := unmatched.get(os.path.realpath(image)):
            return links.pop(0)
        candidates = unmatched.get(_sample(image), [])
        copy = next((path for path in candidates if has_same_content(image, path)), None)
        if copy is not None:
            candidates.remove(copy)
        return copy


def has_same_content(image: Path, other: Path) -> bool:
    filecmp.clear_cache()  # it goes by name, size and time, all of which the next card may repeat
    with suppress(OSError):
        return filecmp.cmp(image, other, shallow=False)
    return False


def _identity(path: Path) -> str | bytes:
    """A link is known by where it leads, and a file by a sample of its content."""
    if path.is_symlink() or not path.is_file():
        return os.path.realpath(path)
    return _sample(path)


def _sample(path: Path) -> bytes:
    """A few bytes from the middle, which spare comparing thousands of images of one name with each other."""
    with suppress(OSError), path.open("rb", buffering=0) as file:
        file.seek(os.fstat(file.fileno()).st_size // 2)
        return file.read(64)
    return b""


def _is_link_to(path: Path, image: Path) -> bool:
    """A symbolic or a hard link, but not the image's own entry in its folder."""
    if not path.samefile(image):
        return False
    return path.is_symlink() or (path.stat().st_nlink > 1 and path.resolve() != image.resolve())


def _make_link(image: Path, target: Path) -> None:
    try:
        target.symlink_to(image.resolve())
    except OSError as error:
        raise LibfsError(
            f"cannot make the link {target}: {error.strerror or error}. "
            "Where links are not allowed, copy the images instead, with --copy-to or link=False."
        ) from error


def _make_copy(image: Path, target: Path, replaces: OutputKind) -> None:
    try:
        status = image.stat()
        # The original closes first, since Windows replaces no file that is open.
        with write_output(target, replaces, follow_link=False) as copy, image.open("rb") as original:
            shutil.copyfileobj(original, copy)
    except OSError as error:  # the output's own failures are LibfsErrors already
        raise LibfsError(f"cannot read {image}: {error.strerror or error}.") from error
    with suppress(OSError):  # some shares keep their own times
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
