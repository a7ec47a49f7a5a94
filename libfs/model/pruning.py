"""Dropping the backbones that add nothing to a task, so that `predict` need not run them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from torch.nn import functional as F

from libfs.blocks import adjacent_slices
from libfs.extractors.backbone import Backbone, blocks_of
from libfs.extractors.catalog import COSTS, TRANSFORMER_COSTS
from libfs.features.names import text_backbone
from libfs.heads import Auto
from libfs.heads.auto.kernel import TUNING_ROWS
from libfs.heads.calibration import count_units
from libfs.heads.geometry import content_order

# With fewer images or groups in a class, held-out answers are too few to show that a backbone is not needed.
LEAST_PER_CLASS = 8
# Saving half the time is worth this much of the mean squared error of held-out probabilities.
_WORTH_OF_HALVING = 0.02


def needed_backbones(
    head: Auto,
    backbones: Sequence[Backbone],
    features: np.ndarray,
    labels: np.ndarray,
    units: np.ndarray,
    names: Mapping[Any, np.ndarray] | None,
) -> tuple[Backbone, ...]:
    """All of them, or the fewer whose held-out answers are so nearly as good that the time saved is worth more."""
    if not len(labels):
        reader_of_names = text_backbone(backbones)
        return tuple(backbone for backbone in backbones if backbone == reader_of_names)
    if labels.ndim > 1:  # tags
        return tuple(backbones)
    transformers = [backbone for backbone in backbones if backbone.name in TRANSFORMER_COSTS]
    classes, numbers = np.unique(labels, return_inverse=True)
    units_per_class = count_units(numbers, units)
    if len(transformers) < 2 or units_per_class.min() < LEAST_PER_CLASS or len(names or classes) > len(classes):
        return tuple(backbones)
    sample = _sample(features, numbers)
    features, labels, units = features[sample], labels[sample], units[sample]
    names = names and {label: names[label] for label in np.unique(labels).tolist()}

    def price(kept: Sequence[Backbone]) -> float:
        blocks = blocks_of(kept)
        trial = clone(head).set_params(blocks=blocks, calibrate=True)
        has_text = any(block.matches_text for block in blocks)
        trial.fit(columns_of(features, backbones, kept), labels, units, names if has_text else None)
        truth = F.one_hot(torch.from_numpy(np.searchsorted(trial.classes_, labels))).numpy()
        error = np.nanmean(np.square(trial.held_out_ - truth).sum(1))
        return float(error + _WORTH_OF_HALVING * np.log2(sum(COSTS.get(backbone.name, 0) for backbone in kept)))

    choices = [tuple(backbones)]
    for transformer in transformers:
        for droppable in (TRANSFORMER_COSTS, COSTS):
            choices.append(tuple(other for other in backbones if other == transformer or other.name not in droppable))
    return min(dict.fromkeys(choices), key=price)


def columns_of(features: np.ndarray, backbones: Sequence[Backbone], kept: Sequence[Backbone]) -> np.ndarray:
    """The features [..., d] of the `kept` ones among the backbones."""
    if len(kept) == len(backbones):
        return features
    parts = dict(zip(backbones, adjacent_slices([backbone.width for backbone in backbones])))
    return np.concatenate([features[..., parts[backbone]] for backbone in kept], -1)


def _sample(features: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A bounded number of rows, of evenly spaced classes if there are many. Content chooses them."""
    order = content_order(torch.from_numpy(features)).numpy()
    by_class: dict[int, list[int]] = {}
    for row in order.tolist():
        by_class.setdefault(int(classes[row]), []).append(row)
    per_class = max(LEAST_PER_CLASS, TUNING_ROWS // len(by_class))
    taken = _evenly(list(by_class.values()), TUNING_ROWS // per_class)
    return np.array([row for rows in taken for row in _evenly(rows, per_class)])


def _evenly(items: list[Any], most: int) -> list[Any]:
    count = min(most, len(items))
    return [items[number * len(items) // count] for number in range(count)]
