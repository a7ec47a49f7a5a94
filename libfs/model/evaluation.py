"""`libfs.evaluate`: a model against labelled images."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor
from torch.nn import functional as F

from libfs.data.images import image_part_of
from libfs.data.inputs import read_source
from libfs.data.labels import with_groups
from libfs.data.table import NO_LABEL, ImageTable
from libfs.data.tally import Tally
from libfs.errors import LibfsError
from libfs.features.planning import with_latest_labels, with_model_ranges
from libfs.features.rows import Rows, load_rows
from libfs.heads.calibration import assign_folds, cross_validate, inseparable_units
from libfs.heads.estimator import check_class_count
from libfs.model.classifier import FewShotClassifier
from libfs.model.fitting import fit_head
from libfs.model.metrics import Evaluation, UnknownScore

# The label of an image that a person has marked as none of the classes. No text from a file is this.
_NONE_OF_THESE = "\0none"


class _Answered(NamedTuple):
    """A model's answers for the readable images of a table."""

    table: ImageTable
    best: np.ndarray  # the position of the likeliest class
    confidence: np.ndarray
    labels: list[Any]  # as `classify` gives them
    units: np.ndarray
    notes: list[str]


def evaluate(
    model: FewShotClassifier,
    source: Any,
    labels: Any = None,
    *,
    cv: int | None = None,
    unknown: bool | float = False,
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
    unknown : bool or float, default False
        Scores this setting of `FewShotClassifier.classify` too. The unknown images are those with a label that the
        model lacks, or with the status `none`. All other figures are then of the known images alone.
    group_by : str, optional
        A column, such as a camera, whose groups stay whole in folds and in intervals.
    tally : Tally, optional
        Skips and counts unreadable images.

    Returns
    -------
    Evaluation
        Print it, or read its `accuracy`, `balanced_accuracy`, `per_class` and `confusion`. `kept` has the
        accuracy at each `min_confidence`, and `unknown` the shares `caught` and `lost`.

    Examples
    --------
    >>> model = libfs.FewShotClassifier().fit("labelled/")
    >>> print(libfs.evaluate(model, "unsorted/", ["blue", "green", "red"]).accuracy)
    100.0% (95% interval 43.8 to 100.0)
    """
    if cv is not None and unknown is not False:
        raise LibfsError("cross-validation learns every label, so no image is unknown. Score --unknown without --cv.")
    table = read_source(source, labels, tally=tally)
    if unknown is not False:
        table = _with_none_as_label(table)
    table = with_groups(table, group_by).labelled()
    table, _ = with_latest_labels(replace(table, labels=list(map(str, table.labels))), model.settings)
    if not len(table):
        raise LibfsError(f"{table.name} has no image to evaluate on.")
    return _test(model, table, unknown) if cv is None else _cross_validate(model, table, cv)


def _with_none_as_label(table: ImageTable) -> ImageTable:
    rows = zip(table.labels, table.column("status") or [""] * len(table))
    labels = [_NONE_OF_THESE if (label, status) == (NO_LABEL, "none") else label for label, status in rows]
    return replace(table, labels=labels)


def _answer(model: FewShotClassifier, table: ImageTable, unknown: bool | float = False) -> _Answered:
    positions: list[int] = []
    keys: list[bytes] = []
    best, confidence = [], []

    def collect(rows: Rows, probabilities: np.ndarray) -> None:
        positions.extend(rows.positions.tolist())
        keys.extend(rows.keys)
        best.append(probabilities.argmax(1))
        confidence.append(probabilities.max(1))

    labels = [record["label"] for record in model.classify(table, unknown=unknown, top_k=1, on_batch=collect)]
    notes = []
    trained_on = set(map(image_part_of, model.examples_.key_set))  # another box of such an image flatters too
    if trained := sum(image_part_of(key) in trained_on for key in keys):
        notes.append(
            f"{trained:,} of these {len(keys):,} images were also training images, which flatters the scores. "
            f"Use --cv, or other images."
        )
    units = inseparable_units(keys, Rows(table, np.array(positions), keys, np.empty(0)).groups)
    return _Answered(table.take(positions), np.concatenate(best), np.concatenate(confidence), labels, units, notes)


def _test(model: FewShotClassifier, table: ImageTable, unknown: bool | float) -> Evaluation:
    known = [str(name) for name in model.classes_]
    _check_overlap(known, table)
    answered = _answer(model, table, unknown)
    _check_overlap(known, answered.table)
    strangers = sorted(set(answered.table.labels) - set(known))
    numbers = {name: number for number, name in enumerate(known + strangers)}
    truth = np.array([numbers[label] for label in answered.table.labels])
    columns = (truth, answered.best, answered.confidence, answered.units)
    notes, named = answered.notes, ", ".join(name for name in strangers if name != _NONE_OF_THESE)
    if unknown is False:
        if strangers:
            notes = [f"The model does not know these labels, so their images count as wrong: {named}.", *notes]
        return Evaluation(known + strangers, *columns, notes)
    if named:
        notes = [f"The model does not know these labels, so their images count as unknown: {named}.", *notes]
    is_unknown = truth >= len(known)
    score = UnknownScore.of(is_unknown, np.array([label is None for label in answered.labels]), answered.units)
    truth, predicted, confidence, units = (column[~is_unknown] for column in columns)
    return Evaluation(known, truth, predicted, confidence, units, notes, score)


def _check_overlap(known: list[str], table: ImageTable) -> None:
    if not set(known) & set(table.labels):
        example = table.labels[0].replace(_NONE_OF_THESE, "none")
        raise LibfsError(
            f"the model knows none of the labels in {table.name}: it has classes like '{known[0]}', "
            f"and they are like '{example}'."
        )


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
