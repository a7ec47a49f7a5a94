"""The columns `status` and `chosen` of the label files that libfs hands out: what was answered, and who picked it."""

from dataclasses import replace
from typing import Any

import numpy as np

from libfs.data.table import NO_LABEL, ImageTable

# While sources override each other, "none of these" is a label. No file can hold this one.
NONE_OF_THESE = "\0none of these"


def with_none_as_label(table: ImageTable) -> ImageTable:
    """The table with a label for the rows whose status is "none of these"."""
    rows = zip(table.labels, table.cells("status"))
    labels = [NONE_OF_THESE if label == NO_LABEL and status == "none" else label for label, status in rows]
    return replace(table, labels=labels)


def with_none_as_status(table: ImageTable) -> ImageTable:
    """Undoes `with_none_as_label`."""
    return replace(table, labels=[NO_LABEL if label == NONE_OF_THESE else label for label in table.labels])


def chosen_by_libfs(table: ImageTable) -> np.ndarray:
    """For each row. Such images were picked for being hard and unlike the rest, so they are no fair test.

    Older lists of suggestions have no column `chosen`, and are known by their guesses.
    """
    choosers = [str(chooser).strip().lower() for chooser in table.cells("chosen")]
    rows = zip(choosers, table.cells("guess"))
    return np.array([chooser == "libfs" or (chooser == "" and guess != "") for chooser, guess in rows], bool)


def marked_rows(table: ImageTable) -> dict[str, dict[str, list[int]]]:
    """The two columns as a feature file keeps them: for each value that changes a fit, the rows that have it."""
    statuses = table.cells("status")
    return {
        "status": {mark: [row for row, status in enumerate(statuses) if status == mark] for mark in ("none", "skip")},
        "chosen": {"libfs": np.flatnonzero(chosen_by_libfs(table)).tolist()},
    }


def marked_columns(marks: dict[str, dict[str, list[int]]], row_count: int) -> dict[str, list[Any]]:
    """Undoes `marked_rows`. A column that would be empty is left out."""
    columns = {}
    for name, rows_by_mark in marks.items():
        if mark_of := {row: mark for mark, rows in rows_by_mark.items() for row in rows}:
            columns[name] = [mark_of.get(row, "") for row in range(row_count)]
    return columns
