"""A `path,label` CSV file as a source."""

import csv
import io
import os
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from urllib.parse import unquote

from libfs._support.spreadsheets import ODD_NAMES, plain_name, read_text, unprotect
from libfs.data.table import Source
from libfs.errors import LibfsError

SUFFIXES = (".csv", ".tsv", ".txt")
# In order of preference, compared without case, spaces or punctuation.
_PATH_COLUMNS = ("path", "filepath", "imagepath", "filename", "file", "image", "imagename", "imagefile", "img", "photo")
_LABEL_COLUMNS = ("label", "class", "classname", "labels", "labelname", "category")
_HEADER_SEARCH_ROWS = 30


class NoHeaderError(LibfsError):
    """The text is no list of images at all."""


def read_label_file(path: Path) -> Source:
    """Paths are relative to the file. Cells stay text, so `007` and `NA` are labels like any other."""
    titles, rows = read_table(path)
    header = [plain_name(title) for title in titles]
    path_column, label_column = _column(path, header, _PATH_COLUMNS), _column(path, header, _LABEL_COLUMNS)
    listed: dict[str, tuple[str, str, int, dict[int, str]]] = {}
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise LibfsError(
                f"{path}, line {line} has more cells than the header's {len(header)}. "
                "Put quotes around any path or label that holds the separator."
            )
        named = dict(enumerate(cells))
        cell, label = (unprotect(named.get(-1 if i is None else i, "")) for i in (path_column, label_column))
        if not cell and label:
            raise LibfsError(f"{path}, line {line} has the label '{label}' but no path.")
        if not cell or [plain_name(text) for text in cells] == header:
            continue
        if "\n" in label:
            raise LibfsError(f"{path}, line {line}: a label runs over several lines. Look for an unclosed quote.")
        image, label = locate(path.parent, cell), unicodedata.normalize("NFC", label)
        _, earlier, earlier_line, _ = listed.get(identity := os.path.abspath(image), ("", "", 0, {}))
        if earlier and label and earlier != label:
            raise LibfsError(
                f"{path} gives {cell} two labels: '{earlier}' on line {earlier_line} and '{label}' on line {line}."
            )
        if not earlier:
            listed[identity] = (image, label, line, named)
    if not listed:
        raise LibfsError(f"{path} lists no images below its header.")
    images, labels, lines, cells_by_row = zip(*listed.values())
    others = {name: i for i, name in enumerate(header) if name and i not in (path_column, label_column)}
    columns = {name: [unprotect(named.get(i, "")) for named in cells_by_row] for name, i in others.items()}
    by_bytes = (
        image == _by_bytes(path.parent, unprotect(named[path_column or 0]))
        for image, named in zip(images, cells_by_row)
    )
    if not all(map(str.isascii, chain(labels, *columns.values()))) and any(by_bytes):
        raise LibfsError(f"{path} may mix encodings, so its accented text cannot be trusted. {ODD_NAMES}")
    source = Source(str(path), "CSV file", list(images), list(labels), lines, columns=columns)
    predicted = header[:3] == ["path", "label", "confidence"] or {"runnerupconfidence", "nearestlabel"} & set(header)
    if predicted:
        return replace(source, labels=[""] * len(labels), guesses=source.labels)
    return replace(source, to_be_filled=label_column is not None and not any(labels))


def read_table(path: Path) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The header, which may stand below a title, and the numbered rows after it."""
    text = read_text(path)
    candidates = []
    for delimiter in ",;\t":
        rows = _rows(path, text, delimiter)
        for line, cells in islice(rows, _HEADER_SEARCH_ROWS):
            names = {plain_name(cell) for cell in cells}
            if names & set(_PATH_COLUMNS):
                candidates.append(((not names & set(_LABEL_COLUMNS), line, -len(cells)), delimiter, cells))
    if not candidates:
        raise NoHeaderError(f"{path} has no header with a `path` column. Its first line should read `path,label`.")
    (_, header_line, _), delimiter, header = min(candidates)
    return header, ((line, cells) for line, cells in _rows(path, text, delimiter) if line > header_line)


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise LibfsError(f"{path}, line {line}: {error}. Look for an unclosed quote.") from error


def _column(path: Path, header: list[str], names: tuple[str, ...]) -> int | None:
    name = next((name for name in names if name in header), None)
    if name and header.count(name) > 1:
        raise LibfsError(f"{path} has {header.count(name)} columns named '{name}'. Keep one of them.")
    return header.index(name) if name else None


def locate(folder: Path, cell: str) -> str:
    """The path as given, or else as another system would have spelled it."""
    return next(filter(os.path.exists, _spellings(folder, cell)), str(folder / cell))


def _spellings(folder: Path, cell: str) -> Iterator[str]:
    yield str(folder / cell)
    forward = cell.replace("\\", "/")
    unquoted = unquote(cell, errors="surrogateescape")  # as the review page saves a name that is not UTF-8
    for other in (forward, unicodedata.normalize("NFC", forward), unicodedata.normalize("NFD", forward), unquoted):
        yield str(folder / other)
    yield _by_bytes(folder, cell)


def _by_bytes(folder: Path, cell: str) -> str:
    """A name that is not UTF-8 keeps its bytes in a CSV file, which then reads as Windows-1252."""
    with suppress(UnicodeError):
        if not cell.isascii():
            return str(folder / os.fsdecode(cell.encode("cp1252")))
    return ""
