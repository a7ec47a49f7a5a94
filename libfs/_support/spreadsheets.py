"""Text files as people and spreadsheets save them, and CSV cells that stay text in a spreadsheet."""

import csv
import os
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace

from libfs.errors import LibfsError

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
# Those in which spreadsheets save text. Each further one would only take short files from these.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{number}" for number in (*range(1250, 1259), 874, 932, 949)),
    *("gb18030", "big5", "euc-jp", "mac-roman", "mac-cyrillic"),
)


def read_text(path: Path, encoding: str | None = None) -> tuple[str, str]:
    """A file's text and, if it is not Unicode and no `encoding` is given, the encoding that was guessed."""
    import chardet

    data = path.read_bytes()
    sample = _telling_cells(data)
    name = encoding or chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS)["encoding"]
    if name is None:
        raise LibfsError(f"{path} is not text. Save it as CSV UTF-8.")
    try:
        text = data.decode(name, "strict" if encoding else "surrogateescape")
    except (LookupError, UnicodeError) as error:
        raise LibfsError(f"cannot read {path} as {name}: {error}. Save it as CSV UTF-8, or use --encoding.") from error
    is_certain = encoding or name.lower().startswith(("utf", "ascii"))
    return text.removeprefix("\ufeff"), "" if is_certain else name


def _telling_cells(data: bytes) -> bytes:
    """Paths and headers say nothing of the encoding, and would drown the few labels that do."""
    if data.isascii() or b"\0" in data:
        return data
    return b" ".join(cell for cell in re.split(rb"[,;\t\r\n]", data) if not cell.isascii())


def plain_name(column: str) -> str:
    """A column's name without the case, spaces and punctuation in which people differ."""
    return re.sub(r"[\s_\-.#*:\ufeff]", "", column).lower()


def protect(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unprotect(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def label_text(label: object) -> str:
    """A label, or several tags, as one cell."""
    if not isinstance(label, list | tuple):
        return str(label)
    tags = list(map(str, label))
    # A last separator shows that a comma belongs to the tag.
    return ";".join(tags) + (";" if len(tags) == 1 and "," in tags[0] else "")


def to_csv(rows: Iterable[Sequence[object]]) -> bytes:
    """UTF-8, in which a file name that is not UTF-8 keeps its own bytes."""
    lines: list[str] = []
    # `csv` quotes a carriage return only if its own lines end in one, so that ending is changed afterwards.
    csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n").writerows(map(_cell, row) for row in rows)
    return "".join([line.removesuffix("\r\n") + "\n" for line in lines]).encode("utf-8", "surrogateescape")


def _cell(value: object) -> object:
    return protect(label_text(value)) if isinstance(value, str | list | tuple) else value


def path_from(folder: str, path: str) -> str:
    """A spelling of `path` that opens from `folder` and that no spreadsheet takes for a formula."""
    parent, name = os.path.split(path)
    route = _route(os.getcwd(), folder, parent)
    relative = name if route == "." else f"{route}/{name}"
    return f"./{relative}" if _FORMULA.match(relative) or relative[0].isspace() else relative


@lru_cache(maxsize=1024)
def _route(_working_folder: str, start: str, end: str) -> str:
    """Links are resolved only where the plain route would lead somewhere else."""
    real_start, real_end = os.path.realpath(start), os.path.realpath(end)
    try:
        route = os.path.relpath(end or ".", start)
        if os.path.realpath(os.path.join(real_start, route)) != real_end:
            route = os.path.relpath(real_end, real_start)
    except ValueError:  # on another Windows drive
        route = real_end
    return route.replace(os.sep, "/")
