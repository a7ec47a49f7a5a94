"""The penalised one-hidden-layer network of Chowdhury et al., ICCV 2021."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from libfs.heads.adam import Adam, IsotropicAdam
from libfs.heads.estimator import Head
from libfs.heads.geometry import TINY, inner, row_weights, span_basis, uniform
from libfs.heads.initial import class_places, span_weights
from libfs.heads.parameters import Count, NonNegative, Positive, PositiveCount


class Recipe(NamedTuple):
    epochs: int = 100
    hidden_size: int = 512
    learning_rate: float = 5e-4
    gamma: float = 0.1


# At a fixed rate Adam ends up bouncing about the minimum, and rounding decides where the last bounce lands.
_SETTLING_SHARE = 0.1

_PAPER_WAYS = (5, 20, 40)
# For each backbone, a recipe for each of those ways.
_PAPER_RECIPES = {
    "resnet18": [Recipe(200, 512, 1e-3, 0.2), Recipe(200, 2048, 5e-4, 0.1), Recipe(100, 512, 1e-3, 0.1)],
    "resnet34": [Recipe(100, 1024, 5e-4, 0.2), Recipe(100, 1024, 5e-4, 0.1), Recipe(100, 2048, 5e-4, 0.2)],
    "resnet50": [Recipe(300, 2048, 5e-4, 0.1), Recipe(100, 1024, 5e-4, 0.1), Recipe(100, 512, 5e-4, 0.1)],
    "resnet101": [Recipe(100, 512, 1e-3, 0.1), Recipe(200, 2048, 5e-4, 0.2), Recipe(100, 512, 5e-4, 0.1)],
    "resnet152": [Recipe(300, 512, 5e-4, 0.1), Recipe(100, 512, 5e-4, 0.2), Recipe(100, 1024, 5e-4, 0.1)],
    "densenet121": [Recipe(200, 1024, 1e-3, 0.2), Recipe(100, 1024, 5e-4, 0.2), Recipe(100, 2048, 5e-4, 0.1)],
    "densenet161": [Recipe(100, 1024, 5e-4, 0.2), Recipe(100, 512, 1e-3, 0.1), Recipe(100, 512, 5e-4, 0.1)],
    "densenet169": [Recipe(300, 1024, 5e-4, 0.5), Recipe(300, 512, 5e-4, 0.1), Recipe(100, 512, 1e-3, 0.2)],
    "densenet201": [Recipe(100, 512, 5e-4, 0.5), Recipe(200, 1024, 5e-4, 0.1), Recipe(100, 1024, 5e-4, 0.1)],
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
    rate, so that layer's rate grows by √(d/n) to keep the length of a step. The rate also falls to nothing over the
    last tenth of the epochs.
    """
    n, d = support.shape[-2:]
    in_span = n < d and not exact
    layers = initial_layers(support, targets, recipe.hidden_size, generator, in_span=in_span)
    # As one long row, the first layer has a single scale in the span, which is steadier than a scale per unit.
    first_layer = layers.hidden.flatten(-2)
    if in_span:
        inputs = inner(support, layers.basis)
        first_optimiser: Adam = IsotropicAdam([first_layer], recipe.learning_rate * (d / n) ** 0.5)
    else:
        inputs = support
        first_optimiser = Adam([first_layer], recipe.learning_rate)
    other_optimiser = Adam([layers.hidden_bias, layers.output, layers.output_bias], recipe.learning_rate)
    shares = row_weights(targets).mT
    wanted = targets.mT.contiguous()
    columns = inputs.mT.contiguous()
    one = support.new_ones(())

    def penalised(gradient: Tensor, weights: Tensor) -> Tensor:
        norm = torch.linalg.vector_norm(weights, dim=(-2, -1), keepdim=True).clamp_min(TINY)
        return gradient.addcmul_(weights, recipe.gamma / norm)

    for epochs_left in range(recipe.epochs, 0, -1):
        hidden = _tanh(inner(inputs, layers.hidden).add_(layers.hidden_bias.mT))  # [..., n, h]
        scores = (layers.output @ hidden.mT).add_(layers.output_bias)  # [..., c, n]
        output_error = scores.softmax(-2).sub_(wanted).mul_(shares)
        for_output = penalised(output_error @ hidden, layers.output)
        slope = torch.addcmul(one, hidden, hidden, value=-1, out=hidden)  # of tanh
        hidden_error = slope.mul_(output_error.mT @ layers.output).mT  # [..., h, n]
        for_hidden = penalised(inner(hidden_error, columns), layers.hidden)
        pace = 1.0 if exact else min(1.0, epochs_left / (_SETTLING_SHARE * recipe.epochs))
        first_optimiser.step([for_hidden.flatten(-2)], pace)
        other_optimiser.step([hidden_error.sum(-1, keepdim=True), for_output, output_error.sum(-1, keepdim=True)], pace)
    return layers


