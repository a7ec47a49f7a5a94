"""How good a set of answers is: accuracy with intervals, per-class figures, confusions and reliability."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from libfs._support.tables import Table

_BINS = 10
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


@dataclass(frozen=True, eq=False)
class Evaluation:
    """`truth` and `predicted` are positions in `classes`. Rows of one `unit` are not independent of each other."""

    classes: list[str]
    truth: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    units: np.ndarray
    notes: list[str] = field(default_factory=list)

    @property
    def accuracy(self) -> Share:
        return self._share(np.ones(len(self.truth)))

    @property
    def balanced_accuracy(self) -> Share:
        """The mean recall of the classes that have images."""
        return self._share(1 / np.bincount(self.truth)[self.truth])

    @cached_property
    def confusion(self) -> np.ndarray:
        """Counts, with a row per true class and a column per predicted class."""
        count = len(self.classes)
        return np.bincount(self.truth * count + self.predicted, minlength=count**2).reshape(count, count)

    @property
    def per_class(self) -> list[ClassScore]:
        columns = zip(
            self.classes,
            *(a.tolist() for a in (self.confusion.diagonal(), self.confusion.sum(0), self.confusion.sum(1))),
        )
        return [
            ClassScore(name, held, 100 * right / given if given else None, 100 * right / held if held else None)
            for name, right, given, held in columns
        ]

    @property
    def reliability(self) -> list[tuple[int, float, float]]:
        """For each tenth of confidence that has answers: their count, mean confidence and accuracy, from 0 to 1."""
        bins = np.minimum((self.confidence * _BINS).astype(int), _BINS - 1)
        right = self.truth == self.predicted
        masks = [bins == number for number in np.unique(bins)]
        return [(int(own.sum()), float(self.confidence[own].mean()), float(right[own].mean())) for own in masks]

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
            "reliability": [dict(zip(("images", "confidence", "accuracy"), own)) for own in self.reliability],
            "notes": self.notes,
        }
        return json.dumps(content) + "\n"

    def confusion_table(self) -> Table:
        return Table(
            ["true \\ predicted", *self.classes],
            [[name, *row] for name, row in zip(self.classes, self.confusion.tolist())],
        )

    def __repr__(self) -> str:
        rows = [[s.name, s.images, percent(s.precision), percent(s.recall)] for s in self.per_class]
        small = len(self.classes) <= _MOST_CLASSES_IN_A_TEXT_MATRIX
        mistakes = self.confusion_table() if small else Table(["true", "mistaken for", "images"], self.confusions(10))
        headline = (
            f"Images: {len(self.truth):,}\nAccuracy: {self.accuracy}\nBalanced accuracy: {self.balanced_accuracy}\n"
            f"Expected calibration error: {self.calibration_error:.3f}"
        )
        return "\n\n".join(
            [
                Table(["class", "images", "precision", "recall"], rows).to_text(),
                mistakes.to_text(),
                headline,
                *self.notes,
            ]
        )

    def _share(self, weights: np.ndarray) -> Share:
        """Wilson's interval at the effective sample size, which shrinks as a unit's answers agree."""
        weights, right = weights / weights.sum(), self.truth == self.predicted
        mean, (_, units) = min(1.0, float(weights @ right)), np.unique(self.units, return_inverse=True)
        size, count = 1 / (weights**2).sum(), units.max() + 1
        if count < len(units):
            variance = (np.bincount(units, weights * (right - mean)) ** 2).sum() * count / max(1, count - 1)
            if count > 1 and variance > 1e-20:
                size = min(size, mean * (1 - mean) / variance * (1.96 / stats.t.isf(0.025, count - 1)) ** 2)
            else:  # nothing shows how alike a unit's images are, so each counts as one
                size = 1 / (np.bincount(units, weights) ** 2).sum()
        pull = 1.96**2 / size
        centre, half = (mean + pull / 2) / (1 + pull), np.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
        return Share(100 * mean, max(0.0, float(100 * (centre - half))), min(100.0, float(100 * (centre + half))))


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}%"
