"""Which images train and which validate."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from libfs.data.table import ImageTable
from libfs.data.tally import Tally
from libfs.episodes.labelled import select_sets
from libfs.episodes.selection import ClassNames, select_rows
from libfs.errors import LibfsError
from libfs.heads.estimator import check_class_count


def split(
    sources: Any,
    classes: ClassNames | None,
    val_sources: Any,
    val_classes: ClassNames | None,
    tally: Tally | None = None,
) -> tuple[list[ImageTable], list[ImageTable]]:
    """Without `classes`, whatever does not validate trains."""
    opened = _open(sources, tally)
    validation = _keep(_open(val_sources, tally), val_classes) if val_sources is not None else []
    if val_classes is not None and val_sources is None:
        validation = _keep(opened, val_classes)
        if classes is None:
            opened = _without(opened, _labels(validation))
    training = _keep(opened, classes)
    if shared := sorted(_labels(training) & _labels(validation)):
        raise LibfsError(
            f"training and validation share {len(shared)} of their classes, such as '{shared[0]}'. "
            "Validation needs novel classes: take them out of one side."
        )
    for source in (*training, *validation):
        check_class_count(set(source.labels))
    if not training:
        raise LibfsError("every class is a validation class, which leaves none to train on.")
    return training, validation


def _open(sources: Any, tally: Tally | None) -> list[ImageTable]:
    """Each source is a data set of its own."""
    tables = []
    for examples in select_sets(sources, tally=tally).values():
        if not isinstance(examples, ImageTable):
            raise LibfsError("training needs images or a feature file, not an array.")
        tables.append(replace(examples, labels=list(map(str, examples.labels))))
    return tables


def _labels(sources: Sequence[ImageTable]) -> set[str]:
    return {label for source in sources for label in source.labels}


def _keep(sources: list[ImageTable], classes: ClassNames | None) -> list[ImageTable]:
    """A class that is named need be in only one of the sources."""
    if classes is None:
        return sources
    labels = sorted(_labels(sources))
    return _without(sources, set(labels) - {labels[row] for row in select_rows(labels, classes)})


def _without(sources: list[ImageTable], unwanted: set[str]) -> list[ImageTable]:
    kept = ([row for row, label in enumerate(source.labels) if label not in unwanted] for source in sources)
    return [source.take(rows) for source, rows in zip(sources, kept) if rows]