def initial_layers(support: Tensor, targets: Tensor, size: int, generator: torch.Generator, *, in_span: bool) -> Layers:
    """A network of `size` hidden units, with weights in the ranges that `torch.nn.Linear` starts from."""
    d, classes = support.shape[-1], targets.shape[-1]
    if in_span:
        basis = span_basis(support)
        hidden = span_weights(basis, size, generator)
    else:
        basis = support.new_empty(*support.shape[:-2], 0, d)
        hidden = uniform((size, d), d, generator, support)
    hidden_bias = uniform((size, 1), d, generator, support)
    places = class_places(support, targets)
    output = places @ uniform((classes, size), size, generator, support)
    output_bias = places @ uniform((classes, 1), size, generator, support)
    return Layers(basis, hidden, hidden_bias, output, output_bias)


def logits(state: Layers, query: Tensor) -> Tensor:
    inputs = inner(query, state.basis) if state.basis.shape[-2] else query
    hidden = _tanh(inner(inputs, state.hidden) + state.hidden_bias.mT)
    return hidden @ state.output.mT + state.output_bias.mT


def _tanh(x: Tensor) -> Tensor:
    """In place, by way of the sigmoid, which torch computes several times faster on the CPU."""
    return x.mul_(2).sigmoid_().mul_(2).sub_(1)


@dataclass(eq=False, repr=False, kw_only=True)
class MLP(Head):
    """A penalised network with one hidden layer. Chowdhury et al., ICCV 2021.

    Full-batch Adam minimises the cross-entropy plus γ (‖W₁‖ + ‖W₂‖). Settings left at None come from the paper's
    table for a single one of its backbones, at the nearest way. Otherwise they are as given below.

    Parameters
    ----------
    epochs : int, optional
        The number of steps of Adam; 100.
    hidden_size : int, optional
        The number of tanh units; 512.
    learning_rate : float, optional
        Adam's rate; 5e-4.
    gamma : float, optional
        The weight of the penalty; 0.1.
    exact : bool, default=False
        Whether to train as the paper does: on all features, at a fixed rate. The default trains in the span of the
        examples, which is much faster, and slows down at the end.
    blocks, random_state, calibrate
        As for every `Head`: which backbone each column comes from, the seed, and whether `fit` cross-validates to
        make probabilities come true.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
        After `fit`, the labels in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from libfs.heads import MLP
    >>> features = [[4, 0, 1], [5, 1, 1], [0, 4, 1], [1, 5, 1]]
    >>> head = MLP(hidden_size=64, learning_rate=0.01).fit(features, ["fox", "fox", "owl", "owl"])
    >>> head.predict([[5, 1, 0], [1, 5, 0]]).tolist()
    ['fox', 'owl']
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
        """The paper's settings for this backbone and way, overruled by those that were given."""
        recipe = Recipe()
        if self.blocks is not None and len(self.blocks) == 1 and self.blocks[0].name in _PAPER_RECIPES:
            by_ways = dict(zip(_PAPER_WAYS, _PAPER_RECIPES[self.blocks[0].name]))
            nearest = min(by_ways, key=lambda paper_ways: abs(paper_ways - ways))
            recipe = by_ways[nearest]
        given = {name: getattr(self, name) for name in Recipe._fields if getattr(self, name) is not None}
        return recipe._replace(**given)

    def solve(self, support: Tensor, targets: Tensor) -> Layers:
        return fit(support, targets, self.recipe(targets.shape[-1]), self.generator(), exact=self.exact)

    def logits(self, state: Layers, query: Tensor) -> Tensor:
        return logits(state, query)
