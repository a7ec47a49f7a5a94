"""Heads that compare a query with class means or with examples, and train nothing."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from libfs.heads.estimator import Head
from libfs.heads.geometry import TINY, Examples, Linear, class_means, cosines, lengths, linear_logits
from libfs.heads.parameters import Positive


class Prototypes(NamedTuple):
    prototypes: Tensor  # [..., c, d]


def fit_protonet(support: Tensor, targets: Tensor) -> Linear:
    """−‖x − μ‖² without the −‖x‖² that all classes share, which leaves 2 x·μ − ‖μ‖²."""
    means = class_means(support, targets)
    return Linear(2 * means, -lengths(means)[..., 0].square())


def matching_logits(state: Examples, query: Tensor, *, temperature: float) -> Tensor:
    """The log of each class's mean attention, where attention is softmax(τ · max(0, cos))."""
    attention = (temperature * cosines(query, state.support).relu()).softmax(-1)  # [..., q, n]
    return (attention @ (state.targets / state.targets.sum(-2, keepdim=True))).clamp_min(TINY**3).log()


@dataclass(eq=False, repr=False, kw_only=True)
class ProtoNet(Head):
    """The nearest class mean, by squared distance. Snell et al., NeurIPS 2017."""

    normalize: bool = False

    State = Linear
    rotation_invariant = True

    def solve(self, support: Tensor, targets: Tensor) -> Linear:
        return fit_protonet(support, targets)

    def logits(self, state: Linear, query: Tensor) -> Tensor:
        return linear_logits(state, query)


@dataclass(eq=False, repr=False, kw_only=True)
class SimpleShot(Head):
    """The nearest class mean, by cosine. Wang et al., 2019."""

    temperature: Positive = 30.0
    normalize: bool = False

    State = Prototypes
    rotation_invariant = True

    def solve(self, support: Tensor, targets: Tensor) -> Prototypes:
        return Prototypes(class_means(support, targets))

    def logits(self, state: Prototypes, query: Tensor) -> Tensor:
        return self.temperature * cosines(query, state.prototypes)


@dataclass(eq=False, repr=False, kw_only=True)
class Matching(Head):
    """Cosine attention over the examples. Vinyals et al., NeurIPS 2016."""

    temperature: Positive = 100.0

    rotation_invariant = True

    def logits(self, state: Examples, query: Tensor) -> Tensor:
        return matching_logits(state, query, temperature=self.temperature)
