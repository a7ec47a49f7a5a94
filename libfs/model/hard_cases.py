"""Which labelled images libfs chose. They were picked for being hard and unlike the rest, so they are no fair test."""

import numpy as np

from libfs.data.table import ImageTable


def chosen_by_libfs(table: ImageTable) -> np.ndarray:
    """For each row. Older lists of suggestions have no column `chosen`, and are known by their guesses."""
    blank = [""] * len(table)
    choosers = table.column("chosen") or blank
    guesses = table.column("guess") or blank
    marks = [str(chooser).strip().lower() for chooser in choosers]
    return np.array([mark == "libfs" or (mark == "" and guess != "") for mark, guess in zip(marks, guesses)], bool)
