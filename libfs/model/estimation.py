"""`libfs.estimate`: how good a model is on images that have no labels, judged by its calibrated confidence."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from libfs._support.tables import Table
from libfs.data.inputs import read_source
from libfs.data.tally import Tally
from libfs.errors import LibfsError
from libfs.features.rows import Rows
from libfs.model import Record
from libfs.model.doubtful import UNKNOWN, reason_of
from libfs.model.metrics import Share

if TYPE_CHECKING:
    from libfs.model.classifier import FewShotClassifier

# Calibration is itself uncertain. After n labels it is as good as checking about 1 / (1 / most + cost / n) images.
_MOST_EVIDENCE, _COST_IN_LABELS = 100, 1.2
# Names alone are worth about this many labels.
_NAMES_IN_LABELS = 3
# For the counts: how far a class's log odds may be off, and how much of a class one label may leave unseen.
_CLASS_BIAS, _UNSEEN_SHARE = 2.0, 0.3
# With fewer labels per class than this, the estimate is rough.
_ENOUGH_LABELS = 3
_LISTED_CLASSES = 20


class Count(NamedTuple):
    """How many images are expected to be of a class, with a 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, repr=False)
class AccuracyEstimate:
    """What `libfs.estimate` returns.

    Attributes
    ----------
    accuracy, low, high : float
        The expected accuracy and its 95% interval, in percent.
    counts : dict
        For each class, the expected number of images (`value`) and its 95% interval (`low`, `high`).
    images : int
        How many images these figures are about.
    notes : list of str
        What the figures rest on.
    """

    accuracy: float
    low: float
    high: float
    counts: dict[Any, Count]
    images: int
    notes: list[str]

    def __repr__(self) -> str:
        largest = sorted(self.counts.items(), key=lambda item: -item[1].value)[:_LISTED_CLASSES]
        rows = [
            [name, f"{value:,.0f}", f"{math.floor(low):,} to {math.ceil(high):,}"]
            for name, (value, low, high) in largest
        ]
        lines = [Table(["class", "expected images", "95% interval"], rows).to_text()]
        if len(self.counts) > len(largest):
            lines.append(f"and {len(self.counts) - len(largest):,} smaller classes")
        lines.append(f"Expected accuracy on {self.images:,} images: {Share(self.accuracy, self.low, self.high)}")
        return "\n".join([*lines, *self.notes])


def estimate(model: "FewShotClassifier", sources: Any, *, tally: Tally | None = None) -> AccuracyEstimate:
    """Estimate a model's accuracy on unlabelled images, and how many of them each class has.

    The figures come from the model's calibrated confidence, and their intervals allow for errors in that calibration.
    Unlike cross-validation, they hold when the labelled images were picked for being hard. They assume that every
    image is of one of the model's classes. For a guarantee, label a random sample and use `libfs.evaluate`.

    Parameters
    ----------
    model : FewShotClassifier
        A fitted model of two or more classes, or of tags. With tags, an image is right if all of its tags are.
    sources
        The images, in any form that `libfs.read_source` takes. Those that the model was fitted on are left out, and
        any labels are ignored. Any number takes bounded memory.
    tally : Tally, optional
        Skips and counts unreadable images, which otherwise raise `UnreadableImageError`.

    Returns
    -------
    AccuracyEstimate
        Print it, or read `accuracy`, `low` and `high` in percent, and `counts`.

    Examples
    --------
    >>> model = libfs.FewShotClassifier().fit("labelled/")
    >>> found = libfs.estimate(model, "unsorted/")
    >>> found.low < found.accuracy <= found.high
    True
    >>> round(found.counts["red"].value)
    1
    """
    running = RunningEstimate(model)
    if running.obstacle:
        raise LibfsError(running.obstacle)
    for rows, probabilities in model._scored(read_source(sources, tally=tally)):
        running.add(rows, probabilities)
    if (found := running.result()) is None:
        raise LibfsError("there is no image here that the model was not fitted on, so there is nothing to estimate.")
    return found


def estimate_from(
    probabilities: np.ndarray, classes: Sequence[Any], labelled: ArrayLike, *, multi_label: bool = False
) -> AccuracyEstimate:
    """The estimate for the probabilities [n, classes] of at least one unlabelled image.

    `labelled` is how many labelled images of each class the model learned from.
    """
    totals = _Totals(len(classes), multi_label)
    totals.add(probabilities)
    return totals.estimate(classes, np.asarray(labelled))


def exact_interval(right: int, total: int) -> Share:
    """The accuracy on `total` randomly drawn images, in percent, with Clopper and Pearson's 95% interval.

    It holds whatever the model, provided that the model did not learn from those images.
    """
    interval = stats.binomtest(right, total).proportion_ci(method="exact")
    return Share(100 * right / total, 100 * float(interval.low), 100 * float(interval.high))


