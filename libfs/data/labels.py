"""Labels as people type them, and several sources of labels as one."""

import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from libfs.data.images import content_mark, is_content_mark
from libfs.data.statuses import NONE_OF_THESE
from libfs.data.table import NO_LABEL, ImageTable, Source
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
    has_marks = any(map(is_content_mark, table.cells("content")))
    return bool(labelling_sources) and (len(table.sources) > 1 or has_marks or any(map(_joins_copies, table.sources)))


def settle_labels(table: ImageTable, keys: Sequence[bytes | None]) -> tuple[ImageTable, list[Change]]:
    """The one rule by which a later source wins. `keys` are the images' content keys, or None where unreadable.

    A labelled image is known by its content, and counts only in the last source that labels it. One without a label
    is known by its path, so that each copy of it still gets a prediction. A label that was given to other content
    than the file has now is left out. Where labels are tags, the copies of an image in one source pool theirs.
    """
    table, rows = _with_copies_joined(table, keys, _rows_of_unchanged_images(table, keys))
    last_row_by_key: dict[bytes, int] = {}
    last_origin_by_place: dict[Any, int] = {}
    changes = []
    for row in rows:
        key, label = keys[row], table.labels[row]
        if key is None or label == NO_LABEL:
            continue
        earlier = last_row_by_key.get(key, row)
        if table.origins[earlier] != table.origins[row] and table.labels[earlier] != label:
            changes.append(Change(table.name_of(row), _shown(table.labels[earlier]), _shown(label)))
        last_row_by_key[key] = row
        last_origin_by_place[_real_path(table, row), table.box_of(row)] = table.origins[row]

    def last_origin(row: int) -> int:
        key = keys[row]
        if key is None or table.labels[row] == NO_LABEL:
            return last_origin_by_place.get((_real_path(table, row), table.box_of(row)), -1)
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


def _shown(label: Any) -> Any:
    return "none of these" if label == NONE_OF_THESE else label


def _joins_copies(source: Source) -> bool:
    return source.tags is not None and source.kind != "list"


def _with_copies_joined(
    table: ImageTable, keys: Sequence[bytes | None], rows: list[int]
) -> tuple[ImageTable, list[int]]:
    """With folders for tags, an image lies in the folder of each. Its first copy gets them all, and the others go."""
    labels, kept = list(table.labels), []
    first_rows: dict[tuple[int, bytes | None], int] = {}
    for row in rows:
        origin, first = table.origins[row], row
        if keys[row] and labels[row] != NO_LABEL and _joins_copies(table.sources[origin]):
            first = first_rows.setdefault((origin, keys[row]), row)
            labels[first] = tuple(sorted({*labels[first], *labels[row]}))
        if first == row:
            kept.append(row)
    return replace(table, labels=labels), kept


def _rows_of_unchanged_images(table: ImageTable, keys: Sequence[bytes | None]) -> list[int]:
    rows = []
    for row, (key, mark) in enumerate(zip(keys, table.cells("content"))):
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
