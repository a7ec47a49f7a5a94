"""Heads that start from the class means and tune them with Adam: Finetune, TIM and their relatives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor

from libfs.heads.adam import Adam, IsotropicAdam
from libfs.heads.estimator import Head
from libfs.heads.geometry import TINY, Examples, class_means, inner, lengths, row_weights, span_basis, span_coordinates
from libfs.heads.neighbours import Prototypes
from libfs.heads.parameters import Count, NonNegative, Positive

Metric = Literal["cosine", "distance", "squared distance"]
# From the queries' probabilities and log-probabilities [..., c, q], the loss's derivative by the probabilities.
QueryLoss = Callable[[Tensor, Tensor], Tensor]

# The papers' rates are for features of this width.
_PAPER_WIDTH = 640


def similarity(metric: Metric, products: Tensor, row_lengths: Tensor, prototype_lengths: Tensor) -> Tensor:
    """From inner products [..., c, r] and the lengths of rows [..., 1, r] and prototypes [..., c, 1]."""
    if metric == "cosine":
        return products / row_lengths / prototype_lengths
    squared = torch.add(row_lengths.square() + prototype_lengths.square(), products, alpha=-2).clamp_min_(TINY)
    return squared.sqrt_().neg_() if metric == "distance" else squared.mul_(-0.5)


def tune(
    rows: Tensor,
    targets: Tensor,
    query_loss: QueryLoss | None,
    *,
    metric: Metric,
    temperature: float,
    steps: int,
    rate: float,
    in_span: bool,
) -> Tensor:
    """Prototypes [..., c, d] that minimise the support's cross-entropy plus `query_loss`.

    `rows` [..., n + q, d] are the support and then the queries, or with `in_span` their coordinates in some basis.
    The gradient is written out, so that a step takes two thin products and one update.
    """
    n = targets.shape[-2]
    row_lengths = lengths(rows).mT
    shares = row_weights(targets).mT
    prototypes = class_means(rows[..., :n, :], targets)
    optimiser = IsotropicAdam([prototypes], rate) if in_span else Adam([prototypes], rate)
    for _ in range(steps):
        prototype_lengths = lengths(prototypes)
        scores = similarity(metric, inner(rows, prototypes).mT, row_lengths, prototype_lengths)  # [..., c, n + q]
        log_p = (temperature * scores).log_softmax(-2)
        error = log_p.exp()  # becomes the loss's derivative by the logits
        error[..., :n].sub_(targets.mT).mul_(shares)
        if query_loss is not None:
            p = error[..., n:]
            by_p = query_loss(p, log_p[..., n:])
            p.mul_(by_p - (p * by_p).sum(-2, keepdim=True))
        error.mul_(temperature)
        # Each metric's gradient is a mixture of the rows, less a multiple of the prototype itself.
        if metric == "cosine":
            mixture = error / row_lengths / prototype_lengths
            multiple = (error * scores).sum(-1, keepdim=True) / prototype_lengths**2
        elif metric == "distance":
            # A class of one image starts on that image, where distance has no gradient and rounding is all.
            touching = scores > -2e-3 * row_lengths
            mixture = error.div_(-scores).masked_fill_(touching, 0)
            multiple = mixture.sum(-1, keepdim=True)
        else:
            mixture = error
            multiple = mixture.sum(-1, keepdim=True)
        gradient = (mixture @ rows).addcmul_(prototypes, multiple, value=-1)
        optimiser.step([gradient])
    return prototypes


@dataclass(eq=False, repr=False, kw_only=True)
class _Tuned(Head):
    """`learning_rate=None` is the paper's, scaled by √(640 / d) to keep the length of a step.

    Unless `exact`, the prototypes move in the span of the rows, as the MLP's first layer does.
    """

    steps: Count = 50
    learning_rate: Positive | None = None
    temperature: Positive = 10.0
    normalize: bool = True
    exact: bool = False

    metric: ClassVar[Metric] = "cosine"
    paper_rate: ClassVar[float] = 1e-4

    @property
    def chunk_bytes(self) -> int:  # type: ignore[override]
        return 2**24 if self.exact else 2**25  # the exact steps want their rows in the processor's cache

    def works_in_span(self, rows: Tensor) -> bool:
        count, d = rows.shape[-2:]
        return count < d and not self.exact

    def tuned(self, rows: Tensor, targets: Tensor, query_loss: QueryLoss | None, width: int) -> Tensor:
        """`width` is that of the features. Narrower `rows` are coordinates in their span."""
        rate = self.learning_rate or self.paper_rate * (_PAPER_WIDTH / width) ** 0.5
        return tune(
            rows,
            targets,
            query_loss,
            metric=self.metric,
            temperature=self.temperature,
            steps=self.steps,
            rate=rate * (width / rows.shape[-1]) ** 0.5,
            in_span=rows.shape[-1] < width,
        )

    def scores(self, prototypes: Tensor, query: Tensor) -> Tensor:
        products = inner(query, prototypes).mT
        return self.temperature * similarity(self.metric, products, lengths(query).mT, lengths(prototypes)).mT


@dataclass(eq=False, repr=False, kw_only=True)
class Finetune(_Tuned):
    """Cosine prototypes tuned on the support.

    They start at the class means, and Adam minimises the examples' cross-entropy.

    Parameters
    ----------
    steps : int, default=50
        The number of steps of Adam.
    learning_rate : float, optional
        Adam's rate. By default it is 1e-4 · √(640 / d) for d features.
    temperature : float, default=10.0
        The factor that turns cosines into logits.
    normalize : bool, default=True
        Whether to scale each row to unit length first.
    exact : bool, default=False
        Whether to tune on all features, as the papers do. Tuning in the span of the rows is faster.
    blocks, random_state, calibrate
        As for every `Head`: which backbone each column comes from, the seed, and whether `fit` cross-validates to
        make probabilities come true.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
        After `fit`, the labels in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from libfs.heads import Finetune
    >>> features = [[4, 0, 1], [5, 1, 1], [0, 4, 1], [1, 5, 1]]
    >>> head = Finetune().fit(features, ["fox", "fox", "owl", "owl"])
    >>> head.predict([[5, 1, 0], [1, 5, 0]]).tolist()
    ['fox', 'owl']
    """

    State = Prototypes

    def solve(self, support: Tensor, targets: Tensor) -> Prototypes:
        width = support.shape[-1]
        if not self.works_in_span(support):
            return Prototypes(self.tuned(support, targets, None, width))
        basis = span_basis(support)
        coordinates = self.tuned(inner(support, basis), targets, None, width)
        return Prototypes(coordinates @ basis)

    def logits(self, state: Prototypes, query: Tensor) -> Tensor:
        return self.scores(state.prototypes, query)


@dataclass(eq=False, repr=False, kw_only=True)
class _TunedOnQueries(_Tuned):
    """`center` centres support and queries together and normalises them again, so that one temperature suits all."""

    center: bool = True

    transductive = True

    def query_loss(self, targets: Tensor) -> QueryLoss:
        raise NotImplementedError

    def logits(self, state: Examples, query: Tensor) -> Tensor:
        rows = torch.cat([state.support, query], -2)
        if self.center:
            rows -= rows.mean(-2, keepdim=True)
            rows /= lengths(rows)
        if self.works_in_span(rows):
            rows = span_coordinates(rows)
        prototypes = self.tuned(rows, state.targets, self.query_loss(state.targets), query.shape[-1])
        return self.scores(prototypes, rows[..., -query.shape[-2] :, :])


@dataclass(eq=False, repr=False, kw_only=True)
class TransductiveFinetune(_TunedOnQueries):
    """Prototypes tuned on the support and towards confident queries. Dhillon et al., ICLR 2020.

    Adam minimises the examples' cross-entropy plus the queries' entropy.
    Transductive: an answer depends on the other queries.

    Parameters
    ----------
    steps : int, default=10
        The number of steps of Adam.
    learning_rate : float, optional
        Adam's rate. By default it is 1e-4 · √(640 / d) for d features.
    temperature : float, default=10.0
        The factor that turns distances into logits.
    normalize : bool, default=True
        Whether to scale each row to unit length first.
    center : bool, default=True
        Whether to centre examples and queries together, and normalise them again.
    exact : bool, default=False
        Whether to tune on all features, as the papers do. Tuning in the span of the rows is faster.
    blocks, random_state, calibrate
        As for every `Head`: which backbone each column comes from, the seed, and whether `fit` cross-validates to
        make probabilities come true.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
        After `fit`, the labels in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from libfs.heads import TransductiveFinetune
    >>> features = [[4, 0, 1], [5, 1, 1], [0, 4, 1], [1, 5, 1]]
    >>> head = TransductiveFinetune().fit(features, ["fox", "fox", "owl", "owl"])
    >>> head.predict([[5, 1, 0], [4, 2, 1], [1, 5, 0], [0, 4, 1]]).tolist()
    ['fox', 'fox', 'owl', 'owl']
    """

    steps: Count = 10

    metric = "distance"

    def query_loss(self, targets: Tensor) -> QueryLoss:
        """Of mean H(p)."""

        def derivative(p: Tensor, log_p: Tensor) -> Tensor:
            return log_p / -p.shape[-1]

        return derivative


@dataclass(eq=False, repr=False, kw_only=True)
class TIM(_TunedOnQueries):
    """Prototypes tuned towards confident queries in balanced classes. Boudiaf et al., NeurIPS 2020.

    Adam minimises the examples' cross-entropy less the mutual information of queries and classes.
    Transductive: an answer depends on the other queries.

    Parameters
    ----------
    entropy_weight : float, default=0.5
        The weight of each query's entropy, against that of the class proportions.
    steps : int, default=50
        The number of steps of Adam.
    learning_rate : float, optional
        Adam's rate. By default it is 1e-3 · √(640 / d) for d features.
    temperature : float, default=10.0
        The factor that turns cosines into logits.
    normalize : bool, default=True
        Whether to scale each row to unit length first.
    center : bool, default=True
        Whether to centre examples and queries together, and normalise them again.
    exact : bool, default=False
        Whether to tune on all features, as the papers do. Tuning in the span of the rows is faster.
    blocks, random_state, calibrate
        As for every `Head`: which backbone each column comes from, the seed, and whether `fit` cross-validates to
        make probabilities come true.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
        After `fit`, the labels in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from libfs.heads import TIM
    >>> features = [[4, 0, 1], [5, 1, 1], [0, 4, 1], [1, 5, 1]]
    >>> head = TIM().fit(features, ["fox", "fox", "owl", "owl"])
    >>> head.predict([[5, 1, 0], [4, 2, 1], [1, 5, 0], [0, 4, 1]]).tolist()
    ['fox', 'fox', 'owl', 'owl']
    """

    entropy_weight: NonNegative = 0.5

    paper_rate = 1e-3

    def query_loss(self, targets: Tensor) -> QueryLoss:
        """Of κ · mean H(p) − H(mean p)."""

        def derivative(p: Tensor, log_p: Tensor) -> Tensor:
            log_marginal = p.mean(-1, keepdim=True).clamp_min_(TINY).log_()
            return torch.sub(log_marginal, log_p, alpha=self.entropy_weight).div_(p.shape[-1])

        return derivative


@dataclass(eq=False, repr=False, kw_only=True)
class AlphaTIM(_TunedOnQueries):
    """TIM with α-entropies, which tolerate unbalanced queries. Veilleux et al., NeurIPS 2021.

    Transductive: an answer depends on the other queries.

    Parameters
    ----------
    alpha : float, optional
        The order of the entropies. By default it is 2 for one shot, 7 from five shots on, and 5 between.
    steps : int, default=200
        The number of steps of Adam.
    learning_rate : float, optional
        Adam's rate. By default it is 1e-4 · √(640 / d) for d features.
    temperature : float, default=15.0
        The factor that turns halved squared distances into logits.
    normalize : bool, default=True
        Whether to scale each row to unit length first.
    center : bool, default=True
        Whether to centre examples and queries together, and normalise them again.
    exact : bool, default=False
        Whether to tune on all features, as the papers do. Tuning in the span of the rows is faster.
    blocks, random_state, calibrate
        As for every `Head`: which backbone each column comes from, the seed, and whether `fit` cross-validates to
        make probabilities come true.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
        After `fit`, the labels in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from libfs.heads import AlphaTIM
    >>> features = [[4, 0, 1], [5, 1, 1], [0, 4, 1], [1, 5, 1]]
    >>> head = AlphaTIM().fit(features, ["fox", "fox", "owl", "owl"])
    >>> head.predict([[5, 1, 0], [4, 2, 1], [1, 5, 0], [0, 4, 1]]).tolist()
    ['fox', 'fox', 'owl', 'owl']
    """

    steps: Count = 200
    temperature: Positive = 15.0
    alpha: Positive | None = None

    metric = "squared distance"

    def query_loss(self, targets: Tensor) -> QueryLoss:
        """Of mean H_α(p) − H_α(mean p), where H_α(p) = (1 − Σ p^α) / (α − 1)."""
        shots = round(targets.shape[-2] / targets.shape[-1])
        alpha = self.alpha or _paper_alpha(shots)

        def derivative(p: Tensor, log_p: Tensor) -> Tensor:
            marginal = p.mean(-1, keepdim=True).clamp_min_(TINY)
            if alpha == 1:
                return (marginal.log() - log_p) / p.shape[-1]
            powers = ((alpha - 1) * log_p).exp_()
            return (marginal ** (alpha - 1) - powers).mul_(alpha / (alpha - 1) / p.shape[-1])

        return derivative


def _paper_alpha(shots: int) -> int:
    if shots == 1:
        return 2
    return 5 if shots < 5 else 7
