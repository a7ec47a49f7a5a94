"""Training through a head that has a closed form: ProtoNet (Snell et al., 2017) and ridge (Bertinetto et al., 2019)."""

import torch
from torch import Tensor, nn

from libfs import heads
from libfs.heads import ridge
from libfs.heads.geometry import Linear, linear_logits
from libfs.heads.neighbours import fit_protonet
from libfs.training.methods.base import Inputs, Method


class ProtoNet(Method):
    def solve(self, support: Tensor, targets: Tensor) -> Linear:
        return fit_protonet(support, targets)

    def logits(self, state: Linear, query: Tensor) -> Tensor:
        return linear_logits(state, query)

    def stock_head(self) -> heads.Head:
        return heads.ProtoNet()


class LearnedRidge(Method):
    """The `ridge` head with a learned penalty and temperature, which start at its defaults."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.start = heads.Ridge()
        self.log_alpha = nn.Parameter(torch.tensor(self.start.alpha).log())
        self.log_temperature = nn.Parameter(torch.tensor(self.start.temperature).log())

    def solve(self, support: Tensor, targets: Tensor) -> Linear:
        return ridge.fit(self.start.prepare(support), targets, alpha=self.log_alpha.exp())

    def logits(self, state: Linear, query: Tensor) -> Tensor:
        return self.log_temperature.exp() * linear_logits(state, self.start.prepare(query))

    def stock_head(self) -> heads.Head:
        return heads.Ridge(alpha=self.log_alpha.exp().item(), temperature=self.log_temperature.exp().item())
