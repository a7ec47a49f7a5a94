"""From labelled rows to a fitted model: which backbones, names and views count, and what the model remembers."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from libfs.data.statuses import NONE_OF_THESE
from libfs.data.table import ImageTable
from libfs.data.tags import tag_matrix
from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone, blocks_of
from libfs.features.names import Descriptions, name_embeddings, text_backbone
from libfs.features.planning import with_latest_labels, with_ranges
from libfs.features.rows import Rows, load_rows
from libfs.features.settings import Settings
from libfs.features.views import VIEWS, choose_viewed, load_views
from libfs.heads import Auto, Head
from libfs.heads.auto.tags import AutoTags
from libfs.heads.auto.views import Views
from libfs.heads.calibration import inseparable_units
from libfs.heads.estimator import check_class_count
from libfs.heads.one_class import OneClass
from libfs.model.examples import LabelledImages
from libfs.model.file import FittedParts
from libfs.model.pruning import columns_of, needed_backbones
from libfs.model.summary import FitSummary

MAX_CLASSES = 5_000
MAX_LABELLED = 30_000
# Once every class has this many examples, names add nothing, and thousands of them take minutes to read.
_ENOUGH_WITHOUT_NAMES = 20


class Fitted(NamedTuple):
    parts: FittedParts
    summary: FitSummary


@dataclass(frozen=True)
class Fitting:
    """One fit of an unfitted `head` on these backbones. Making it refuses whatever can be refused before extraction."""

    table: ImageTable
    head: Any
    backbones: tuple[Backbone, ...]
    descriptions: Descriptions
    use_names: bool
    use_views: bool
    prune: bool
    label_type: type | None = None

    def __post_init__(self) -> None:
        self._check_classes(self._counts(self.table, self.table.labels))

    def run(self, settings: Settings) -> Fitted:
        table, changes = with_latest_labels(self.table, settings)
        everything = load_rows(with_ranges(table, settings), self.backbones, settings)
        rows, strangers = _without_strangers(everything)
        del everything
        counts = self._counts(table, rows.labels)
        self._check_classes(counts)
        units = inseparable_units(rows.keys, rows.groups)
        names = self._names(counts, settings)

        head = self.head
        if isinstance(head, AutoTags):
            labels = _tag_matrix(rows, list(counts))
            names = names and {column: names[tag] for column, tag in enumerate(counts)}
        else:
            labels = np.array(rows.labels, dtype=self.label_type)
            head = OneClass(blocks=head.blocks) if len(counts) == 1 else head

        backbones = self.backbones
        if self.prune and isinstance(head, Auto):
            backbones = needed_backbones(head, backbones, rows.features, labels, units, names)
            rows = rows._replace(features=columns_of(rows.features, self.backbones, backbones))
            strangers = columns_of(strangers, self.backbones, backbones)
            head.blocks = blocks_of(backbones)

        notes: list[str] = []
        if isinstance(head, Auto):
            views, notes = self._views(rows, backbones, settings)
            names = names if text_backbone(backbones) else None
            head.fit(rows.features, labels, units, names, views)
        else:
            fit_head(head, rows.features, labels, units)
        if isinstance(head, AutoTags):
            head.classes_ = np.array(list(counts))

        truth = labels if isinstance(head, AutoTags) else np.searchsorted(head.classes_, labels)
        examples = _examples(head, rows, backbones, truth, units, strangers)
        dropped = [backbone.name for backbone in self.backbones if backbone not in backbones]
        summary = FitSummary.of(head, rows, truth, units, changes)
        summary = replace(summary, name_weight=head.name_weight_ if names else None, dropped=dropped, notes=notes)
        return Fitted(FittedParts(head, backbones, examples, rows.table.ranges), summary)

    def _counts(self, table: ImageTable, labels: Sequence[Any]) -> dict[Any, int]:
        """The number of examples of every class or tag, in sorted order."""
        counts = Counter(dict.fromkeys(self.descriptions, 0))
        if isinstance(self.head, AutoTags):
            counts.update(dict.fromkeys(tag_matrix(table, [])[0], 0))
            labels = [tag for tags in labels for tag in tags]
        counts.update(label for label in labels if label != NONE_OF_THESE)
        if len({isinstance(label, str) for label in counts}) > 1:
            raise LibfsError("some labels are text and others numbers, as happens where a source is a file. Use text.")
        return dict(sorted(counts.items()))

    def _check_classes(self, counts: dict[Any, int]) -> None:
        if len(counts) > MAX_CLASSES:
            raise LibfsError(
                f"{len(counts):,} classes is over the limit of {MAX_CLASSES:,}. Is each image its own class?"
            )
        if len(self.table) > MAX_LABELLED:
            raise LibfsError(
                f"{len(self.table):,} labelled images is over the limit of {MAX_LABELLED:,}. Fit on a sample."
            )
        if isinstance(self.head, AutoTags) and counts:
            lacking = [] if len(self.table) else list(counts)
        else:
            if len(counts) != 1 or type(self.head) is not Auto:
                check_class_count(counts)
            elif max(counts.values()) < 2:
                raise LibfsError(f"a model of the one class '{next(iter(counts))}' needs at least two images of it.")
            lacking = [label for label, count in counts.items() if not count]
        if lacking and not self._can_use_names:
            raise LibfsError(
                f"the class '{lacking[0]}' has no labelled image, so it needs its name to count. That takes the auto "
                "head and a library with SigLIP 2, such as the default, without --no-names."
            )

    @property
    def _can_use_names(self) -> bool:
        return self.use_names and isinstance(self.head, Auto) and text_backbone(self.backbones) is not None

    def _names(self, counts: dict[Any, int], settings: Settings) -> dict[Any, np.ndarray] | None:
        has_words = any(self.descriptions.values()) or any(isinstance(label, str) for label in counts)
        fewest = min(counts.values())
        is_one_class = len(counts) == 1 and not isinstance(self.head, AutoTags)
        is_worthwhile = not fewest or (has_words and fewest < _ENOUGH_WITHOUT_NAMES and not is_one_class)
        if not (is_worthwhile and self._can_use_names):
            return None
        return name_embeddings(self.backbones, {label: self.descriptions.get(label) for label in counts}, settings)

    def _views(self, rows: Rows, backbones: Sequence[Backbone], settings: Settings) -> tuple[Views | None, list[str]]:
        """With a note for the user, if a feature file lacks some."""
        if not self.use_views or not (chosen := choose_viewed(rows.keys, rows.labels)):
            return None, []
        owners, features, lacking = load_views(rows, backbones, settings, chosen)
        notes = []
        if lacking:
            notes.append(
                f"A feature file has no extra views of {lacking:,} labelled images, so they were fitted without. "
                "Give the images themselves, or extract them again with these labels."
            )
        by_kind = dict(zip(VIEWS, torch.from_numpy(features).unbind(1)))
        return Views(owners, by_kind) if len(owners) else None, notes


def fit_head(head: Any, features: np.ndarray, labels: Any, units: np.ndarray) -> Any:
    return head.fit(features, labels, groups=units) if isinstance(head, Head) else head.fit(features, labels)


def _without_strangers(rows: Rows) -> tuple[Rows, np.ndarray]:
    """The rows that have a class, and the features of those marked "none of these"."""
    is_stranger = np.array([label == NONE_OF_THESE for label in rows.labels], bool)
    if not is_stranger.any():
        return rows, np.empty((0, rows.features.shape[1]), np.float32)
    keys = [key for key, left_out in zip(rows.keys, is_stranger) if not left_out]
    kept = Rows(rows.table, rows.positions[~is_stranger], keys, rows.features[~is_stranger])
    return kept, rows.features[is_stranger]


def _tag_matrix(rows: Rows, tags: list[Any]) -> np.ndarray:
    present, matrix = tag_matrix(rows.table, rows.positions.tolist())
    whole = np.zeros((len(matrix), len(tags)), bool)
    for tag, column in zip(present, matrix.T):
        if column.any():
            whole[:, tags.index(tag)] = column
    return whole


def _examples(
    head: Any, rows: Rows, backbones: Sequence[Backbone], truth: np.ndarray, units: np.ndarray, strangers: np.ndarray
) -> LabelledImages:
    paths = [os.path.abspath(path) if _is_file(rows, row) else "" for row, path in enumerate(rows.paths)]
    has_tags = truth.ndim == 2
    labels = np.unique(truth, axis=0, return_inverse=True)[1] if has_tags else truth
    examples = LabelledImages.of(rows.features, blocks_of(backbones), labels, units, paths, rows.keys, strangers)
    if has_tags:
        return replace(examples, labels=np.zeros_like(labels), tags=truth)
    if isinstance(head, Auto) and head.held_out_ is not None:
        return examples.with_leads_of(head)
    return examples


def _is_file(rows: Rows, row: int) -> bool:
    image = rows.table.images[rows.positions[row]]
    return isinstance(image, str) or bool(getattr(image, "filename", ""))
