"""MatchingNet with full-context embedding. Vinyals et al., NeurIPS 2016."""

import torch
from torch import Tensor, nn

from libfs.heads import Matching
from libfs.heads.geometry import Examples
from libfs.training.methods.base import Inputs, Method, State


class MatchingNet(Method):
    """An LSTM embeds the support as a sequence, and each query reads it by attention once per support image."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.context = nn.LSTM(inputs.width, inputs.width, bidirectional=True)
        self.reader = nn.LSTMCell(2 * inputs.width, inputs.width)

    def solve(self, support: Tensor, targets: Tensor) -> State:
        order = targets.argmax(1).argsort(stable=True)
        forwards, backwards = self.context(support[order])[0].chunk(2, -1)
        return {"support": support[order] + forwards + backwards, "targets": targets[order]}

    def logits(self, state: State, query: Tensor) -> Tensor:
        examples = Examples(**state)
        hidden, cell = query, torch.zeros_like(query)
        for _ in range(len(examples.support)):
            read = (hidden @ examples.support.T).softmax(1) @ examples.support
            hidden, cell = self.reader(torch.cat([query, read], 1), (hidden, cell))
            hidden = hidden + query
        return Matching().logits(examples, hidden)
