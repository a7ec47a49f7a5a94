"""Labels as people type them, and several sources of labels as one."""

import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from libfs.data.images import content_mark, is_content_mark
from libfs.data.table import NO_LABEL, ImageTable
from libfs.data.tally import warn
from libfs.errors import LibfsError

# Between letters these shape Persian and Indic words and emoji, so they go only at the ends.
_JOINERS = "\u200c\u200d"


class Change(NamedTuple):
    """A label that a later source replaced."""

    path: str
    before: Any
    after: Any


@lru_cache(maxsize=8192)
def clean_label(text: str) -> str:
    """Without the differences that nobody can see: invisible characters, kinds of space and forms of accents."""
    visible = "".join(letter for letter in text if unicodedata.category(letter) != "Cf" or letter in _JOINERS)
    spaced = re.sub(r"[\u00a0\u2007\u202f]", " ", visible)
    return unicodedata.normalize("NFC", spaced).strip().strip(_JOINERS).strip()


def needs_settling(table: ImageTable) -> bool:
    """Whether `settle_labels`, for which the images must be read, could change anything."""
    labelling_sources = {origin for origin, label in zip(table.origins.tolist(), table.labels) if label != NO_LABEL}
    has_marks = any(map(is_content_mark, table.column("content") or ()))
    return bool(labelling_sources) and (len(table.sources) > 1 or has_marks)


def settle_labels(table: ImageTable, keys: Sequence[bytes | None]) -> tuple[ImageTable, list[Change]]:
    """The one rule by which a later source wins. `keys` are the images' content keys, or None where unreadable.

    A labelled image is known by its content, and counts only in the last source that labels it. One without a label
    is known by its path, so that each copy of it still gets a prediction. A label that was given to other content
    than the file has now is left out.
    """
    rows = _rows_of_unchanged_images(table, keys)
    last_row_by_key: dict[bytes, int] = {}
    last_origin_by_path: dict[str, int] = {}
    changes = []
    for row in rows:
        key, label = keys[row], table.labels[row]
        if key is None or label == NO_LABEL:
            continue
        earlier = last_row_by_key.get(key, row)
        if table.origins[earlier] != table.origins[row] and table.labels[earlier] != label:
            changes.append(Change(table.path_of(row), table.labels[earlier], label))
        last_row_by_key[key] = row
        last_origin_by_path[_real_path(table, row)] = table.origins[row]

    def last_origin(row: int) -> int:
        key = keys[row]
        if key is None or table.labels[row] == NO_LABEL:
            return last_origin_by_path.get(_real_path(table, row), -1)
        return table.origins[last_row_by_key[key]]

    return table.take(row for row in rows if last_origin(row) <= table.origins[row]), changes


def with_groups(table: ImageTable, column: str | None) -> ImageTable:
    """The table grouped by a column. A file keeps its group in every source that lists it."""
    if column is None:
        return table
    if (values := table.column(column)) is None:
        others = ", ".join(sorted(table.columns))
        advice = f"The other columns are: {others}." if others else "Groups come from a column of a label file."
        raise LibfsError(f"no source has a column '{column}' to group by. {advice}")
    paths = [_real_path(table, row) for row in range(len(table))]
    known = {path: value for path, value in zip(paths, values) if value != ""}
    if loose := {path for path, label in zip(paths, table.labels) if path not in known and label != NO_LABEL}:
        warn(f"{len(loose):,} images have no {column}, so each is a group of its own.")
    return replace(table, groups=[f"group {known[path]}" if path in known else f"image {path}" for path in paths])


def _rows_of_unchanged_images(table: ImageTable, keys: Sequence[bytes | None]) -> list[int]:
    rows = []
    for row, (key, mark) in enumerate(zip(keys, table.column("content") or [""] * len(table))):
        if key and table.labels[row] != NO_LABEL and is_content_mark(mark) and mark != content_mark(key):
            place, reason = table.place_of(row), "it is not the image that was labelled; the file has changed since"
            if table.tally:
                table.tally.skip(place, reason)
            else:
                warn(f"Skipped {place}: {reason}.")
        else:
            rows.append(row)
    return rows


def _real_path(table: ImageTable, row: int) -> str:
    image = table.images[row]
    return os.path.realpath(image) if isinstance(image, str) else f"row {row}"
