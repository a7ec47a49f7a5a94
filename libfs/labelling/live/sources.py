"""The images to label, each once, and the answers that came with them."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from libfs.data.table import NO_LABEL, USE_TAGS, ImageTable, join_tables
from libfs.data.tags import warn_of_joined_tags, with_tags
from libfs.data.tally import warn
from libfs.errors import LibfsError
from libfs.features.planning import with_latest_labels
from libfs.features.settings import Settings
from libfs.labelling.answers import Entry, Place, entries_of, table_of
from libfs.labelling.live.labels_file import LabelsFile


class Material(NamedTuple):
    """`table` starts with `source_count` rows of the sources. The others are from the labels file, and not shown."""

    table: ImageTable
    places: list[Place]
    source_count: int
    entries: list[Entry]


def gather(
    table: ImageTable, file: LabelsFile, class_names: Collection[str], folder_labels: bool | None, settings: Settings
) -> Material:
    if not len(table) or not all(isinstance(image, str) for image in table.images):
        raise LibfsError("labels are kept by path, so labelling needs image files. Give a folder or a list of files.")
    for source in table.sources:
        if source.image_problem:
            raise LibfsError(source.image_problem)
    table = _without_false_classes(table, class_names, folder_labels)
    labelled = table
    if file.multi_label:  # an image that lies in several class folders has all their tags
        labelled, _ = with_latest_labels(with_tags(table), settings)
    entries = list(entries_of(labelled, file.multi_label))
    if not file.multi_label:
        _check_single_labels([*entries, *file.entries])

    first_rows: dict[Place, int] = {}
    for row, entry in enumerate(entries_of(table, file.multi_label)):
        first_rows.setdefault(entry.place, row)
    elsewhere = dict.fromkeys(
        entry.place
        for entry in file.entries
        if entry.answer and entry.place not in first_rows and os.path.isfile(entry.place.path)
    )
    if elsewhere:
        warn(f"{file.name} also has answers for {len(elsewhere):,} images outside the sources. They are learned from.")
    everything = join_tables([table.take(first_rows.values()), table_of(list(elsewhere), file.name)])

    # The labels file speaks for itself. Its answers could not be cleared if they counted as a source's too.
    is_file = [os.path.realpath(source.name) == os.path.realpath(file.path) for source in table.sources]
    given = [entry for entry, origin in zip(entries, labelled.origins) if entry.answer and not is_file[origin]]
    return Material(everything, [*first_rows, *elsewhere], len(first_rows), given)


def _check_single_labels(entries: Sequence[Entry]) -> None:
    answers = {entry.place.path: entry.answer.labels for entry in entries if entry.answer}
    if several := next((path for path, labels in answers.items() if len(labels) > 1), None):
        raise LibfsError(f"{several} has the labels {list(answers[several])}. {USE_TAGS}")
    warn_of_joined_tags(label for labels in answers.values() for label in labels)


def _without_false_classes(table: ImageTable, class_names: Collection[str], folder_labels: bool | None) -> ImageTable:
    """Subfolders such as `DCIM/100` or `2024` are no classes, and labelling starts from such folders.

    Unless `folder_labels` decides, they are no classes where images lie beside them, or where nothing would be left
    to label. A subfolder with the name of a declared class always is one.
    """
    labels = list(table.labels)
    folders = [number for number, source in enumerate(table.sources) if source.kind in ("folder", "feature file")]
    for number in folders:
        rows = np.flatnonzero(table.origins == number).tolist()
        found = {table.labels[row] for row in rows}
        names = sorted(map(str, found - {NO_LABEL, *class_names}))
        is_what_is_left = number == folders[-1] and NO_LABEL not in table.labels
        are_classes = not (NO_LABEL in found or is_what_is_left) if folder_labels is None else folder_labels
        if names and folder_labels is None:
            subfolders = f"the subfolders of {table.sources[number].name}, such as {names[0]},"
            verdict = "are taken as classes" if are_classes else "are not taken as classes"
            option = "--no-folder-labels" if are_classes else "--folder-labels"
            warn(f"{subfolders} {verdict}. If that is wrong, add {option}.")
        for row in rows:
            if not are_classes and labels[row] not in class_names:
                labels[row] = NO_LABEL
    return replace(table, labels=labels)
