"""Telling images that belong to none of the classes, by limits that the labelled images set.

An image is unknown if it is over the limit of any of these measures:

- content: the logarithm of its distance to the nearest labelled image, less what is usual for its class, less a
  multiple of its best class's lead;
- appearance: that logarithm with each block counted in units of its usual spread, where the blocks state one;
- strangers: how much nearer it is to an image marked "none of these" than to a labelled one, if there are any.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from libfs.errors import LibfsError
from libfs.heads.geometry import lead_of
from libfs.model.examples import LabelledImages

UNKNOWN_LOSS = 0.05

# How much the logarithm of the nearest distance varies, and for how many images that prior counts. At one shot the
# distances are to other classes, so they err on the long side already.
_USUAL_DEVIATION, _ONE_SHOT_DEVIATION, _PRIOR_IMAGES = 0.15, 0.06, 4
# A class's usual distance counts half once it rests on this many images.
_IMAGES_FOR_HALF_TRUST = 3
# The measures largely reject the same known images, so their shares of the loss add up to more than one.
_APPEARANCE_SHARE, _STRANGER_SHARE = 0.2, 0.4
# An image half as far from a stranger as from any labelled image is unknown, however few images set the limits.
_CLEARLY_NEARER = math.log(2)


def loss_from(unknown: bool | float) -> float | None:
    """The share of known images to lose, from the keyword `unknown`."""
    return None if unknown is False else UNKNOWN_LOSS if unknown is True else unknown


@dataclass(frozen=True)
class UnknownRule:
    """Calling it is pure tensor code, which an export can trace."""

    examples: LabelledImages
    limits: Tensor  # [measures]
    usual: Tensor  # [classes], each one's usual content measure, relative to that of all
    is_judged: Tensor  # [classes]; nothing shows what is unusual for a class without examples
    lead_weight: float

    @classmethod
    def of(cls, examples: LabelledImages, class_count: int, loss: float, *, by_lead: bool = True) -> "UnknownRule":
        """The rule that is expected to lose a share `loss` of new images of the known classes."""
        _check_loss(loss)
        if not len(examples.labels):
            raise LibfsError("this model rests on names alone, so nothing shows what is unfamiliar. Label some images.")
        usable = np.isfinite(examples.held_out[:, 0])
        if not usable.any():
            raise LibfsError("all labelled images are copies or of one group, so nothing shows what is unfamiliar.")
        has_lead = usable & np.isfinite(examples.leads)
        lead_weight = examples.lead_weight.item() if by_lead and 2 * has_lead.sum() > usable.sum() else 0.0
        usable = has_lead if lead_weight else usable

        labels = examples.labels[usable]
        distances = _log_distance(torch.from_numpy(examples.held_out[usable])).double().numpy()
        usual, usual_without_itself = _usual_by_class(distances[:, 0], labels, class_count)
        content = distances[:, 0] - usual_without_itself - lead_weight * np.nan_to_num(examples.leads[usable])
        content_share = 1 - _STRANGER_SHARE / 2 if len(examples.strangers) else 1
        limits = [_limit(content, labels, loss * content_share)]
        if distances.shape[1] > 1:
            limits.append(_limit(distances[:, 1], labels, loss * _APPEARANCE_SHARE))
        if len(examples.strangers):
            to_strangers = _log_distance(torch.from_numpy(examples.held_out_strangers[usable])).numpy()
            nearness = distances[:, 0] - to_strangers
            limits.append(min(_limit(nearness, labels, loss * _STRANGER_SHARE), _CLEARLY_NEARER))
        is_judged = torch.from_numpy(np.bincount(examples.labels, minlength=class_count) > 0)
        usual_tensor = torch.from_numpy(usual).float()
        return cls(examples, torch.tensor(limits).float(), usual_tensor, is_judged, lead_weight)

    def __call__(self, directions: Tensor, logits: Tensor) -> Tensor:
        """Whether each of the rows [n, d] is unknown. The softmax of `logits` [n, classes] is the model's answer."""
        best = logits.argmax(1)
        distances = _log_distance(self.examples.similarities(directions))
        measures = [distances[:, 0] - self.usual[best] - self.lead_weight * lead_of(logits).float()]
        if distances.shape[1] > 1:
            measures.append(distances[:, 1])
        if len(self.examples.strangers):
            measures.append(distances[:, 0] - _log_distance(self.examples.to_strangers(directions)))
        return (torch.stack(measures, 1) > self.limits).any(1) & self.is_judged[best]


