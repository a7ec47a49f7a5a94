"""Finding the images that a label file names. One reading is chosen for the whole file, never one per row."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from libfs.data.label_files.columns import Layout
from libfs.data.label_files.names import names_image
from libfs.data.label_files.sheet import Sheet
from libfs.data.tally import warn
from libfs.errors import LibfsError

_SAMPLE_ROWS = 200
_MOST_SUBFOLDERS = 200
# A whole path or an address, which may be another machine's.
_FOREIGN = re.compile(r"[A-Za-z][A-Za-z0-9]*:[/\\]|[/\\]")
# What Label Studio puts before the name of a file on its own disk, and of one that was uploaded to it.
_LABEL_STUDIO = re.compile(r".*/data/local-files/\?d=|.*/data/upload/(\d+/)?([0-9a-f]{8}-)?")


class Located(NamedTuple):
    """`problem` is set if not one of the images was found."""

    images: list[Any]
    problem: str = ""


class _Reading(NamedTuple):
    root: Path
    names: list[str]


def locate_images(sheet: Sheet, layout: Layout, columns: list[list[Any]], image_root: Any) -> Located:
    cells = columns[layout.path[-1]]
    if not all(isinstance(cell, str | int) for cell in cells):
        return Located(cells)  # a DataFrame may hold the images themselves
    root = sheet.folder if image_root is None else Path(image_root).expanduser()
    if not root.is_dir():
        raise LibfsError(f"the image root {root} is not a folder.")
    names = _joined([columns[position] for position in layout.path])
    spellings = [names] if layout.folder is None else [names, _joined([columns[layout.folder], cells])]
    finder = Finder()
    reading = _best(sheet, finder, [_Reading(root, spelling) for spelling in spellings])
    if reading is None:
        elsewhere = _readings_elsewhere(root, spellings, image_root is None)
        if reading := _best(sheet, finder, elsewhere, least_share=0.5):
            example = reading.root / reading.names[0]
            warn(f"{sheet.name}: took '{names[0]}' to mean {example}, and so on. If not so, use --image-root.")
    chosen = reading or _Reading(root, names)
    found = [finder.find(chosen.root, name) for name in chosen.names]
    images = [path or str(chosen.root / name) for path, name in zip(found, chosen.names)]
    if any(found):
        return Located(images)
    return Located(
        images,
        f"none of the {len(names):,} images in {sheet.name} was found, such as '{names[0]}'. Looked in "
        f"{root.resolve()} and its subfolders. Say where they are with --image-root, or which column names them "
        f"with --path-column. The columns are: {', '.join(filter(None, sheet.header))}.",
    )


class Finder:
    """Finds a file as another system would have spelled it. It lists each folder once."""

    def __init__(self) -> None:
        self.listings: dict[Path, dict[str, list[str]]] = {}

    def locate(self, root: Path, name: str) -> str:
        """As `find`, or else the path at which the file should have been."""
        return self.find(root, name) or str(root / name)

    def find(self, root: Path, name: str) -> str | None:
        """The path as given or, failing that, with other slashes, accents or case, or with an extension added."""
        plain = root / name
        if os.path.isfile(plain):
            return str(plain)
        # The review page and Label Studio percent-encode what they cannot save as it is.
        for spelling in dict.fromkeys([name, unquote(name, errors="surrogateescape")]):
            if found := self._follow(root, Path(spelling.replace("\\", "/")).parts):
                return found
        return None

    def _follow(self, place: Path, parts: Sequence[str]) -> str | None:
        for number, part in enumerate(parts, 1):
            is_wanted = os.path.isfile if number == len(parts) else os.path.isdir
            if not is_wanted(place / part):
                matches = [name for name in self._listing(place).get(_loosely(part), ()) if is_wanted(place / name)]
                if len(matches) > 1:
                    raise LibfsError(f"'{part}' may mean {' or '.join(matches)} in {place}. Give the exact name.")
                if not matches:
                    return None
                part = matches[0]
            place = place / part
        return str(place) if parts else None

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self.listings:
            listing = self.listings[folder] = {}
            with suppress(OSError, ValueError):
                for name in sorted(os.listdir(folder)):
                    listing.setdefault(_loosely(name), []).append(name)
                    if names_image(name):
                        listing.setdefault(_loosely(os.path.splitext(name)[0]), []).append(name)
        return self.listings[folder]


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _joined(columns: list[list[Any]]) -> list[str]:
    return ["/".join(str(part) for part in parts if part != "") for parts in zip(*columns)]


def _best(sheet: Sheet, finder: Finder, readings: Iterable[_Reading], least_share: float = 0) -> _Reading | None:
    """The reading that finds most of a sample of the images. Two that find different files equally well are refused."""
    distinct: dict[tuple[str | None, ...], _Reading] = {}
    for reading in readings:
        sample = reading.names[:: max(1, len(reading.names) // _SAMPLE_ROWS)]
        found = [finder.find(reading.root, name) for name in sample]
        if found.count(None) <= (1 - least_share) * len(found):
            distinct.setdefault(tuple(path and os.path.realpath(path) for path in found), reading)
    counts = {paths: len(set(paths) - {None}) for paths in distinct}
    most = max(counts.values(), default=0)
    best = [distinct[paths] for paths, count in counts.items() if count == most > 0]
    if len(best) > 1:
        first, second = (reading.root / reading.names[0] for reading in best[:2])
        raise LibfsError(
            f"the images of {sheet.name} may be those like {first} or those like {second}. Settle it with "
            "--image-root, or with --path-column, which takes a column of folders first if it is given twice."
        )
    return best[0] if best else None


def _readings_elsewhere(root: Path, spellings: list[list[str]], try_current_folder: bool) -> Iterator[_Reading]:
    """The images may be in a subfolder, or the file may come from another machine or from before a move."""
    roots = [root, *([Path()] if try_current_folder else [])]
    with os.scandir(root) as listing:
        subfolders = sorted(entry.name for entry in listing if entry.is_dir() and not entry.name.startswith("."))
    for names in spellings:
        names = [_LABEL_STUDIO.sub("", name) for name in names]
        if all(map(_FOREIGN.match, names)):
            yield from (_Reading(place, tails) for tails in _tails(names) for place in roots)
        else:
            places = [*roots, *(root / name for name in subfolders[:_MOST_SUBFOLDERS])]
            yield from (_Reading(place, names) for place in places)


def _tails(names: list[str]) -> Iterator[list[str]]:
    """The paths without more and more of the start that they all share."""
    split = [re.split(r"[/\\]+", name) for name in names]
    levels = zip(*(parts[:-1] for parts in split))
    shared = list(takewhile(lambda folders: len(set(folders)) == 1, levels))
    for count in range(1, len(shared) + 1):
        yield ["/".join(parts[count:]) for parts in split]
