"""A backbone loaded and ready to run: pixels in, its blocks out."""

import threading
from functools import lru_cache
from typing import Any

import timm
import torch
from torch import Tensor

from libfs.errors import LibfsError
from libfs.extractors import scratch
from libfs.extractors.backbone import Backbone
from libfs.extractors.families import rewrite
from libfs.extractors.layers import Target
from libfs.extractors.taps import Tap
from libfs.extractors.weights import read_state

_LOADING = threading.Lock()


class Network:
    def __init__(self, backbone: Backbone, target: Target) -> None:
        self.outputs = backbone.outputs
        self.taps = {output: Tap(output) for output in self.outputs if output.stage is not None}
        with torch.no_grad():
            self.parts = rewrite(load_model(backbone), target)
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
                places[number] = self.parts.places(x, number).clone()  # the next stage may overwrite its input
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


def load_model(backbone: Backbone) -> Any:
    """The model in eval mode with every weight loaded, and without its classifier."""
    with torch.random.fork_rng(devices=[]):
        own = scratch.build(backbone.architecture)
    state = {} if backbone.is_pixels else read_state(backbone)
    if own is not None:
        own.load_state_dict(state)
        return own.eval().requires_grad_(False)
    config = timm.get_pretrained_cfg(backbone.architecture)
    heads = [config.classifier] if isinstance(config.classifier, str) else list(config.classifier or ())
    state = {key: value for key, value in state.items() if key.rpartition(".")[0] not in heads}
    # timm loads strictly only when the model has as many classes as its configuration says.
    overlay = {"state_dict": state, "num_classes": 0, "label_offset": 0, "custom_load": False}
    resized = config.fixed_input_size and config.input_size[-1] != backbone.view.size
    try:
        if not state:
            raise RuntimeError("the file holds no tensors")
        with torch.random.fork_rng(devices=[]):
            model = timm.create_model(
                backbone.architecture,
                pretrained=True,
                num_classes=0,
                pretrained_cfg_overlay=overlay,
                img_size=backbone.view.size if resized else None,
            )
    except (RuntimeError, KeyError) as error:
        reason = " ".join(str(error).split())[:200]
        raise LibfsError(f"the weights of {backbone.name} do not fit {backbone.architecture}: {reason}") from error
    return model.eval().requires_grad_(False)
