"""How good a set of answers is: accuracy with intervals, per-class figures, confusions and reliability."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from libfs._support.tables import Table

_BINS = 10
_CONFIDENCE_STEPS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_MOST_CLASSES_IN_A_TEXT_MATRIX = 12


class Share(NamedTuple):
    """A percentage with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1f}% (95% interval {self.low:.1f} to {self.high:.1f})"


class ClassScore(NamedTuple):
    """In percent. None where no image was given the class, or none has it."""

    name: str
    images: int
    precision: float | None
    recall: float | None


class Kept(NamedTuple):
    """The percentage of images whose confidence is `min_confidence` or more, and the accuracy on those."""

    min_confidence: float
    share: float
    accuracy: Share


class UnknownScore(NamedTuple):
    """The shares of unknown images that were rejected (`caught`) and of known ones (`lost`), or None for no images."""

    unknown_images: int
    known_images: int
    caught: Share | None
    lost: Share | None

    @classmethod
    def of(cls, is_unknown: np.ndarray, rejected: np.ndarray, units: np.ndarray) -> "UnknownScore":
        caught, lost = (
            share_of(rejected[rows], units[rows]) if rows.any() else None for rows in (is_unknown, ~is_unknown)
        )
        return cls(int(is_unknown.sum()), int((~is_unknown).sum()), caught, lost)

    def to_dict(self) -> dict[str, Any]:
        return {name: value._asdict() if isinstance(value, Share) else value for name, value in self._asdict().items()}

    def __str__(self) -> str:
        caught = f"{self.caught} of {self.unknown_images:,}" if self.caught else "there are none to catch"
        lost = f"{self.lost} of {self.known_images:,}" if self.lost else "there are none to lose"
        return f"Unknown images caught: {caught}\nKnown images lost: {lost}"


