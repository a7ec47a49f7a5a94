"""`libfs.evaluate`: a model against labelled images."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor
from torch.nn import functional as F

from libfs.data.images import image_part_of
from libfs.data.inputs import read_source
from libfs.data.labels import with_groups
from libfs.data.table import ImageTable
from libfs.data.tally import Tally
from libfs.errors import LibfsError
from libfs.features.planning import with_latest_labels, with_model_ranges
from libfs.features.rows import Rows, load_rows
from libfs.heads.calibration import assign_folds, cross_validate, inseparable_units
from libfs.heads.estimator import check_class_count
from libfs.model.classifier import FewShotClassifier, fit_head
from libfs.model.metrics import Evaluation


def evaluate(
    model: FewShotClassifier,
    source: Any,
    labels: Any = None,
    *,
    cv: int | None = None,
    group_by: str | None = None,
    tally: Tally | None = None,
) -> Evaluation:
    """Measure a model on labelled images.

    Parameters
    ----------
    model : FewShotClassifier
        A fitted model.
    source
        Images, in any form that `libfs.read_source` takes.
    labels : sequence, optional
        One label per image, unless the images bring their labels.
    cv : int, optional
        Refits the model's head on up to this many folds of the source, for when there are no test images.
    group_by : str, optional
        A column, such as a camera, whose groups stay whole in folds and in intervals.
    tally : Tally, optional
        Skips and counts unreadable images.

    Returns
    -------
    Evaluation
        Print it, or read its `accuracy`, `balanced_accuracy`, `per_class` and `confusion`.

    Examples
    --------
    >>> model = libfs.FewShotClassifier().fit("labelled/")
    >>> print(libfs.evaluate(model, "unsorted/", ["blue", "green", "red"]).accuracy)
    100.0% (95% interval 43.8 to 100.0)
    """
    table = with_groups(read_source(source, labels, tally=tally), group_by).labelled()
    table, _ = with_latest_labels(replace(table, labels=list(map(str, table.labels))), model.settings)
    if not len(table):
        raise LibfsError(f"{table.name} has no image to evaluate on.")
    return _test(model, table) if cv is None else _cross_validate(model, table, cv)


def _test(model: FewShotClassifier, table: ImageTable) -> Evaluation:
    known = [str(name) for name in model.classes_]
    if not set(known) & set(table.labels):
        raise LibfsError(
            f"the model knows none of the labels in {table.name}: it has classes like '{known[0]}', "
            f"and they are like '{table.labels[0]}'."
        )
    positions: list[int] = []
    keys: list[bytes] = []
    predicted, confidence = [], []
    for rows, probabilities in model._scored(table):
        positions += rows.positions.tolist()
        keys += rows.keys
        predicted.append(probabilities.argmax(1))
        confidence.append(probabilities.max(1))
    tested = table.take(positions)
    strangers = sorted(set(tested.labels) - set(known))
    notes = []
    if strangers:
        notes.append(f"The model does not know these labels, so their images count as wrong: {', '.join(strangers)}.")
    trained_on = set(map(image_part_of, model.examples_.key_set))  # another box of such an image flatters too
    if trained := sum(image_part_of(key) in trained_on for key in keys):
        notes.append(
            f"{trained:,} of these {len(keys):,} images were also training images, which flatters the scores. "
            f"Use --cv, or other images."
        )
    numbers = {name: number for number, name in enumerate(known + strangers)}
    truth = np.array([numbers[label] for label in tested.labels])
    units = inseparable_units(keys, Rows(table, np.array(positions), keys, np.empty(0)).groups)
    return Evaluation(known + strangers, truth, np.concatenate(predicted), np.concatenate(confidence), units, notes)


def _cross_validate(model: FewShotClassifier, table: ImageTable, most: int) -> Evaluation:
    if most < 2:
        raise LibfsError(f"cross-validation needs at least 2 folds, not {most}.")
    check_class_count(set(table.labels))
    rows = load_rows(with_model_ranges(table, model.settings, model.ranges_), model.backbones_, model.settings)
    classes, truth = np.unique(rows.labels, return_inverse=True)
    units = inseparable_units(rows.keys, rows.groups)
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
            f"no image of {table.name} could be held out. Cross-validation needs classes of two or more "
            f"{'groups' if table.groups else 'images'}."
        )
    notes = [f"Cross-validated on {folds.max() + 1} folds."]
    if left := sorted(set(classes[truth[~tested]])):
        notes.append(f"Not tested, for want of more images or groups: {', '.join(left)}.")
    if copies := len(rows.keys) - len(set(rows.keys)):
        notes.append(f"{copies:,} images are exact copies of others, and were kept in the same fold.")
    return Evaluation(classes.tolist(), truth[tested], predicted[tested], confidence[tested], units[tested], notes)
