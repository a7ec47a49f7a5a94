"""RelationNet: a small network scores each pair of a class and a query. Sung et al., CVPR 2018."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from libfs._support.array_file import under
from libfs.extractors.scratch import conv_block, initialise, to_maps
from libfs.heads.geometry import class_means
from libfs.training.catalog import check_relation_adaptable
from libfs.training.methods.base import Inputs, Method, State, in_chunks
from libfs.training.methods.norms import remembering, use_episode_norms

_PAIRS_AT_ONCE = 2048
_ADAPTATION_STEPS = 100


class RelationModule(nn.Module):
    def __init__(self, channels: int, grid: int) -> None:
        super().__init__()
        self.grid, side, blocks = grid, grid, []
        padding = int(grid < 10)
        for inputs in (2 * channels, channels):
            side -= 2 - 2 * padding
            blocks.append(conv_block(inputs, channels, padding=padding, pool=side > 1))
            side = max(1, side // 2)
            if grid == 1:  # a pooled vector, of which a 3 x 3 kernel would use the centre alone
                blocks[-1][0] = nn.Conv2d(inputs, channels, 1)
        self.pairing: Any = blocks[0][0]
        self.body = nn.Sequential(
            blocks[0][1:], blocks[1], nn.Flatten(), nn.Linear(channels * side**2, 8), nn.ReLU(), nn.Linear(8, 1)
        )
        initialise(self)
        use_episode_norms(self)

    def forward(self, classes: Tensor, query: Tensor) -> Tensor:
        """Scores [q, c]. The first convolution is linear, so it runs on c + q maps in place of c q stacked pairs."""
        for_classes, for_queries = self.pairing.weight.chunk(2, 1)
        left = F.conv2d(to_maps(classes, self.grid), for_classes, self.pairing.bias, padding=self.pairing.padding)
        right = F.conv2d(to_maps(query, self.grid), for_queries, padding=self.pairing.padding)
        pairs = right.permute(0, 2, 3, 1)[:, None] + left.permute(0, 2, 3, 1)  # [q, c, h, w, channels]
        return self.body(pairs.flatten(0, 1).permute(0, 3, 1, 2)).view(len(query), len(classes))


class RelationNet(Method):
    """Batch norm takes its statistics from the pairs of classes and support images, or with `query_statistics`
    from the pairs being scored, as in the paper."""

    def __init__(self, inputs: Inputs, query_statistics: bool) -> None:
        super().__init__(inputs)
        self.query_statistics = query_statistics
        self.relation = RelationModule(inputs.width // inputs.grid**2, inputs.grid)

    def solve(self, support: Tensor, targets: Tensor) -> State:
        adapted = {} if self.adaptation is None else self._adapt(support, targets)
        return self._summarise(support, targets, adapted)

    def logits(self, state: State, query: Tensor) -> Tensor:
        if self.query_statistics:
            return self._scores(state, query)
        with remembering(self.relation, state):
            return in_chunks(lambda chunk: self._scores(state, chunk), query, _rows_at_once(state))

    def _summarise(self, support: Tensor, targets: Tensor, weights: State) -> State:
        state = {f"adapted/{key}": weight for key, weight in weights.items()}
        state["classes"] = class_means(support, targets)
        with remembering(self.relation, state):
            self._scores(state, support[:: -(-len(support) // _rows_at_once(state))])
        return state

    def _scores(self, state: State, rows: Tensor) -> Tensor:
        weights = under("adapted/", state)
        return self.mixed(lambda query: functional_call(self.relation, weights, (state["classes"], query)), rows)

    @torch.enable_grad()
    def _adapt(self, support: Tensor, targets: Tensor) -> State:
        """SGD on a copy of the weights. Each step splits every class anew: three fifths support, the rest queries."""
        labels, sizes = targets.argmax(1), targets.sum(0)
        check_relation_adaptable(int(sizes.min()))
        weights = {key: weight.detach().clone().requires_grad_() for key, weight in self.relation.named_parameters()}
        optimiser = torch.optim.SGD(weights.values(), 0.01, momentum=0.9, dampening=0.9, weight_decay=1e-3)
        for _ in range(_ADAPTATION_STEPS):
            order = torch.randperm(len(support), generator=self.adaptation).to(support.device)
            ranks = (targets[order].cumsum(0) * targets[order]).sum(1)  # from 1, within each class
            is_support = ranks <= (0.6 * sizes).round()[labels[order]]
            known, asked = order[is_support], order[~is_support]
            logits = self.logits(self._summarise(support[known], targets[known], weights), support[asked])
            optimiser.zero_grad()
            self.loss(logits, labels[asked]).backward()
            optimiser.step()
        return {key: weight.detach() for key, weight in weights.items()}


class RelationMSE(RelationNet):
    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.mse_loss(logits.sigmoid(), F.one_hot(labels, logits.shape[1]).to(logits.dtype))


def _rows_at_once(state: State) -> int:
    return max(1, _PAIRS_AT_ONCE // len(state["classes"]))