@dataclass(frozen=True, eq=False)
class Evaluation:
    """`truth` and `predicted` are positions in `classes`. Rows of one `unit` are not independent of each other.

    Where `unknown` was scored, all other figures are of the known images and their best guesses.
    """

    classes: list[str]
    truth: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    units: np.ndarray
    notes: list[str] = field(default_factory=list)
    unknown: UnknownScore | None = None

    @property
    def accuracy(self) -> Share:
        return share_of(self.truth == self.predicted, self.units)

    @property
    def balanced_accuracy(self) -> Share:
        """The mean recall of the classes that have images."""
        return share_of(self.truth == self.predicted, self.units, 1 / np.bincount(self.truth)[self.truth])

    @cached_property
    def confusion(self) -> np.ndarray:
        """Counts, with a row per true class and a column per predicted class."""
        count = len(self.classes)
        return np.bincount(self.truth * count + self.predicted, minlength=count**2).reshape(count, count)

    @property
    def per_class(self) -> list[ClassScore]:
        confusion = self.confusion
        counts = zip(confusion.diagonal().tolist(), confusion.sum(0).tolist(), confusion.sum(1).tolist())
        scores = []
        for name, (right, given, images) in zip(self.classes, counts):
            precision = 100 * right / given if given else None
            recall = 100 * right / images if images else None
            scores.append(ClassScore(name, images, precision, recall))
        return scores

    @property
    def reliability(self) -> list[tuple[int, float, float]]:
        """For each tenth of confidence that has answers: their count, mean confidence and accuracy, from 0 to 1."""
        bins = np.minimum((self.confidence * _BINS).astype(int), _BINS - 1)
        right = self.truth == self.predicted
        masks = [bins == number for number in np.unique(bins)]
        return [(int(mask.sum()), float(self.confidence[mask].mean()), float(right[mask].mean())) for mask in masks]

    @property
    def kept(self) -> list[Kept]:
        """What each setting of `min_confidence` would keep, as far as it keeps any image."""
        right = self.truth == self.predicted
        steps = []
        for least in _CONFIDENCE_STEPS:
            if (sure := self.confidence >= least).any():
                steps.append(Kept(least, 100 * float(sure.mean()), share_of(right[sure], self.units[sure])))
        return steps

    @property
    def calibration_error(self) -> float:
        return sum(count * abs(confidence - right) for count, confidence, right in self.reliability) / len(self.truth)

    def confusions(self, most: int) -> list[tuple[str, str, int]]:
        """The commonest mistakes: true class, predicted class and count."""
        wrong = self.confusion * (1 - np.eye(len(self.classes), dtype=int))
        cells = zip(*np.unravel_index(np.argsort(-wrong, axis=None, kind="stable")[:most], wrong.shape))
        return [
            (self.classes[row], self.classes[column], int(wrong[row, column]))
            for row, column in cells
            if wrong[row, column]
        ]

    def to_json(self) -> str:
        content: dict[str, Any] = {
            "images": len(self.truth),
            "accuracy": self.accuracy._asdict(),
            "balanced_accuracy": self.balanced_accuracy._asdict(),
            "calibration_error": self.calibration_error,
            "classes": [score._asdict() for score in self.per_class],
            "confusion": self.confusion.tolist(),
            "reliability": [dict(zip(("images", "confidence", "accuracy"), tenth)) for tenth in self.reliability],
            "kept": [step._asdict() | {"accuracy": step.accuracy._asdict()} for step in self.kept],
            "unknown": self.unknown and self.unknown.to_dict(),
            "notes": self.notes,
        }
        return json.dumps(content) + "\n"

    def confusion_table(self) -> Table:
        return Table(
            ["true \\ predicted", *self.classes],
            [[name, *row] for name, row in zip(self.classes, self.confusion.tolist())],
        )

    def __repr__(self) -> str:
        rows = [[name, images, *map(percent, figures)] for name, images, *figures in self.per_class]
        small = len(self.classes) <= _MOST_CLASSES_IN_A_TEXT_MATRIX
        mistakes = self.confusion_table() if small else Table(["true", "mistaken for", "images"], self.confusions(10))
        headline = (
            f"Images: {len(self.truth):,}\nAccuracy: {self.accuracy}\nBalanced accuracy: {self.balanced_accuracy}\n"
            f"Expected calibration error: {self.calibration_error:.3f}"
        )
        kept = [[f"{step.min_confidence:.2f}", percent(step.share), step.accuracy] for step in self.kept]
        parts = [
            Table(["class", "images", "precision", "recall"], rows).to_text(),
            mistakes.to_text(),
            Table(["min confidence", "images kept", "accuracy on those"], kept).to_text(),
            headline,
        ]
        if self.unknown:
            parts.append(str(self.unknown))
        return "\n\n".join([*parts, *self.notes])


def share_of(hits: np.ndarray, units: np.ndarray, weights: np.ndarray | None = None) -> Share:
    """The share of rows that are hits. Wilson's interval, at a sample size that shrinks as a unit's rows agree."""
    weights = np.full(len(hits), 1 / len(hits)) if weights is None else weights / weights.sum()
    mean = min(1.0, float(weights @ hits))
    _, units = np.unique(units, return_inverse=True)
    size = 1 / (weights**2).sum()
    count = units.max() + 1
    if count < len(units):
        variance = (np.bincount(units, weights * (hits - mean)) ** 2).sum() * count / max(1, count - 1)
        if count > 1 and variance > 1e-20:
            size = min(size, mean * (1 - mean) / variance * (1.96 / stats.t.isf(0.025, count - 1)) ** 2)
        else:  # nothing shows how alike a unit's images are, so each counts as one
            size = 1 / (np.bincount(units, weights) ** 2).sum()
    pull = 1.96**2 / size
    centre = (mean + pull / 2) / (1 + pull)
    half = np.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    return Share(100 * mean, max(0.0, float(100 * (centre - half))), min(100.0, float(100 * (centre + half))))


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}%"
