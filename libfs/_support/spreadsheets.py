"""Text files as people and spreadsheets save them, and CSV cells that stay text in a spreadsheet."""

import codecs
import csv
import io
import os
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import inf
from pathlib import Path

from charset_normalizer import from_bytes

from libfs.errors import LibfsError

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
ODD_NAMES = "If it lists file names that are not UTF-8, rename those files, or have `libfs predict` write .jsonl."


def starts_with(path: Path, *openings: bytes) -> bool:
    """Apart from a byte-order mark. Only the file's first bytes are read."""
    with path.open("rb") as file:
        return file.read(64).removeprefix(codecs.BOM_UTF8).startswith(openings)


def read_text(path: Path) -> str:
    data = path.read_bytes()
    matches = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=inf, preemptive_behaviour=False)
    # `best()` ranks by how much a reading looks like prose, and so takes UTF-8 labels such as "№5" for Windows-1252.
    match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if match is None or "\0" in str(match):
        raise LibfsError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8. {ODD_NAMES}")
    return str(match)


def plain_name(column: str) -> str:
    """A column's name without the case, spaces and punctuation in which people differ."""
    return re.sub(r"[\s_\-.#*:\ufeff]", "", column).lower()


def protect(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unprotect(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def to_csv(rows: Iterable[Sequence[object]]) -> bytes:
    """UTF-8, in which a file name that is not UTF-8 keeps its own bytes."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [protect(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue().encode("utf-8", "surrogateescape")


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
