"""Batch norm whose statistics come from the support set, so that one query cannot sway another."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from libfs.training.methods.base import State


class EpisodeNorm(nn.Module):
    """Keeps no running statistics. It uses the batch's own, except under `remembering`."""

    def __init__(self, name: str, original: nn.BatchNorm2d) -> None:
        super().__init__()
        self.key, self.eps = f"statistics/{name}", original.eps
        self.weight, self.bias = original.weight, original.bias
        self.activation = getattr(original, "act", nn.Identity())  # timm joins some norms to theirs
        self.memory: State | None = None

    def forward(self, maps: Tensor) -> Tensor:
        if self.memory is None and maps.numel() > maps.shape[1]:
            return self.activation(F.batch_norm(maps, None, None, self.weight, self.bias, True, 0.0, self.eps))
        memory = {} if self.memory is None else self.memory
        if self.key not in memory:
            memory[self.key] = torch.stack(torch.var_mean(maps.to(self.weight.dtype), (0, 2, 3), correction=0))
        variance, mean = memory[self.key]
        scale = self.weight * (variance + self.eps).rsqrt()
        scale, shift = torch.stack([scale, self.bias - mean * scale]).to(maps.dtype)[..., None, None]
        return self.activation(torch.addcmul(shift, maps, scale))


def use_episode_norms(network: nn.Module) -> None:
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.BatchNorm2d):
            network.set_submodule(name, EpisodeNorm(name, layer))


@contextmanager
def remembering(network: nn.Module, memory: State | None) -> Iterator[None]:
    """Each norm takes its statistics from `memory`, where the first batch to pass leaves them."""
    norms = [layer for layer in network.modules() if isinstance(layer, EpisodeNorm)]
    for norm in norms:
        norm.memory = memory
    try:
        yield
    finally:
        for norm in norms:
            norm.memory = None
