"""The form that every method takes, in training and afterwards."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from libfs.heads import Head

State = dict[str, Tensor]

IMAGES_AT_ONCE = 128


class Inputs(NamedTuple):
    """Features are `width` wide. Rows hold `grid` x `grid` cells, which for an adapting method are pixels."""

    width: int
    grid: int
    classes: int


class Method(nn.Module):
    """Solves one episode at a time, differentiably. Networks run in `precision`, and heads in that of the rows."""

    precision = torch.float32
    # Set for Chen et al.'s further adaptation, whose random numbers it draws.
    adaptation: torch.Generator | None = None
    query_statistics = False

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.inputs = inputs

    def solve(self, support: Tensor, targets: Tensor) -> Any:
        """Learn from rows [n, d] and one-hot targets [n, c]. Without a `stock_head`, the result is a `State`."""
        raise NotImplementedError

    def logits(self, state: Any, query: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, support: Tensor, targets: Tensor, query: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The loss of an episode whose queries have `labels` [q], and their logits."""
        logits = self.logits(self.solve(support, targets), query)
        return self.loss(logits, labels), logits

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels)

    def stock_head(self) -> Head | None:
        """The head of `libfs.heads` that takes over after training, if one can."""
        return None

    def mixed(self, network: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        if self.precision == torch.float32:
            return network(inputs)
        with torch.autocast(inputs.device.type, self.precision, cache_enabled=False):
            return network(inputs).to(inputs.dtype)


def in_chunks(function: Callable[[Tensor], Tensor], rows: Tensor, size: int = IMAGES_AT_ONCE) -> Tensor:
    """Bounds the working memory. The chunks are of nearly equal size."""
    return torch.cat([function(chunk) for chunk in rows.tensor_split(-(-len(rows) // size))])