@dataclass(frozen=True)
class OneClassRule:
    """For a model of one class, whose head says how typical an image is."""

    examples: LabelledImages
    loss: float

    def __post_init__(self) -> None:
        _check_loss(self.loss)

    def __call__(self, directions: Tensor, logits: Tensor) -> Tensor:
        """As for `UnknownRule`. `logits` [n, 1] are the logarithms of the head's probabilities."""
        is_untypical = logits[:, 0] < math.log(self.loss)
        if not len(self.examples.strangers):
            return is_untypical
        to_examples = _log_distance(self.examples.similarities(directions)[:, 0])
        return is_untypical | (to_examples - _log_distance(self.examples.to_strangers(directions)) > _CLEARLY_NEARER)


Rule = UnknownRule | OneClassRule


def _check_loss(loss: float) -> None:
    if not 0 < loss < 1:
        raise LibfsError(f"the share of known images to lose must lie between 0 and 1, not {loss}.")


def _log_distance(similarities: Tensor) -> Tensor:
    return (1 - similarities).clamp(min=1e-7).log()


def _usual_by_class(distances: np.ndarray, labels: np.ndarray, class_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each class's mean less the mean of all, shrunk; and for each image, that of its class without it."""
    counts = np.bincount(labels, minlength=class_count)
    deviations = distances - np.average(distances, weights=1 / counts[labels])
    # The nearest image to a class's only one is of another class, and says nothing of how widely this one spreads.
    deviations = deviations * (counts[labels] > 1)
    sums = np.bincount(labels, deviations, class_count)
    without_itself = (sums[labels] - deviations) / (counts[labels] - 1 + _IMAGES_FOR_HALF_TRUST)
    return sums / (counts + _IMAGES_FOR_HALF_TRUST), without_itself


def _moments(values: np.ndarray, labels: np.ndarray) -> tuple[float, float, float]:
    """The mean, the deviation and the effective number of values, with classes weighted equally."""
    weights = 1 / np.bincount(labels)[labels]
    count = weights.sum() ** 2 / (weights**2).sum()
    usual = _ONE_SHOT_DEVIATION
    if not _is_one_shot(labels):
        count = max(1, count / 2)  # neighbours are often each other's, and so repeat a distance
        usual = _USUAL_DEVIATION
    mean = np.average(values, weights=weights)
    squares = count * np.average((values - mean) ** 2, weights=weights) + _PRIOR_IMAGES * usual**2
    return float(mean), float(np.sqrt(squares / (count - 1 + _PRIOR_IMAGES))), float(count)


def _limit(values: np.ndarray, labels: np.ndarray, loss: float) -> float:
    """What a new value exceeds with probability `loss`.

    It is the looser of the values' own quantile and a normal prediction, which allows for having few of them.
    """
    mean, deviation, count = _moments(values, labels)
    if _is_one_shot(labels):
        return float(mean + stats.norm.isf(loss) * deviation)
    predicted = mean + stats.t.isf(loss, count - 1 + _PRIOR_IMAGES) * deviation * np.sqrt(1 + 1 / count)
    weights = 1 / np.bincount(labels)[labels]
    return float(max(predicted, np.quantile(values, 1 - loss, weights=weights, method="inverted_cdf")))


def _is_one_shot(labels: np.ndarray) -> bool:
    return bool(np.bincount(labels).max() == 1)
