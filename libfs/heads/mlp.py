"""The penalised one-hidden-layer network of Chowdhury et al., ICCV 2021."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from libfs.heads.adam import Adam
from libfs.heads.estimator import Head
from libfs.heads.geometry import TINY, by_content, inner, random_turn, row_weights, span_basis, uniform
from libfs.heads.parameters import Count, NonNegative, Positive, PositiveCount


class Recipe(NamedTuple):
    epochs: int = 100
    hidden_size: int = 512
    learning_rate: float = 5e-4
    gamma: float = 0.1


_PAPER_WAYS = (5, 20, 40)
_PAPER_RECIPES = {
    "resnet18": [(200, 512, 1e-3, 0.2), (200, 2048, 5e-4, 0.1), (100, 512, 1e-3, 0.1)],
    "resnet34": [(100, 1024, 5e-4, 0.2), (100, 1024, 5e-4, 0.1), (100, 2048, 5e-4, 0.2)],
    "resnet50": [(300, 2048, 5e-4, 0.1), (100, 1024, 5e-4, 0.1), (100, 512, 5e-4, 0.1)],
    "resnet101": [(100, 512, 1e-3, 0.1), (200, 2048, 5e-4, 0.2), (100, 512, 5e-4, 0.1)],
    "resnet152": [(300, 512, 5e-4, 0.1), (100, 512, 5e-4, 0.2), (100, 1024, 5e-4, 0.1)],
    "densenet121": [(200, 1024, 1e-3, 0.2), (100, 1024, 5e-4, 0.2), (100, 2048, 5e-4, 0.1)],
    "densenet161": [(100, 1024, 5e-4, 0.2), (100, 512, 1e-3, 0.1), (100, 512, 5e-4, 0.1)],
    "densenet169": [(300, 1024, 5e-4, 0.5), (300, 512, 5e-4, 0.1), (100, 512, 1e-3, 0.2)],
    "densenet201": [(100, 512, 5e-4, 0.5), (200, 1024, 5e-4, 0.1), (100, 1024, 5e-4, 0.1)],
}


class Layers(NamedTuple):
    """`basis` [..., m, d] takes rows to the first layer's inputs. Where it is empty, they go in as they are."""

    basis: Tensor
    hidden: Tensor  # [..., h, m]
    hidden_bias: Tensor  # [..., h, 1]
    output: Tensor  # [..., c, h]
    output_bias: Tensor  # [..., c, 1]


def fit(support: Tensor, targets: Tensor, recipe: Recipe, generator: torch.Generator, *, exact: bool) -> Layers:
    """Full-batch Adam on CE + γ (‖W₁‖ + ‖W₂‖), with unsquared Frobenius norms and classes weighted equally.

    Unless `exact`, the first layer lives in the span of the support. Adam moves each coordinate by about its
    rate, so that layer's rate grows by √(d/n) to keep the length of a step.
    """
    (n, d), classes, size = support.shape[-2:], targets.shape[-1], recipe.hidden_size
    basis, inputs = support.new_empty(*support.shape[:-2], 0, d), support
    if not exact and n < d:
        basis = span_basis(support, random_turn(n, generator, support))
        inputs = inner(support, basis)
    width = inputs.shape[-1]
    shapes = [((size, width), d), ((size, 1), d), ((classes, size), size), ((classes, 1), size)]
    w1, b1, w2, b2 = (uniform(shape, fan_in, generator, support) for shape, fan_in in shapes)
    _, ranks = by_content(support, targets)
    w2, b2 = w2.take_along_dim(ranks, -2), b2.take_along_dim(ranks, -2)
    first, rest = (Adam([w1], recipe.learning_rate * (d / width) ** 0.5), Adam([b1, w2, b2], recipe.learning_rate))
    shares, wanted = row_weights(targets).mT, targets.mT.contiguous()
    columns = inputs.mT.contiguous()

    def penalised(gradient: Tensor, weights: Tensor) -> Tensor:
        norm = torch.linalg.vector_norm(weights, dim=(-2, -1), keepdim=True).clamp_min(TINY)
        return gradient.addcmul_(weights, recipe.gamma / norm)

    for _ in range(recipe.epochs):
        hidden = _tanh(inner(w1, inputs).add_(b1))  # [..., h, n]
        error = (w2 @ hidden).add_(b2).softmax(-2).sub_(wanted).mul_(shares)  # [..., c, n]
        back = torch.ops.aten.tanh_backward(w2.mT @ error, hidden)  # [..., h, n]
        first.step([penalised(inner(back, columns), w1)])
        rest.step([back.sum(-1, keepdim=True), penalised(error @ hidden.mT, w2), error.sum(-1, keepdim=True)])
    return Layers(basis, w1, b1, w2, b2)


def logits(state: Layers, query: Tensor) -> Tensor:
    inputs = inner(query, state.basis) if state.basis.shape[-2] else query
    return _tanh(inner(inputs, state.hidden) + state.hidden_bias.mT) @ state.output.mT + state.output_bias.mT


def _tanh(x: Tensor) -> Tensor:
    """In place, by way of the sigmoid, which torch computes several times faster on the CPU."""
    return x.mul_(2).sigmoid_().mul_(2).sub_(1)


@dataclass(eq=False, repr=False, kw_only=True)
class MLP(Head):
    """A penalised network with one hidden layer. Chowdhury et al., ICCV 2021.

    Settings left at None come from the paper's table for a single one of its backbones, at the nearest way.
    Otherwise they are 100 epochs, 512 units, rate 5e-4 and γ 0.1. `exact` trains as the paper does.
    """

    epochs: Count | None = None
    hidden_size: PositiveCount | None = None
    learning_rate: Positive | None = None
    gamma: NonNegative | None = None
    exact: bool = False

    State = Layers

    @property
    def chunk_bytes(self) -> int:  # type: ignore[override]
        """Wide rows shrink to their span, and the many small steps then want several episodes at once."""
        narrow = self.blocks is not None and sum(block.width for block in self.blocks) <= 2048
        return 2**23 if narrow or self.exact else 2**25

    def recipe(self, ways: int) -> Recipe:
        recipe = Recipe()
        if self.blocks is not None and len(self.blocks) == 1 and self.blocks[0].name in _PAPER_RECIPES:
            nearest = min(range(3), key=lambda column: abs(_PAPER_WAYS[column] - ways))
            recipe = Recipe(*_PAPER_RECIPES[self.blocks[0].name][nearest])
        return recipe._replace(**{key: value for key in recipe._fields if (value := getattr(self, key)) is not None})

    def solve(self, support: Tensor, targets: Tensor) -> Layers:
        return fit(support, targets, self.recipe(targets.shape[-1]), self.generator(), exact=self.exact)

    def logits(self, state: Layers, query: Tensor) -> Tensor:
        return logits(state, query)
