"""Baseline and Baseline++: a linear or cosine layer fitted by SGD. Chen et al., ICLR 2019."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from libfs.heads.estimator import Head
from libfs.heads.geometry import (
    Linear,
    class_means,
    content_keys,
    inner,
    lengths,
    linear_logits,
    row_weights,
    span_basis,
    uniform,
)
from libfs.heads.initial import class_places
from libfs.heads.parameters import Count, NonNegative, Positive, PositiveCount

_MOMENTUM = 0.9


class _Batch(NamedTuple):
    inputs: Tensor  # [..., b, m]
    truth: Tensor  # [..., c, b]
    shares: Tensor  # [..., 1, b], each row's weight in the loss

    def error(self, logits: Tensor) -> Tensor:
        """The gradient of the batch's mean cross-entropy by its logits [..., c, b]."""
        return logits.softmax(-2).sub_(self.truth).mul_(self.shares / self.inputs.shape[-2])


class _Reduced:
    """A weight matrix [..., c, d] in the span of the support, where SGD takes exactly the same path.

    Outside the span a class's weights can only be rescaled, so one more coordinate, whose input is always
    zero, holds their length there.
    """

    def __init__(self, support: Tensor, initial: Tensor) -> None:
        self.inputs = support
        self.weights = initial
        self.basis = None
        if support.shape[-2] + 1 < support.shape[-1]:
            self.basis = span_basis(support)
            inside = inner(initial, self.basis)
            outside = initial - inside @ self.basis
            self.direction = outside / lengths(outside)
            self.weights = torch.cat([inside, lengths(outside)], -1)
            self.inputs = F.pad(inner(support, self.basis), (0, 1))

    def widened(self) -> Tensor:
        if self.basis is None:
            return self.weights
        return self.weights[..., :-1] @ self.basis + self.weights[..., -1:] * self.direction


def order_for_shuffling(support: Tensor, targets: Tensor) -> Tensor:
    """The positions [..., n] of the rows in an order that their content decides, before the seeded shuffles.

    The rows go class by class. That leaves far fewer pairs that rounding could swap, and they are alike.
    """
    keys = content_keys(support)
    keys_of_classes = (targets @ class_means(keys[..., None], targets))[..., 0]
    by_row = keys.argsort(dim=-1, stable=True)
    by_class = keys_of_classes.take_along_dim(by_row, -1).argsort(dim=-1, stable=True)
    return by_row.take_along_dim(by_class, -1)


@dataclass(eq=False, repr=False, kw_only=True)
class Baseline(Head):
    """A linear layer fitted by SGD on small batches. Chen et al., ICLR 2019.

    It minimises the cross-entropy on the features as they are, with classes weighted equally.

    Parameters
    ----------
    epochs : int, default=100
        The number of passes through the examples.
    batch_size : int, default=4
        The number of examples in a step.
    learning_rate : float, default=0.01
        The rate of SGD, whose momentum and dampening are 0.9.
    weight_decay : float, default=0.001
        The weight of the L2 penalty.
    blocks, random_state, calibrate
        As for every `Head`: which backbone each column comes from, the seed, and whether `fit` cross-validates to
        make probabilities come true.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
        After `fit`, the labels in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from libfs.heads import Baseline
    >>> features = [[4, 0, 1], [5, 1, 1], [0, 4, 1], [1, 5, 1]]
    >>> head = Baseline().fit(features, ["fox", "fox", "owl", "owl"])
    >>> head.predict([[5, 1, 0], [1, 5, 0]]).tolist()
    ['fox', 'owl']
    """

    epochs: Count = 100
    batch_size: PositiveCount = 4
    learning_rate: Positive = 0.01
    weight_decay: NonNegative = 1e-3

    State = Linear
    chunk_bytes = 2**28

    def solve(self, support: Tensor, targets: Tensor) -> Linear:
        generator = self.generator()
        d, classes = support.shape[-1], targets.shape[-1]
        places = class_places(support, targets)
        layer = _Reduced(support, places @ uniform((classes, d), d, generator, support))
        bias = places @ uniform((classes, 1), d, generator, support)

        def gradients(batch: _Batch) -> Sequence[Tensor]:
            error = batch.error((layer.weights @ batch.inputs.mT).add_(bias))
            return error @ batch.inputs, error.sum(-1, keepdim=True)

        self._descend([layer.weights, bias], gradients, self._batches(support, layer.inputs, targets, generator))
        return Linear(layer.widened(), bias[..., 0])

    def logits(self, state: Linear, query: Tensor) -> Tensor:
        return linear_logits(state, query)

    def _batches(
        self, support: Tensor, inputs: Tensor, targets: Tensor, generator: torch.Generator
    ) -> Iterator[_Batch]:
        """Every epoch's batches of `inputs`, which stand for the rows of `support`. Classes weigh equally."""
        n = support.shape[-2]
        order = order_for_shuffling(support, targets)[..., None]
        inputs = inputs.take_along_dim(order, -2)
        targets = targets.take_along_dim(order, -2)
        truth = targets.mT
        shares = n * row_weights(targets).mT
        for _ in range(self.epochs):
            shuffle = torch.randperm(n, generator=generator).to(inputs.device, non_blocking=True)
            yield from map(
                _Batch,
                inputs.index_select(-2, shuffle).split(self.batch_size, -2),
                truth.index_select(-1, shuffle).split(self.batch_size, -1),
                shares.index_select(-1, shuffle).split(self.batch_size, -1),
            )

    def _descend(
        self, parameters: list[Tensor], gradients: Callable[[_Batch], Sequence[Tensor]], batches: Iterator[_Batch]
    ) -> None:
        """SGD with weight decay. Its momentum and dampening are equal, which makes the velocity an interpolation."""
        velocities = [torch.zeros_like(parameter) for parameter in parameters]
        share_of_gradient = 1.0  # the first velocity is the first gradient
        for batch in batches:
            for parameter, gradient, velocity in zip(parameters, gradients(batch), velocities):
                gradient.add_(parameter, alpha=self.weight_decay)
                velocity.lerp_(gradient, share_of_gradient)
                parameter.add_(velocity, alpha=-self.learning_rate)
            share_of_gradient = 1 - _MOMENTUM


