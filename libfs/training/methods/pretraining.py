"""Baseline and Baseline++: plain classification of the base classes. Chen et al., ICLR 2019."""

from torch import Tensor, nn

from libfs import heads
from libfs.heads.geometry import cosines, lengths
from libfs.training.methods.base import Inputs, Method


class LinearPretraining(Method):
    """A batch is an episode without support. The base classifier is dropped after training."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.classifier = nn.Linear(inputs.width, inputs.classes)
        nn.init.zeros_(self.classifier.bias)

    def solve(self, support: Tensor, targets: Tensor) -> None:
        return None

    def logits(self, state: None, query: Tensor) -> Tensor:
        return self.classifier(query)

    def stock_head(self) -> heads.Head:
        return heads.Baseline()


class CosinePretraining(LinearPretraining):
    def __init__(self, inputs: Inputs, scale: float) -> None:
        super().__init__(inputs)
        self.scale = scale
        self.classifier = nn.Linear(inputs.width, inputs.classes, bias=False)
        self.gains = nn.Parameter(lengths(self.classifier.weight.detach())[:, 0])

    def logits(self, state: None, query: Tensor) -> Tensor:
        return self.scale * self.gains * cosines(query, self.classifier.weight)

    def stock_head(self) -> heads.Head:
        return heads.BaselinePlusPlus()
