"""A backbone loaded and ready to run: pixels in, its blocks out."""

from functools import lru_cache

import torch
from torch import Tensor

from libfs._support.forks import ForkSafeLock
from libfs._support.torch_settings import full_float32
from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone
from libfs.extractors.devices import Target
from libfs.extractors.encoder import Encoder
from libfs.extractors.fused.families import load_fused
from libfs.extractors.taps import Tap

_LOADING = ForkSafeLock()


class Network:
    """An encoder with the taps that pool its maps."""

    def __init__(self, backbone: Backbone, target: Target) -> None:
        self.backbone = backbone
        self.encoder = load_encoder(backbone, target)
        self.taps = {output: Tap(output) for output in backbone.outputs if output.stage is not None}

    def __call__(self, pixels: Tensor) -> Tensor:
        """uint8 pixels [b, size, size, 3] to float32 features [b, width]."""
        blocks = []
        with full_float32(pixels.device):
            encoding = self.encoder(pixels)
            for output in self.backbone.outputs:
                if output.stage is None:
                    blocks.append(encoding.pooled)
                else:
                    blocks.append(self.taps[output](encoding.maps[output.stage], encoding.attention))
        features = torch.cat(blocks, 1)
        if features.shape[1] != self.backbone.width:
            raise LibfsError(
                f"{self.backbone.name} gave {features.shape[1]:,} features where {self.backbone.width:,} were "
                "expected. Choose another backbone."
            )
        return features


@torch.no_grad()
def load_encoder(backbone: Backbone, target: Target) -> Encoder:
    """The fastest encoder that can run a pinned backbone. Only the library that it needs is imported."""
    if backbone.is_module:
        from libfs.extractors.general.module_encoder import ModuleEncoder

        return ModuleEncoder(backbone, target)
    if backbone.is_hf:
        from libfs.extractors.general.hf_encoder import HfEncoder

        return HfEncoder(backbone, target)
    if fused := load_fused(backbone, target):
        return fused

    from libfs.extractors.general.timm_encoder import TimmEncoder

    return TimmEncoder(backbone, target)


def shared_network(backbone: Backbone, target: Target) -> Network:
    """Loaded once per process, however often an extractor is cloned."""
    with _LOADING:
        return _recent_network(backbone, target)


def release_networks() -> None:
    """Free the memory of the networks that no runner is using."""
    _recent_network.cache_clear()


_recent_network = lru_cache(maxsize=64)(Network)
