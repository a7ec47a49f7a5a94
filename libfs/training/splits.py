"""Which images train and which validate."""

import os
from collections.abc import Sequence

from libfs.data.inputs import Source, read_sources
from libfs.episodes.selection import ClassNames, select_rows
from libfs.errors import LibfsError
from libfs.heads.estimator import check_class_count

SourceLike = str | os.PathLike[str] | Source
Sources = SourceLike | Sequence[SourceLike]


def split(
    sources: Sources, classes: ClassNames | None, val_sources: Sources | None, val_classes: ClassNames | None
) -> tuple[list[Source], list[Source]]:
    """Without `classes`, whatever does not validate trains."""
    opened = _open(sources)
    if not opened:
        raise LibfsError("no source was given.")
    validation = _keep(_open(val_sources), val_classes) if val_sources else []
    if val_classes is not None and not val_sources:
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


def _open(sources: Sources) -> list[Source]:
    return [source.labelled() for source in read_sources(sources)]


def _labels(sources: Sequence[Source]) -> set[str]:
    return {label for source in sources for label in source.labels}


def _keep(sources: list[Source], classes: ClassNames | None) -> list[Source]:
    """A class that is named need be in only one of the sources."""
    if classes is None:
        return sources
    labels = sorted(_labels(sources))
    return _without(sources, set(labels) - {labels[row] for row in select_rows(labels, classes)})


def _without(sources: list[Source], unwanted: set[str]) -> list[Source]:
    kept = ([row for row, label in enumerate(source.labels) if label not in unwanted] for source in sources)
    return [source.take(rows) for source, rows in zip(sources, kept) if rows]
