"""`libfs.estimate`: how good a model is on images that have no labels, judged by its own calibrated confidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from scipy.special import expit, logit

from libfs.model.metrics import Share


class Count(NamedTuple):
    """How many images are expected to be of a class, with a 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class AccuracyEstimate:
    """`accuracy`, `low` and `high` are in percent. `counts` has a `Count` for each class."""

    accuracy: float
    low: float
    high: float
    counts: dict[Any, Count]
    images: int
    notes: list[str]


def estimate_from(probabilities: np.ndarray, classes: Sequence[Any], labelled: ArrayLike) -> AccuracyEstimate:
    """The estimate for probabilities [n, classes] of at least one unlabelled image.

    `labelled` is how many labelled images of each class the model learned from.
    """
    images, labels = len(probabilities), int(np.sum(labelled))
    deviation = np.sqrt(0.1 + 6 / (labels + 4))

    def bounds(share: float) -> tuple[float, float, float]:
        centre = logit(np.clip(share, 1e-3, 1 - 1e-3))
        return share, min(share, expit(centre - 1.96 * deviation)), max(share, expit(centre + 1.96 * deviation))

    accuracy, low, high = (100 * float(share) for share in bounds(probabilities.max(1).mean()))
    shares = zip(classes, probabilities.mean(0))
    counts = {name: Count(*(images * float(bound) for bound in bounds(share))) for name, share in shares}
    notes = [] if labels else ["This rests on the class names alone."]
    return AccuracyEstimate(accuracy, low, high, counts, images, notes)


def exact_interval(right: int, total: int) -> Share:
    """The accuracy on `total` randomly drawn images, in percent, with Clopper and Pearson's 95% interval.

    It holds whatever the model, provided that the model did not learn from those images.
    """
    interval = stats.binomtest(right, total).proportion_ci(method="exact")
    return Share(100 * right / total, 100 * float(interval.low), 100 * float(interval.high))