class RunningEstimate:
    """An estimate that is built up batch by batch, as a model answers."""

    def __init__(self, model: "FewShotClassifier") -> None:
        self._model = model
        self._totals = _Totals(len(model.classes_), model.multi_label)
        self._held: deque[tuple[Rows, np.ndarray]] = deque()

    @property
    def obstacle(self) -> str:
        """Why this model's confidence says nothing of its accuracy, if that is so."""
        if len(self._model.classes_) == 1 and not self._model.multi_label:
            return (
                "a model of one class has seen nothing else, so it cannot tell how often other images pass for it. "
                "Label some of both kinds, and use `libfs evaluate`."
            )
        if not getattr(self._model.head_, "calibrate", False):
            return "this model's confidence is not calibrated, so its accuracy cannot be estimated without labels."
        return ""

    def add(self, rows: Rows, probabilities: np.ndarray, is_known: ArrayLike = True) -> None:
        is_new = [key not in self._model.examples_.key_set for key in rows.keys]
        self._totals.add(probabilities[np.logical_and(is_new, is_known)])

    def hold(self, rows: Rows, probabilities: np.ndarray) -> None:
        """The `on_batch` of `FewShotClassifier.classify`, whose records must then pass through `watch`."""
        self._held.append((rows, probabilities))

    def watch(self, records: Iterable[Record]) -> Iterator[Record]:
        """Pass the records on, and add each held batch without the images that turn out to be unknown."""
        is_known: list[bool] = []
        for record in records:
            is_known.append(reason_of(record) != UNKNOWN)
            if len(is_known) == len(self._held[0][1]):
                self.add(*self._held.popleft(), is_known)
                is_known = []
            yield record

    def result(self) -> AccuracyEstimate | None:
        """None if there is an obstacle, or no image that is new to the model."""
        if self.obstacle or not self._totals.images:
            return None
        classes = self._model.classes_.tolist()
        examples = self._model.examples_
        if self._model.multi_label:
            return self._totals.estimate(classes, examples.tags.sum(0))
        return self._totals.estimate(classes, np.bincount(examples.labels, minlength=len(classes)))


class _Totals:
    """Sums over images, from which every figure follows."""

    def __init__(self, classes: int, multi_label: bool) -> None:
        self.multi_label = multi_label
        self.images = 0
        self.right = 0.0
        self.counts = np.zeros(classes)
        # The variance of each count, and also how fast it moves with a bias in that class's log odds.
        self.doubts = np.zeros(classes)

    def add(self, probabilities: np.ndarray) -> None:
        self.images += len(probabilities)
        if self.multi_label:
            self.right += float(np.maximum(probabilities, 1 - probabilities).prod(1).sum())
        else:
            self.right += float(probabilities.max(1).sum())
        self.counts += probabilities.sum(0)
        self.doubts += (probabilities * (1 - probabilities)).sum(0)

    def estimate(self, classes: Sequence[Any], labelled: np.ndarray) -> AccuracyEstimate:
        counts = dict(zip(classes, self._counts(labelled)))
        return AccuracyEstimate(
            *self._accuracy(int(labelled.sum())), counts, self.images, _notes(labelled, self.multi_label)
        )

    def _accuracy(self, labels: int) -> Share:
        """Jeffreys' interval, as if the share had been found by checking `evidence` images, widened to whole images."""
        share = min(1.0, self.right / self.images)
        evidence = 1 / (1 / self.images + 1 / _MOST_EVIDENCE + _COST_IN_LABELS / max(labels, _NAMES_IN_LABELS))
        low, high = stats.beta.ppf([0.025, 0.975], share * evidence + 0.5, (1 - share) * evidence + 0.5).tolist()
        fewest, most = math.floor(min(low, share) * self.images), math.ceil(max(high, share) * self.images)
        return Share(100 * share, 100 * fewest / self.images, 100 * most / self.images)

    def _counts(self, labelled: np.ndarray) -> list[Count]:
        """The margin joins chance, a bias for or against the class, and a kind of it that no label shows."""
        unseen = _UNSEEN_SHARE * self.images / len(labelled) / np.sqrt(labelled + 1)
        margins = np.hypot(1.96 * np.sqrt(self.doubts), _CLASS_BIAS * self.doubts + unseen)
        lows, highs = np.clip([self.counts - margins, self.counts + margins], 0, self.images).tolist()
        return list(map(Count, self.counts.tolist(), lows, highs))


def _notes(labelled: np.ndarray, multi_label: bool) -> list[str]:
    notes = ["This assumes that every image is of one of the model's classes."]
    if multi_label:
        notes = ["This counts an image as right only if all of its tags are."]
    if not labelled.any():
        notes.append("It rests on the class names alone, and may be far off. Label a few images of each class.")
    elif np.median(labelled) < _ENOUGH_LABELS:
        notes.append(f"It is rough until the classes have {_ENOUGH_LABELS} labels each.")
    return notes
