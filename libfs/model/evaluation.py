"""`libfs.evaluate`: a model against labelled images."""

import os
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor
from torch.nn import functional as F

from libfs.cache.shards import key_array
from libfs.data.inputs import Source, read_source
from libfs.data.labels import Groups, groups_of, read_groups
from libfs.data.tally import Tally
from libfs.errors import LibfsError
from libfs.features.rows import load_labelled, stream_rows, with_labels
from libfs.heads.calibration import assign_folds, cross_validate, inseparable_units
from libfs.heads.estimator import check_class_count
from libfs.model.classifier import FewShotClassifier, fit_head
from libfs.model.metrics import Evaluation
from libfs.model.predictions import probabilities_for


def evaluate(
    model: FewShotClassifier,
    source: str | os.PathLike[str] | Source,
    *,
    cv: int | None = None,
    group_by: str | None = None,
    tally: Tally | None = None,
) -> Evaluation:
    """Score the model on a labelled source or, with `cv` folds, refit its head on that source's own images.

    `group_by` names a CSV column, such as a camera, whose groups stay whole in folds and in intervals.
    """
    opened = read_source(source)
    groups = read_groups([opened], group_by)
    return _test(model, opened, groups, tally) if cv is None else _cross_validate(model, opened, cv, groups, tally)


def _test(model: FewShotClassifier, source: Source, groups: Groups | None, tally: Tally | None) -> Evaluation:
    labelled = with_labels(source)
    known = [str(name) for name in model.classes_]
    if not set(known) & set(labelled.labels):
        raise LibfsError(
            f"the model knows none of the labels in {source.name}: it has classes like '{known[0]}', "
            f"and they are like '{labelled.labels[0]}'."
        )
    seen: list[tuple[Any, ...]] = []
    batches = stream_rows([labelled], model.backbones_, model.settings, tally)
    for rows, scores in probabilities_for(model.head_, batches):
        seen += zip(rows.paths, rows.labels, rows.keys, scores.argmax(1).tolist(), scores.max(1).tolist())
    paths, labels, keys, predicted, confidence = zip(*seen)
    strangers = sorted(set(labels) - set(known))
    notes = []
    if strangers:
        notes.append(f"The model does not know these labels, so their images count as wrong: {', '.join(strangers)}.")
    if trained := sum(key in model.examples_.key_set for key in keys):
        notes.append(
            f"{trained:,} of these {len(keys):,} images were also training images, which flatters the scores. "
            f"Use --cv, or other images."
        )
    positions = {name: position for position, name in enumerate(known + strangers)}
    truth = np.array([positions[label] for label in labels])
    units = inseparable_units(key_array(keys), groups_of(paths, groups))
    return Evaluation(known + strangers, truth, np.array(predicted), np.array(confidence), units, notes)


def _cross_validate(
    model: FewShotClassifier, source: Source, most: int, groups: Groups | None, tally: Tally | None
) -> Evaluation:
    if most < 2:
        raise LibfsError(f"cross-validation needs at least 2 folds, not {most}.")
    check_class_count(set(source.labelled().labels))
    rows = load_labelled([source], model.backbones_, model.settings, tally)
    classes, truth = np.unique(rows.labels, return_inverse=True)
    units = inseparable_units(key_array(rows.keys), groups_of(rows.paths, groups))
    folds = assign_folds(truth, units, most)

    def refit(held: Tensor, _present: Tensor) -> Tensor:
        rest = ~held.numpy()
        head = fit_head(clone(model.head_), rows.features[rest], truth[rest], units[rest])
        return torch.from_numpy(head.predict_proba(rows.features[~rest]))

    scores = cross_validate(F.one_hot(torch.from_numpy(truth)), folds, refit, strict=True).numpy()
    predicted, confidence = scores.argmax(1), scores.max(1)
    tested = ~np.isnan(confidence)
    if not tested.any():
        raise LibfsError(
            f"no image of {source.name} could be held out. Cross-validation needs classes of two or more "
            f"{'groups' if groups else 'images'}."
        )
    notes = [f"Cross-validated on {folds.max() + 1} folds."]
    if left := sorted(set(classes[truth[~tested]])):
        notes.append(f"Not tested, for want of more images or groups: {', '.join(left)}.")
    if copies := len(rows.keys) - len(set(rows.keys)):
        notes.append(f"{copies:,} images are exact copies of others, and were kept in the same fold.")
    return Evaluation(classes.tolist(), truth[tested], predicted[tested], confidence[tested], units[tested], notes)
