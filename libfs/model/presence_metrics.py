"""How good yes-or-no answers are: those of a model with tags, and those of a model of one class."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from libfs._support.tables import Table
from libfs.model.metrics import Share, UnknownScore, percent, share_of


class TagScore(NamedTuple):
    """In percent. `precision` is None where no image was given the tag, and the others where none has it."""

    name: str
    images: int
    precision: float | None
    recall: float | None
    average_precision: float | None


@dataclass(frozen=True, eq=False)
class TagEvaluation:
    """`truth`, `probabilities` and `decisions` are [images, tags]. Rows of one `unit` are not independent."""

    tags: list[str]
    truth: np.ndarray
    probabilities: np.ndarray
    decisions: np.ndarray
    units: np.ndarray
    notes: list[str] = field(default_factory=list)

    @cached_property
    def per_tag(self) -> list[TagScore]:
        scores = []
        for name, has, probability, given in zip(self.tags, self.truth.T, self.probabilities.T, self.decisions.T):
            precision = 100 * float(has[given].mean()) if given.any() else None
            recall = 100 * float(given[has].mean()) if has.any() else None
            average = 100 * float(average_precision_score(has, probability)) if has.any() else None
            scores.append(TagScore(name, int(has.sum()), precision, recall, average))
        return scores

    @property
    def mean_average_precision(self) -> float | None:
        """In percent, over the tags that some image has."""
        averages = [score.average_precision for score in self.per_tag if score.average_precision is not None]
        return float(np.mean(averages)) if averages else None

    @property
    def accuracy(self) -> Share:
        """The share of images whose tags are all right."""
        return share_of((self.truth == self.decisions).all(1), self.units)

    def to_json(self) -> str:
        content = {
            "libfs_evaluation": "tags",
            "images": len(self.truth),
            "accuracy": self.accuracy._asdict(),
            "mean_average_precision": self.mean_average_precision,
            "tags": [score._asdict() for score in self.per_tag],
            "notes": self.notes,
        }
        return json.dumps(content) + "\n"

    def __repr__(self) -> str:
        rows = [[name, images, *map(percent, figures)] for name, images, *figures in self.per_tag]
        table = Table(["tag", "images", "precision", "recall", "average precision"], rows)
        lines = [f"Images: {len(self.truth):,}", f"Images with all tags right: {self.accuracy}"]
        if self.mean_average_precision is not None:
            lines.append(f"Mean average precision: {self.mean_average_precision:.1f}%")
        return "\n\n".join([table.to_text(), "\n".join(lines), *self.notes])


@dataclass(frozen=True, eq=False)
class OneClassEvaluation:
    """For each image: whether it is of the class (`truth`), its score, and whether the model `accepted` it."""

    name: str
    truth: np.ndarray
    scores: np.ndarray
    accepted: np.ndarray
    units: np.ndarray
    notes: list[str] = field(default_factory=list)

    @property
    def auroc(self) -> float | None:
        """The chance, in percent, that an image of the class outscores another. None unless both kinds are there."""
        has_both = self.truth.any() and not self.truth.all()
        return 100 * float(roc_auc_score(self.truth, self.scores)) if has_both else None

    @property
    def accuracy(self) -> Share:
        return share_of(self.truth == self.accepted, self.units)

    @property
    def unknown(self) -> UnknownScore:
        return UnknownScore.of(~self.truth, ~self.accepted, self.units)

    def to_json(self) -> str:
        content = {
            "libfs_evaluation": "one class",
            "images": len(self.truth),
            "class": self.name,
            "accuracy": self.accuracy._asdict(),
            "auroc": self.auroc,
            "unknown": self.unknown.to_dict(),
            "notes": self.notes,
        }
        return json.dumps(content) + "\n"

    def __repr__(self) -> str:
        auroc = f"needs images of {self.name} and others too" if self.auroc is None else f"{self.auroc:.1f}%"
        headline = f"Images: {len(self.truth):,}\nAccuracy: {self.accuracy}\nAUROC: {auroc}\n{self.unknown}"
        return "\n\n".join([headline, *self.notes])
