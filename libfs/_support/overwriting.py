"""Files that an output must not replace: photos, people's labels, and libfs's files of another kind."""

import csv
import os
from collections.abc import Iterator
from pathlib import Path

from libfs._support.spreadsheets import starts_with, unprotect
from libfs.cache.feature_file import is_hdf5
from libfs.data.label_files import SUFFIXES, NoHeaderError, read_label_file, read_table
from libfs.errors import LibfsError
from libfs.extractors.decoding import EXTENSIONS

_HEAD_BYTES = 2**24
_PREDICTIONS, _SUGGESTIONS = b"path,label,confidence", b"path,label,guess,"


def check_replaceable(path: str | os.PathLike[str], own_kind: str | None = None) -> None:
    """`own_kind` is what the caller writes, if that is "a model" or "a feature file"."""
    if os.path.isfile(path) and (kind := _kind_of(Path(path))) not in (None, own_kind):
        raise LibfsError(f"{path} is {kind}, which this would overwrite. Choose another name, or delete it first.")


def check_uncorrected(path: Path) -> None:
    """Refuse predictions in which a label contradicts the rest of its row, since a person has changed it."""
    if not path.is_file() or path.suffix.lower() not in SUFFIXES:
        return
    try:
        corrected = next(filter(_is_corrected, _rows(path)), None)
    except NoHeaderError:
        return
    except csv.Error as error:
        raise LibfsError(f"{path} has been edited ({error}). Choose another name, or delete it first.") from error
    if corrected:
        raise LibfsError(
            f"{path} holds corrected labels, such as '{corrected['label']}', which this would overwrite. "
            "Choose another name, or delete it first."
        )


def _is_corrected(row: dict[str, str]) -> bool:
    if not (label := row.get("label")):
        return False
    others = [cell for column, cell in row.items() if column == "runner_up" or column.removeprefix("label_").isdigit()]
    has_probabilities = any(column.startswith("p:") for column in row)
    return (
        label != row.get("best_guess", label)
        or label in others
        or (has_probabilities and row.get(f"p:{unprotect(label)}") != row.get("confidence"))
    )


def _rows(path: Path) -> Iterator[dict[str, str]]:
    """libfs's own outputs are streamed: they may be huge, and may hold file names that are not UTF-8."""
    if starts_with(path, _PREDICTIONS, _SUGGESTIONS):
        with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
            header = next(reader := csv.reader(file))
            yield from (dict(zip(header, cells)) for cells in reader)
    else:
        header, rows = read_table(path)
        yield from (dict(zip(header, cells)) for _, cells in rows)


def _kind_of(path: Path) -> str | None:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if path.suffix.lower() in EXTENSIONS and head and b"Matplotlib" not in head[:200]:
        return "an image"
    if is_hdf5(path):
        return "a feature file"
    if head[8:9] == b"{" and b"libfs-model" in head:
        return "a model"
    if path.suffix.lower() not in SUFFIXES or starts_with(path, _PREDICTIONS):
        return None
    try:
        if starts_with(path, _SUGGESTIONS):
            return "a label file" if any(row.get("label") for row in _rows(path)) else None
        source = read_label_file(path)
    except NoHeaderError:
        return None
    except (LibfsError, csv.Error):  # it has a header, and a mistake that its owner can still mend
        return "a label file"
    return None if source.to_be_filled or source.guesses else "a label file"
