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
from libfs.data.statuses import NONE_OF_THESE, chosen_by_libfs, with_none_as_label
from libfs.data.table import ImageTable
from libfs.data.tags import read_tags, tag_matrix
from libfs.data.tally import Tally
from libfs.errors import LibfsError
from libfs.features.planning import with_latest_labels, with_model_ranges
from libfs.features.rows import Rows, load_rows
from libfs.heads.auto.tags import TAG_THRESHOLD
from libfs.heads.calibration import assign_folds, cross_validate, inseparable_units
from libfs.heads.estimator import check_class_count
from libfs.model.batches import answered_batches
from libfs.model.classifier import FewShotClassifier
from libfs.model.fitting import fit_head
from libfs.model.metrics import Evaluation, UnknownScore
from libfs.model.presence_metrics import OneClassEvaluation, TagEvaluation

_CROSS_VALIDATED = "Cross-validated on {} folds, without class names or extra views."


class _Answered(NamedTuple):
    """A model's answers for the readable images of a table."""

    table: ImageTable
    best: np.ndarray  # the position of the likeliest class
    confidence: np.ndarray  # its probability or, with tags, that of each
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
) -> Evaluation | TagEvaluation | OneClassEvaluation:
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
        accuracy at each `min_confidence`, and `unknown` the shares `caught` and `lost`. For a model with tags, read
        `per_tag` and `mean_average_precision`. For one of a single class, read `auroc` and `unknown`.

    Examples
    --------
    >>> model = libfs.FewShotClassifier().fit("labelled/")
    >>> print(libfs.evaluate(model, "unsorted/", ["blue", "green", "red"]).accuracy)
    100.0% (95% interval 43.8 to 100.0)
    """
    _check_options(model, cv, unknown)
    if model.multi_label:
        table = read_tags(source, labels, tally=tally)
    else:
        table = with_none_as_label(read_source(source, labels, tally=tally))
    table = with_groups(table, group_by).labelled()
    if not model.multi_label:
        table = _with_labels_as_text(table, model.classes_.tolist())
    table, _ = with_latest_labels(table, model.settings)
    if unknown is False and not _has_one_class(model):
        table = table.take(row for row, label in enumerate(table.labels) if label != NONE_OF_THESE)
    if not len(table):
        raise LibfsError(f"{table.name} has no image to evaluate on.")
    found: Evaluation | TagEvaluation | OneClassEvaluation
    if model.multi_label:
        found = _test_tags(model, table) if cv is None else _cross_validate_tags(model, table, cv)
    elif _has_one_class(model):
        found = _test_one_class(model, table, unknown)
    else:
        found = _test(model, table, unknown) if cv is None else _cross_validate(model, table, cv)
    if chosen := int(chosen_by_libfs(table).sum()):
        found.notes.append(f"libfs chose {chosen:,} of these images to be unlike the rest, so they are no fair test.")
    return found


def _check_options(model: FewShotClassifier, cv: int | None, unknown: bool | float) -> None:
    if unknown is not False and model.multi_label:
        raise LibfsError("an image without tags is no unknown one, so --unknown cannot be scored for tags.")
    if cv is None:
        return
    if cv < 2:
        raise LibfsError(f"cross-validation needs at least 2 folds, not {cv}.")
    if _has_one_class(model):
        raise LibfsError("a model of one class has no head to refit. Evaluate it on new images, without --cv.")
    if not hasattr(model, "predict_proba"):
        raise LibfsError(f"{type(model.head_).__name__} gives no probabilities to cross-validate. Use another head.")
    if unknown is not False:
        raise LibfsError("cross-validation learns every label, so no image is unknown. Score --unknown without --cv.")


def _with_labels_as_text(table: ImageTable, classes: list[Any]) -> ImageTable:
    """A label that equals a class is spelled as that class is, since pandas may have made 1.0 of 1."""
    names = {label: str(label) for label in classes}
    return replace(table, labels=[names.get(label, str(label)) for label in table.labels])


def _answer(model: FewShotClassifier, table: ImageTable, unknown: bool | float = False) -> _Answered:
    positions: list[int] = []
    keys: list[bytes] = []
    labels, best, scores = [], [], []
    for rows, probabilities, records in answered_batches(model, table, unknown):
        positions += rows.positions.tolist()
        keys += rows.keys
        labels += [record["label"] for record in records]
        best.append(probabilities.argmax(1))
        scores.append(probabilities if model.multi_label else probabilities.max(1))
    notes = []
    trained_on = set(map(image_part_of, model.examples_.key_set))  # another box of such an image flatters too
    if trained := sum(image_part_of(key) in trained_on for key in keys):
        notes.append(
            f"{trained:,} of these {len(keys):,} images were also training images, which flatters the scores. "
            f"Use {'other images' if _has_one_class(model) else '--cv, or other images'}."
        )
    units = inseparable_units(keys, Rows(table, np.array(positions), keys, np.empty(0)).groups)
    return _Answered(table.take(positions), np.concatenate(best), np.concatenate(scores), labels, units, notes)


def _has_one_class(model: FewShotClassifier) -> bool:
    return len(model.classes_) == 1 and not model.multi_label


def _test_one_class(model: FewShotClassifier, table: ImageTable, unknown: bool | float) -> OneClassEvaluation:
    name = str(model.classes_[0])
    answered = _answer(model, table, unknown)
    truth = np.array([label == name for label in answered.table.labels])
    accepted = np.array([label is not None for label in answered.labels])
    notes = [] if truth.any() else [f"No image here is labelled {name}, so all count as unknown."]
    return OneClassEvaluation(name, truth, answered.confidence, accepted, answered.units, notes + answered.notes)


def _test_tags(model: FewShotClassifier, table: ImageTable) -> TagEvaluation:
    tags = [str(tag) for tag in model.classes_]
    present = {str(tag) for label in table.labels for tag in label}
    if present:
        _check_overlap(tags, sorted(present), table.name)
    answered = _answer(model, table)
    truth = _has_tags(answered.table.labels, tags)
    decisions = _has_tags(answered.labels, tags)
    notes = answered.notes
    if strangers := ", ".join(sorted(present - set(tags))):
        notes = [f"The model does not know these tags, so they are not scored: {strangers}.", *notes]
    return TagEvaluation(tags, truth, answered.confidence, decisions, answered.units, notes)


def _has_tags(labels: list[Any], tags: list[str]) -> np.ndarray:
    """[images, tags]."""
    sets = [set(map(str, label)) for label in labels]
    return np.array([[tag in present for tag in tags] for present in sets], bool)


def _cross_validate_tags(model: FewShotClassifier, table: ImageTable, most: int) -> TagEvaluation:
    rows = load_rows(with_model_ranges(table, model.settings, model.ranges_), model.backbones_, model.settings)
    tags, truth = tag_matrix(rows.table, rows.positions.tolist())
    units = inseparable_units(rows.keys, rows.groups)
    folds = assign_folds(np.zeros(len(units), int), units, most)
    if not tags or folds.max() < 1:
        raise LibfsError(f"cross-validation needs a tag and two images or groups, which {table.name} lacks.")
    probabilities = np.empty(truth.shape)
    for held in (folds == fold for fold in np.unique(folds)):
        head = fit_head(clone(model.head_), rows.features[~held], truth[~held], units[~held])
        probabilities[held] = head.predict_proba(rows.features[held])
    notes = [_CROSS_VALIDATED.format(folds.max() + 1)]
    return TagEvaluation(list(map(str, tags)), truth, probabilities, probabilities >= TAG_THRESHOLD, units, notes)


def _test(model: FewShotClassifier, table: ImageTable, unknown: bool | float) -> Evaluation:
    known = [str(name) for name in model.classes_]
    _check_overlap(known, table.labels, table.name)
    answered = _answer(model, table, unknown)
    _check_overlap(known, answered.table.labels, table.name)
    strangers = sorted(set(answered.table.labels) - set(known))
    numbers = {name: number for number, name in enumerate(known + strangers)}
    truth = np.array([numbers[label] for label in answered.table.labels])
    columns = (truth, answered.best, answered.confidence, answered.units)
    notes = answered.notes
    named = ", ".join(name for name in strangers if name != NONE_OF_THESE)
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


def _check_overlap(known: list[str], labels: list[str], source_name: str) -> None:
    if not set(known) & set(labels):
        example = labels[0].replace(NONE_OF_THESE, "none")
        raise LibfsError(
            f"the model knows none of the labels in {source_name}: it has classes like '{known[0]}', "
            f"and they are like '{example}'."
        )


def _cross_validate(model: FewShotClassifier, table: ImageTable, most: int) -> Evaluation:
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
    notes = [_CROSS_VALIDATED.format(folds.max() + 1)]
    if left := sorted(set(classes[truth[~tested]])):
        notes.append(f"Not tested, for want of more images or groups: {', '.join(left)}.")
    if copies := len(rows.keys) - len(set(rows.keys)):
        notes.append(f"{copies:,} images are exact copies of others, and were kept in the same fold.")
    return Evaluation(classes.tolist(), truth[tested], predicted[tested], confidence[tested], units[tested], notes)
