"""What the regression aims at, and how its errors count: for one class per image, or for any number of tags."""

import math
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from libfs.heads.geometry import TINY, row_weights

# A class of k examples scores about k / (k + this) on its own new images.
SMALL_CLASS_HANDICAP = 4.0


class Coding(ABC):
    """From targets [..., n, c] of 0 and 1. Rows with the same number in `units` [n] are held out together."""

    def __init__(self, targets: Tensor, units: np.ndarray | None = None) -> None:
        self.targets = targets
        self.units = np.arange(targets.shape[-2]) if units is None else units
        self.counts = targets.sum(-2, keepdim=True)  # [..., 1, c]
        self.has_examples = (self.counts > 0).to(targets.dtype)

    @property
    @abstractmethod
    def shares(self) -> Tensor:
        """The rows' weights [..., n, 1], which sum to 1."""

    @property
    @abstractmethod
    def codes(self) -> Tensor:
        """The values [..., n, c] to regress on."""

    @property
    @abstractmethod
    def temperature(self) -> float:
        """The usual factor from scores to logits."""

    @abstractmethod
    def relative(self, values: Tensor) -> Tensor:
        """Values [..., m, c], less what the classes have in common."""

    @abstractmethod
    def loss(self, logits: Tensor) -> Tensor:
        """The negative log-likelihood [...] of the labels under held-out logits [..., n, c]."""

    def start_logits(self, temperature: Tensor) -> Tensor:
        """What is added [..., 1, c] to the scores times the temperature [..., 1]."""
        return torch.zeros_like(self.counts)

    def as_if_refitted(self, left_out: Tensor) -> Tensor:
        """Left-out predictions of `codes`, as they would be had the codes been made without that unit too."""
        return left_out

    def penalties(self, penalty: Tensor) -> Tensor:
        """Each row's ridge penalty [..., n]."""
        return penalty / (self.targets.shape[-2] * self.shares[..., 0])


class ClassCoding(Coding):
    """Every class weighs the same, whatever its size."""

    @cached_property
    def shares(self) -> Tensor:
        return row_weights(self.targets)

    @cached_property
    def codes(self) -> Tensor:
        """They make up for the lower scores of small classes. A class without examples has zeros."""
        return self.relative(self.targets * self._gains) * self.has_examples

    @property
    def temperature(self) -> float:
        return 2.6 + 8.7 * math.log(self.targets.shape[-1])

    @cached_property
    def peers(self) -> Tensor:
        """How many examples [..., n] each row's class has outside that row's unit."""
        class_sizes = (self.targets @ self.counts.mT)[..., 0]
        if len(set(self.units.tolist())) == len(self.units):
            return class_sizes - 1
        pairs = np.stack([self.units, self.targets.argmax(-1).numpy()])
        _, pair_of_row, sizes = np.unique(pairs, axis=1, return_inverse=True, return_counts=True)
        return class_sizes - torch.from_numpy(sizes[pair_of_row])

    def relative(self, values: Tensor) -> Tensor:
        return values - self._mean_over_classes(values)

    def loss(self, logits: Tensor) -> Tensor:
        can_spare = self.peers > 0
        weights = self.shares[..., 0] * can_spare
        weights = weights * can_spare.sum(-1, keepdim=True) / weights.sum(-1, keepdim=True).clamp_min(TINY)
        errors = -(logits.log_softmax(-1) * self.targets).sum(-1)
        return (weights * errors).sum(-1)

    def as_if_refitted(self, left_out: Tensor) -> Tensor:
        """A row's class is the smaller for its absence, and so would have had a larger gain."""
        class_sizes = self.targets @ self.counts.mT  # [..., n, 1]
        growth = _gain(self.peers[..., None]) / _gain(class_sizes) - 1
        even_share = 1 / self.has_examples.sum(-1, keepdim=True)
        score_of_own_class = (left_out * self.targets).sum(-1, keepdim=True) + even_share
        return self.relative(left_out + self.targets * (growth * score_of_own_class))

    @property
    def _gains(self) -> Tensor:
        gains = _gain(self.counts)
        return gains / self._mean_over_classes(gains)

    def _mean_over_classes(self, values: Tensor) -> Tensor:
        """Over those that have examples."""
        return values @ self.has_examples.mT.to(values) / self.has_examples.sum(-1, keepdim=True)


class TagCoding(Coding):
    """Each tag is a question of its own, and every image weighs the same."""

    @cached_property
    def shares(self) -> Tensor:
        return torch.ones_like(self.targets[..., :1]) / self.targets.shape[-2]

    @cached_property
    def codes(self) -> Tensor:
        return self.targets - self.counts / self.targets.shape[-2]

    @property
    def temperature(self) -> float:
        return 10.0

    def relative(self, values: Tensor) -> Tensor:
        """What all tags share is mostly no tag in particular. The fewer they are, the less sure that is."""
        return values - values.mean(-1, keepdim=True) * (1 - 1 / values.shape[-1])

    def loss(self, logits: Tensor) -> Tensor:
        errors = F.binary_cross_entropy_with_logits(logits, self.targets.to(logits), reduction="none")
        return errors.sum((-2, -1))

    def start_logits(self, temperature: Tensor) -> Tensor:
        """The odds of a tag apply midway between the usual scores of new images with it and without it."""
        rates = (self.counts + 0.5) / (self.targets.shape[-2] + 1)
        midway = (0.5 - rates) / _gain(torch.minimum(self.counts, self.targets.shape[-2] - self.counts))
        return rates.logit() - temperature[..., None] * midway


def _gain(class_sizes: Tensor) -> Tensor:
    return 1 + SMALL_CLASS_HANDICAP / class_sizes.clamp(min=1)
