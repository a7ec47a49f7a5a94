"""A backbone loaded and ready to run: pixels in, its blocks out."""

import threading
from functools import lru_cache

import torch
from torch import Tensor

from libfs.extractors.backbone import Backbone
from libfs.extractors.fused import build_stages
from libfs.extractors.fused.layers import Target
from libfs.extractors.taps import Tap

_LOADING = threading.Lock()


class Network:
    def __init__(self, backbone: Backbone, target: Target) -> None:
        self.outputs = backbone.outputs
        self.taps = {output: Tap(output) for output in self.outputs if output.stage is not None}
        self.parts = build_stages(backbone, target)
        mean, std = (torch.tensor(v, device=target.device) for v in (backbone.view.mean, backbone.view.std))
        # One value per column and channel, since torch is slow to broadcast along an axis of three.
        self.gain = (1 / (255 * std)).repeat(backbone.view.size, 1)
        self.offset = (-mean / std).repeat(backbone.view.size, 1)

    def __call__(self, pixels: Tensor) -> Tensor:
        """uint8 pixels [b, size, size, 3] to float32 features [b, width]."""
        x = torch.addcmul(self.offset, pixels.float(), self.gain).permute(0, 3, 1, 2)
        places, attention = {}, None
        for number, stage in enumerate(self.parts.stages):
            if self.parts.attention and self.taps and number == len(self.parts.stages) - 1:
                attention = self.parts.attention(x)
            x = stage(x)
            if any(output.stage == number for output in self.taps):
                places[number] = self.parts.places(x, number)
        blocks = [
            self.parts.finish(x).float() if output.stage is None else self.taps[output](places[output.stage], attention)
            for output in self.outputs
        ]
        return torch.cat(blocks, 1)


def shared_network(backbone: Backbone, target: Target) -> Network:
    """Loaded once per process, however often an extractor is cloned."""
    with _LOADING:
        return _recent_network(backbone, target)


def release_networks() -> None:
    _recent_network.cache_clear()


_recent_network = lru_cache(maxsize=64)(Network)
