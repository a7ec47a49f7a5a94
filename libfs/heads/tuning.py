"""Heads that start from the class means and tune them with Adam: Finetune, TIM and their relatives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor

from libfs.heads.adam import Adam
from libfs.heads.estimator import Head
from libfs.heads.geometry import (
    TINY,
    Examples,
    class_means,
    inner,
    lengths,
    random_turn,
    row_weights,
    span_basis,
    span_coordinates,
)
from libfs.heads.neighbours import Prototypes
from libfs.heads.parameters import Count, NonNegative, Positive

Metric = Literal["cosine", "distance", "squared distance"]
# From the queries' probabilities and log-probabilities [..., c, q], the loss's derivative by the probabilities.
QueryLoss = Callable[[Tensor, Tensor], Tensor]

# The papers' rates are for features of this width.
_PAPER_WIDTH = 640


def similarity(metric: Metric, products: Tensor, row_lengths: Tensor, own_lengths: Tensor) -> Tensor:
    """From inner products [..., c, r] and the lengths of rows [..., 1, r] and prototypes [..., c, 1]."""
    if metric == "cosine":
        return products / row_lengths / own_lengths
    squared = torch.add(row_lengths.square() + own_lengths.square(), products, alpha=-2).clamp_min_(TINY)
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
) -> Tensor:
    """Prototypes [..., c, d] that minimise the support's cross-entropy plus `query_loss`.

    `rows` [..., n + q, d] are the support and then the queries. The gradient is written out, so that a step
    takes two thin products and one fused update.
    """
    n, row_lengths = targets.shape[-2], lengths(rows).mT
    prototypes = class_means(rows[..., :n, :], targets)
    optimiser, shares, wanted = Adam([prototypes], rate), row_weights(targets).mT, targets.mT
    for _ in range(steps):
        own_lengths = lengths(prototypes)
        scores = similarity(metric, inner(rows, prototypes).mT, row_lengths, own_lengths)  # [..., c, n + q]
        log_p = (temperature * scores).log_softmax(-2)
        error = log_p.exp()  # becomes the loss's derivative by the logits
        error[..., :n].sub_(wanted).mul_(shares)
        if query_loss is not None:
            p = error[..., n:]
            by_p = query_loss(p, log_p[..., n:])
            p.mul_(by_p - (p * by_p).sum(-2, keepdim=True))
        error.mul_(temperature)
        # Each metric's gradient is a mixture of the rows, less a multiple of the prototype itself.
        if metric == "cosine":
            mixture, own = error / row_lengths / own_lengths, (error * scores).sum(-1, keepdim=True) / own_lengths**2
        else:
            # A class of one image starts on that image, where distance has no gradient and rounding is all.
            touching = scores > -2e-3 * row_lengths
            mixture = error.div_(-scores).masked_fill_(touching, 0) if metric == "distance" else error
            own = mixture.sum(-1, keepdim=True)
        optimiser.step([(mixture @ rows).addcmul_(prototypes, own, value=-1)])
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

    def turn(self, rows: Tensor) -> Tensor | None:
        """The rotation to apply within the span, or None to work on the features as they are."""
        count, d = rows.shape[-2:]
        return None if self.exact or count >= d else random_turn(count, self.generator(), rows)

    def tuned(self, rows: Tensor, targets: Tensor, query_loss: QueryLoss | None, width: int) -> Tensor:
        """`width` is that of the features, of which `rows` may be a reduction."""
        rate = self.learning_rate or self.paper_rate * (_PAPER_WIDTH / width) ** 0.5
        rate *= (width / rows.shape[-1]) ** 0.5
        return tune(
            rows, targets, query_loss, metric=self.metric, temperature=self.temperature, steps=self.steps, rate=rate
        )

    def scores(self, prototypes: Tensor, query: Tensor) -> Tensor:
        products = inner(query, prototypes).mT
        return self.temperature * similarity(self.metric, products, lengths(query).mT, lengths(prototypes)).mT


@dataclass(eq=False, repr=False, kw_only=True)
class Finetune(_Tuned):
    """Cosine prototypes tuned on the support."""

    State = Prototypes

    def solve(self, support: Tensor, targets: Tensor) -> Prototypes:
        if (turn := self.turn(support)) is None:
            return Prototypes(self.tuned(support, targets, None, support.shape[-1]))
        basis = span_basis(support, turn)
        return Prototypes(self.tuned(inner(support, basis), targets, None, support.shape[-1]) @ basis)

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
            rows = rows.sub_(rows.mean(-2, keepdim=True)).div_(lengths(rows))
        if (turn := self.turn(rows)) is not None:
            rows = span_coordinates(rows) @ turn
        prototypes = self.tuned(rows, state.targets, self.query_loss(state.targets), query.shape[-1])
        return self.scores(prototypes, rows[..., -query.shape[-2] :, :])


@dataclass(eq=False, repr=False, kw_only=True)
class TransductiveFinetune(_TunedOnQueries):
    """Prototypes tuned on the support and towards confident queries. Dhillon et al., ICLR 2020."""

    steps: Count = 10

    metric = "distance"

    def query_loss(self, targets: Tensor) -> QueryLoss:
        return lambda p, log_p: log_p / -p.shape[-1]


@dataclass(eq=False, repr=False, kw_only=True)
class TIM(_TunedOnQueries):
    """Prototypes tuned towards confident queries in balanced classes. Boudiaf et al., NeurIPS 2020."""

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

    `alpha=None` is 2 for one shot, 7 from five shots on, and 5 between.
    """

    steps: Count = 200
    temperature: Positive = 15.0
    alpha: Positive | None = None

    metric = "squared distance"

    def query_loss(self, targets: Tensor) -> QueryLoss:
        """Of mean H_α(p) − H_α(mean p), where H_α(p) = (1 − Σ p^α) / (α − 1)."""
        shots = round(targets.shape[-2] / targets.shape[-1])
        alpha = self.alpha or (2 if shots == 1 else 7 if shots >= 5 else 5)

        def derivative(p: Tensor, log_p: Tensor) -> Tensor:
            marginal = p.mean(-1, keepdim=True).clamp_min_(TINY)
            if alpha == 1:
                return (marginal.log() - log_p) / p.shape[-1]
            return (marginal ** (alpha - 1) - ((alpha - 1) * log_p).exp_()).mul_(alpha / (alpha - 1) / p.shape[-1])

        return derivative
