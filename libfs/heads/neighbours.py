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
    class_sizes = state.targets.sum(-2, keepdim=True)
    mean_attention = attention @ (state.targets / class_sizes)  # [..., q, c]
    return mean_attention.clamp_min(TINY**3).log()


@dataclass(eq=False, repr=False, kw_only=True)
class ProtoNet(Head):
    """The nearest class mean, by squared distance. Snell et al., NeurIPS 2017.

    The probabilities are a softmax of −‖x − μ‖² over the class means μ.

    Parameters
    ----------
    normalize : bool, default=False
        Whether to scale each row to unit length first.
    blocks, random_state, calibrate
        As for every `Head`: which backbone each column comes from, the seed, and whether `fit` cross-validates to
        make probabilities come true.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
        After `fit`, the labels in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from libfs.heads import ProtoNet
    >>> features = [[4, 0, 1], [5, 1, 1], [0, 4, 1], [1, 5, 1]]
    >>> head = ProtoNet().fit(features, ["fox", "fox", "owl", "owl"])
    >>> head.predict([[5, 1, 0], [1, 5, 0]]).tolist()
    ['fox', 'owl']
    """

    normalize: bool = False

    State = Linear
    rotation_invariant = True

    def solve(self, support: Tensor, targets: Tensor) -> Linear:
        return fit_protonet(support, targets)

    def logits(self, state: Linear, query: Tensor) -> Tensor:
        return linear_logits(state, query)


@dataclass(eq=False, repr=False, kw_only=True)
class SimpleShot(Head):
    """The nearest class mean, by cosine. Wang et al., 2019.

    The paper also centres on the base classes, which a frozen backbone does not come with.

    Parameters
    ----------
    temperature : float, default=30.0
        The factor that turns cosines into logits.
    normalize : bool, default=False
        Whether to scale each row to unit length first.
    blocks, random_state, calibrate
        As for every `Head`: which backbone each column comes from, the seed, and whether `fit` cross-validates to
        make probabilities come true.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
        After `fit`, the labels in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from libfs.heads import SimpleShot
    >>> features = [[4, 0, 1], [5, 1, 1], [0, 4, 1], [1, 5, 1]]
    >>> head = SimpleShot().fit(features, ["fox", "fox", "owl", "owl"])
    >>> head.predict([[5, 1, 0], [1, 5, 0]]).tolist()
    ['fox', 'owl']
    """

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
    """Cosine attention over the examples. Vinyals et al., NeurIPS 2016.

    Each query spreads its attention over the examples, and a class scores the mean that its examples get.

    Parameters
    ----------
    temperature : float, default=100.0
        The factor that turns cosines into the logits of the attention.
    blocks, random_state, calibrate
        As for every `Head`: which backbone each column comes from, the seed, and whether `fit` cross-validates to
        make probabilities come true.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
        After `fit`, the labels in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from libfs.heads import Matching
    >>> features = [[4, 0, 1], [5, 1, 1], [0, 4, 1], [1, 5, 1]]
    >>> head = Matching().fit(features, ["fox", "fox", "owl", "owl"])
    >>> head.predict([[5, 1, 0], [1, 5, 0]]).tolist()
    ['fox', 'owl']
    """

    temperature: Positive = 100.0

    rotation_invariant = True

    def logits(self, state: Examples, query: Tensor) -> Tensor:
        return matching_logits(state, query, temperature=self.temperature)
