"""Baseline and Baseline++: a linear or cosine layer fitted by SGD. Chen et al., ICLR 2019."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from libfs.heads.estimator import Head
from libfs.heads.geometry import Linear, by_content, inner, lengths, linear_logits, row_weights, span_basis, uniform
from libfs.heads.parameters import Count, NonNegative, Positive, PositiveCount

_MOMENTUM = 0.9

# From a batch's inputs [..., b, m] and a function that turns its logits [..., c, b] into their gradient.
Gradients = Callable[[Tensor, Callable[[Tensor], Tensor]], Sequence[Tensor]]


class _Reduced:
    """A weight matrix [..., c, d] in the span of the support, where SGD takes exactly the same path.

    Outside the span a class's weights can only be rescaled, so one more coordinate, whose input is always
    zero, holds their length there.
    """

    def __init__(self, support: Tensor, initial: Tensor) -> None:
        self.inputs, self.weights, self.basis = support, initial, None
        if support.shape[-2] + 1 < support.shape[-1]:
            self.basis = span_basis(support)
            inside = inner(initial, self.basis)
            outside = initial - inside @ self.basis
            self.direction = outside / lengths(outside)
            self.weights = torch.cat([inside, lengths(outside)], -1)
            self.inputs = torch.nn.functional.pad(inner(support, self.basis), (0, 1))

    def widened(self) -> Tensor:
        if self.basis is None:
            return self.weights
        return self.weights[..., :-1] @ self.basis + self.weights[..., -1:] * self.direction


@dataclass(eq=False, repr=False, kw_only=True)
class Baseline(Head):
    """A linear layer fitted by SGD on small batches. Chen et al., ICLR 2019."""

    epochs: Count = 100
    batch_size: PositiveCount = 4
    learning_rate: Positive = 0.01
    weight_decay: NonNegative = 1e-3

    State = Linear
    chunk_bytes = 2**28

    def solve(self, support: Tensor, targets: Tensor) -> Linear:
        generator, d, classes = self.generator(), support.shape[-1], targets.shape[-1]
        order, ranks = by_content(support, targets)
        support, targets = support.take_along_dim(order, -2), targets.take_along_dim(order, -2)
        layer = _Reduced(support, uniform((classes, d), d, generator, support).take_along_dim(ranks, -2))
        bias = uniform((classes, 1), d, generator, support).take_along_dim(ranks, -2)

        def gradients(inputs: Tensor, error_of: Callable[[Tensor], Tensor]) -> Sequence[Tensor]:
            error = error_of((layer.weights @ inputs.mT).add_(bias))
            return error @ inputs, error.sum(-1, keepdim=True)

        self._descend([layer.weights, bias], gradients, layer.inputs, targets, generator)
        return Linear(layer.widened(), bias[..., 0])

    def logits(self, state: Linear, query: Tensor) -> Tensor:
        return linear_logits(state, query)

    def _descend(
        self,
        parameters: list[Tensor],
        gradients: Gradients,
        inputs: Tensor,
        targets: Tensor,
        generator: torch.Generator,
    ) -> None:
        """SGD with momentum and dampening on the cross-entropy, with classes weighted equally."""
        n = inputs.shape[-2]
        shares, wanted = n * row_weights(targets).mT, targets.mT
        velocities: list[Tensor] = []
        for _ in range(self.epochs):
            order = torch.randperm(n, generator=generator).to(inputs.device, non_blocking=True)
            shuffled = (
                inputs.index_select(-2, order).split(self.batch_size, -2),
                wanted.index_select(-1, order).split(self.batch_size, -1),
                shares.index_select(-1, order).split(self.batch_size, -1),
            )
            for batch, truth, share in zip(*shuffled):
                error_of = partial(_cross_entropy_gradient, truth=truth, share=share / batch.shape[-2])
                steps = list(gradients(batch, error_of))
                torch._foreach_add_(steps, parameters, alpha=self.weight_decay)
                if velocities:  # with equal momentum and dampening, the update is an interpolation
                    torch._foreach_lerp_(velocities, steps, 1 - _MOMENTUM)
                else:
                    velocities = steps
                torch._foreach_add_(parameters, velocities, alpha=-self.learning_rate)


def _cross_entropy_gradient(logits: Tensor, truth: Tensor, share: Tensor) -> Tensor:
    return logits.softmax(-2).sub_(truth).mul_(share)


@dataclass(eq=False, repr=False, kw_only=True)
class BaselinePlusPlus(Baseline):
    """A cosine layer with a gain per class, fitted by SGD. Chen et al., ICLR 2019.

    `scale=None` is 2 for up to 200 classes, and 10 above that.
    """

    scale: Positive | None = None

    def prepare(self, rows: Tensor) -> Tensor:
        rows = super().prepare(rows)
        return rows / (lengths(rows) + 1e-5)

    def solve(self, support: Tensor, targets: Tensor) -> Linear:
        generator, d, classes = self.generator(), support.shape[-1], targets.shape[-1]
        scale = self.scale or (2 if classes <= 200 else 10)
        order, ranks = by_content(support, targets)
        support, targets = support.take_along_dim(order, -2), targets.take_along_dim(order, -2)
        layer = _Reduced(support, uniform((classes, d), d, generator, support).take_along_dim(ranks, -2))
        gains = lengths(layer.weights)

        def gradients(inputs: Tensor, error_of: Callable[[Tensor], Tensor]) -> Sequence[Tensor]:
            inverse = lengths(layer.weights).reciprocal_()
            scaled_cosines = (layer.weights @ inputs.mT).mul_(scale * inverse)
            error = error_of(gains * scaled_cosines)
            for_gains = (error * scaled_cosines).sum(-1, keepdim=True)
            stretch = gains * inverse
            for_weights = (error * (scale * stretch)) @ inputs
            return for_weights.addcmul_(layer.weights, for_gains * stretch * inverse, value=-1), for_gains

        self._descend([layer.weights, gains], gradients, layer.inputs, targets, generator)
        weights = layer.widened()
        return Linear(weights * (scale * gains / lengths(weights)), torch.zeros_like(gains[..., 0]))
