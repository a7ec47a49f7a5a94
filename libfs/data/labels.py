"""Several sources of labels as one training set."""

import os
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from libfs.cache.feature_file import Rows
from libfs.data.inputs import Source
from libfs.errors import LibfsError, LibfsWarning
from libfs.features.rows import warn_of_unlabelled
from libfs.heads.estimator import check_class_count

MAX_CLASSES = 5_000
MAX_LABELLED = 30_000


class Change(NamedTuple):
    path: str
    before: str
    after: str


class Groups(NamedTuple):
    """A column of the CSV sources, with its value by each image's real path."""

    column: str
    by_path: dict[str, str]


def latest_labels(parts: Sequence[Rows]) -> tuple[Rows, list[Change]]:
    """The sources' rows joined. An image, known by its content, counts only in the last source that has it."""
    if len(parts) == 1:
        return parts[0], []
    latest: dict[bytes, tuple[int, str]] = {}
    changes = []
    for number, rows in enumerate(parts):
        for path, label, key in zip(rows.paths, rows.labels, rows.keys):
            earlier_number, earlier = latest.get(key, (number, label))
            if earlier_number != number and earlier != label:
                changes.append(Change(path, earlier, label))
            latest[key] = (number, label)
    kept = [
        (rows, row)
        for number, rows in enumerate(parts)
        for row, key in enumerate(rows.keys)
        if latest[key][0] == number
    ]
    paths, labels, keys, features = zip(*([column[row] for column in rows] for rows, row in kept))
    return Rows(list(paths), list(labels), list(keys), np.stack(features)), changes


def without_unfilled(sources: Sequence[Source]) -> Sequence[Source]:
    """A list of suggestions that nobody has filled in yet is no reason to stop, if other sources have labels."""
    filled = [source for source in sources if not source.to_be_filled]
    for source in sources:
        if source.to_be_filled and filled:
            warn_of_unlabelled(source, len(source.images))
    return filled or sources


def check_training_size(labels: Sequence[Any]) -> int:
    """Refuse what is too small or too large to fit. Returns the number of classes."""
    classes = set(labels)
    check_class_count(classes)
    if len(classes) > MAX_CLASSES:
        raise LibfsError(f"{len(classes):,} classes is over the limit of {MAX_CLASSES:,}. Is each image its own class?")
    if len(labels) > MAX_LABELLED:
        raise LibfsError(f"{len(labels):,} labelled images is over the limit of {MAX_LABELLED:,}. Fit on a sample.")
    return len(classes)


def read_groups(sources: Sequence[Source], column: str | None) -> Groups | None:
    """Needs no features, so a wrong column is refused before the extraction."""
    if column is None:
        return None
    listed = [(source, values) for source in sources if (values := source.column(column)) is not None]
    if not listed:
        others = sorted({name for source in sources for name in source.columns})
        advice = (
            f"The other columns are: {', '.join(others)}." if others else "Groups come from a column of a CSV file."
        )
        raise LibfsError(f"no source has a column '{column}' to group by. {advice}")
    known = {
        os.path.realpath(source.path_of(i)): value
        for source, values in listed
        for i, value in enumerate(values)
        if value
    }
    return Groups(column, known)


def groups_of(paths: Sequence[str], groups: Groups | None) -> list[str] | None:
    """Each path's group. An image without one is a group of its own."""
    if groups is None:
        return None
    (column, known), real = groups, [os.path.realpath(path) for path in paths]
    if loose := sum(path not in known for path in real):
        warnings.warn(f"{loose:,} images have no {column}, so each is a group of its own.", LibfsWarning, stacklevel=1)
    return [f"group {known[path]}" if path in known else f"image {path}" for path in real]