@dataclass(eq=False, repr=False, kw_only=True)
class BaselinePlusPlus(Baseline):
    """A cosine layer with a gain per class, fitted by SGD. Chen et al., ICLR 2019.

    Unlike `Baseline`, it ignores the length of each row.

    Parameters
    ----------
    scale : float, optional
        The factor on the cosines. By default it is 2 for up to 200 classes, and 10 above that.
    epochs : int, default=100
        The number of passes through the examples.
    batch_size : int, default=4
        The number of examples in a step.
    learning_rate : float, default=0.01
        The rate of SGD, whose momentum and dampening are 0.9.
    weight_decay : float, default=0.001
        The weight of the L2 penalty.
    blocks, random_state, calibrate
        As for every `Head`: which backbone each column comes from, the seed, and whether `fit` cross-validates to
        make probabilities come true.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
        After `fit`, the labels in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from libfs.heads import BaselinePlusPlus
    >>> features = [[4, 0, 1], [5, 1, 1], [0, 4, 1], [1, 5, 1]]
    >>> head = BaselinePlusPlus().fit(features, ["fox", "fox", "owl", "owl"])
    >>> head.predict([[5, 1, 0], [1, 5, 0]]).tolist()
    ['fox', 'owl']
    """

    scale: Positive | None = None

    def prepare(self, rows: Tensor) -> Tensor:
        rows = super().prepare(rows)
        return rows / (lengths(rows) + 1e-5)

    def solve(self, support: Tensor, targets: Tensor) -> Linear:
        generator = self.generator()
        d, classes = support.shape[-1], targets.shape[-1]
        scale = self.scale or (2 if classes <= 200 else 10)
        places = class_places(support, targets)
        layer = _Reduced(support, places @ uniform((classes, d), d, generator, support))
        gains = lengths(layer.weights)

        def gradients(batch: _Batch) -> Sequence[Tensor]:
            inverse_lengths = lengths(layer.weights).reciprocal_()
            scaled_cosines = (layer.weights @ batch.inputs.mT).mul_(scale * inverse_lengths)
            error = batch.error(gains * scaled_cosines)
            for_gains = (error * scaled_cosines).sum(-1, keepdim=True)
            stretch = gains * inverse_lengths
            for_weights = (error * (scale * stretch)) @ batch.inputs
            # A cosine ignores the weights' length, so the gradient has no part along them.
            for_weights.addcmul_(layer.weights, for_gains * stretch * inverse_lengths, value=-1)
            return for_weights, for_gains

        self._descend([layer.weights, gains], gradients, self._batches(support, layer.inputs, targets, generator))
        weights = layer.widened()
        return Linear(weights * (scale * gains / lengths(weights)), torch.zeros_like(gains[..., 0]))
