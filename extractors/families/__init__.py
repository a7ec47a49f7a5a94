"""ResNets, DenseNets and DINOv2 rewritten for inference, as lists of stages.

Each computes what timm's model computes, with fewer passes over memory. They are built from the weights alone,
since importing timm takes longer than loading them. Any other model runs as it is.
"""

import re
from collections.abc import Callable

import torch
from torch import Tensor

from libfs.extractors.backbone import Backbone
from libfs.extractors.catalog import is_catalogued
from libfs.extractors.families import densenet, dinov2, resnet
from libfs.extractors.families.stages import Stages, Weights
from libfs.extractors.layers import Target
from libfs.extractors.weights import read_state

_FAMILIES: dict[str, Callable[[Weights, Backbone, Target], Stages]] = {
    r"(wide_)?resnex?t\d+(_[\dxd]+|-scratch)?": resnet.build,
    r"densenet\d+": densenet.build,
    r"vit_(small|base|large)_patch14_dinov2": dinov2.build,
}


@torch.no_grad()
def build_stages(backbone: Backbone, target: Target) -> Stages:
    name = backbone.architecture.partition(".")[0]
    build = next((build for pattern, build in _FAMILIES.items() if re.fullmatch(pattern, name)), None)
    if build and is_catalogued(backbone) and backbone.weights is None:
        return build(Weights(read_state(backbone)), backbone, target)

    from libfs.extractors.models import load_model

    model = load_model(backbone)  # which renames and checks the weights of other origins
    if build:
        return build(Weights(model.state_dict()), backbone, target)
    # Weight standardisation and the like lose accuracy on rounded weights, so these stay in float32.
    model = model.to(target.device, memory_format=torch.channels_last)

    def run(x: Tensor) -> Tensor:
        half = target.dtype != torch.float32
        with torch.autocast(target.device.type, target.dtype, enabled=half, cache_enabled=False):
            return model(x)

    return Stages([run], lambda x: x)
