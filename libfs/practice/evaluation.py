"""`libfs.evaluate`: a model against labelled images."""

import os
from typing import Any

import numpy as np
from sklearn.base import clone

from libfs.cache.shards import key_array
from libfs.classifier import FewShotClassifier, fit_head
from libfs.errors import LibfsError
from libfs.features import Tally, load_labelled, stream_rows, with_labels
from libfs.heads.calibration import assign_folds, inseparable_units
from libfs.heads.estimator import check_class_count
from libfs.practice.answers import probabilities_for
from libfs.practice.labels import Groups, groups_of, read_groups
from libfs.practice.scores import Evaluation
from libfs.sources import Source, read_source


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
    for rows, scores in probabilities_for(
        model.head_, stream_rows([labelled], model.backbones_, model.settings, tally)
    ):
        seen += zip(rows.paths, rows.labels, rows.keys, scores.argmax(1).tolist(), scores.max(1).tolist())
    paths, labels, keys, predicted, confidence = zip(*seen)
    strangers = sorted(set(labels) - set(known))
    notes = (
        [f"The model does not know these labels, so their images count as wrong: {', '.join(strangers)}."]
        if strangers
        else []
    )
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
    predicted, confidence = np.full(len(truth), -1), np.zeros(len(truth))
    for fold in range(folds.max() + 1):
        rest = folds != fold
        held = ~rest & np.isin(truth, truth[rest])
        if held.any() and len(set(truth[rest])) > 1:
            head = fit_head(clone(model.head_), rows.features[rest], truth[rest], units[rest])
            scores = head.predict_proba(rows.features[held])
            predicted[held], confidence[held] = head.classes_[scores.argmax(1)], scores.max(1)
    tested = predicted >= 0
    if not tested.any():
        raise LibfsError(
            f"cross-validation needs classes of two or more {'groups' if groups else 'images'}, "
            f"and {source.name} has none."
        )
    notes = [f"Cross-validated on {folds.max() + 1} folds."]
    if left := sorted(set(classes[truth[~tested]])):
        notes.append(f"Not tested, for want of a second image or group: {', '.join(left)}.")
    if copies := len(rows.keys) - len(set(rows.keys)):
        notes.append(f"{copies:,} images are exact copies of others, and were kept in the same fold.")
    return Evaluation(classes.tolist(), truth[tested], predicted[tested], confidence[tested], units[tested], notes)


def plot_evaluation(evaluation: Evaluation, path: str | os.PathLike[str]) -> None:
    """The confusion matrix beside the reliability plot."""
    from libfs.figures import drawing

    count = len(evaluation.classes)
    side = min(16, 4.5 + 0.14 * count)
    with drawing(path, side + 4.5, side) as figure:
        matrix, reliability = figure.subplots(1, 2, width_ratios=[side - 1, 4])
        shares = evaluation.confusion / np.maximum(1, evaluation.confusion.sum(1, keepdims=True))
        matrix.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        matrix.set(title="Confusion matrix", xlabel="predicted", ylabel="true")
        if count <= 100:
            size = 9 if count <= 20 else 6
            matrix.set_xticks(range(count), evaluation.classes, rotation=90 if count > 6 else 30, fontsize=size)
            matrix.set_yticks(range(count), evaluation.classes, fontsize=size)
            for row, column in zip(*evaluation.confusion.nonzero()):
                colour = "white" if shares[row, column] > 0.5 else "black"
                matrix.text(
                    column,
                    row,
                    evaluation.confusion[row, column],
                    ha="center",
                    va="center",
                    color=colour,
                    fontsize=size - 1,
                )
        images, confidence, right = zip(*evaluation.reliability)
        reliability.plot([0, 1], [0, 1], color="0.7", linestyle="--")
        reliability.plot(confidence, right, marker="o", clip_on=False)
        for own, x, y in zip(images, confidence, right):
            reliability.annotate(f"{own:,}", (x, y), xytext=(4, -11), textcoords="offset points", fontsize=7)
        title = f"Reliability, with images per bin (error {evaluation.calibration_error:.3f})"
        reliability.set(
            title=title, xlabel="confidence", ylabel="share right", xlim=(0, 1.02), ylim=(0, 1.02), aspect=1
        )
