"""MAML: a starting point from which a few gradient steps solve an episode. Finn et al., ICML 2017."""

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad
from torch.nn import functional as F

from libfs._support.array_file import under
from libfs.extractors.scratch import to_maps
from libfs.heads.geometry import row_weights
from libfs.training.catalog import check_maml_ways
from libfs.training.methods.base import Inputs, Method, State, in_chunks
from libfs.training.methods.norms import remembering, use_episode_norms

_ADAPTATION_STEPS = 100


class MAML(Method):
    """Queries are normalised by the support's statistics, or with `query_statistics` by their own, as in the paper."""

    second_order = True

    def __init__(
        self,
        inputs: Inputs,
        network: nn.Module,
        inner_steps: int,
        inner_rate: float,
        zero_classifier: bool,
        query_statistics: bool,
    ) -> None:
        super().__init__(inputs)
        self.inner_steps, self.inner_rate, self.query_statistics = inner_steps, inner_rate, query_statistics
        classifier = nn.Linear(inputs.width, inputs.classes)
        nn.init.zeros_(classifier.bias)
        if zero_classifier:  # labels are drawn afresh in each episode, so random starting weights are only noise
            nn.init.zeros_(classifier.weight)
        self.model = nn.Sequential(network, classifier)
        use_episode_norms(self.model)

    def solve(self, support: Tensor, targets: Tensor) -> State:
        check_maml_ways(self.inputs.classes, targets.shape[1])

        def support_loss(weights: State) -> Tensor:
            return F.cross_entropy(self._run(weights, support), targets, reduction="none") @ row_weights(targets)[:, 0]

        weights: State = {key: weight for key, weight in self.model.named_parameters() if weight.requires_grad}
        for _ in range(self.inner_steps if self.adaptation is None else _ADAPTATION_STEPS):
            with torch.set_grad_enabled(self.second_order and torch.is_grad_enabled()):
                gradients = grad(support_loss)(weights)
            weights = {key: weight.add(gradients[key], alpha=-self.inner_rate) for key, weight in weights.items()}
        state = {f"adapted/{key}": weight for key, weight in weights.items()}
        with remembering(self.model, state):
            self._run(weights, support)
        return state

    def logits(self, state: State, query: Tensor) -> Tensor:
        weights = under("adapted/", state)
        if self.query_statistics:
            return self._run(weights, query)
        with remembering(self.model, state):
            return in_chunks(lambda chunk: self._run(weights, chunk), query)

    def _run(self, weights: State, pixels: Tensor) -> Tensor:
        return self.mixed(lambda x: functional_call(self.model, weights, x), to_maps(pixels, self.inputs.grid))


class FirstOrderMAML(MAML):
    """Treats the inner gradients as constants."""

    second_order = False
