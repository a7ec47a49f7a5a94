"""ResNets, DenseNets, BiT and DINOv2 rewritten for inference, as lists of stages.

Each computes what timm's model computes, with fewer passes over memory. They are built from the weights alone,
since importing timm takes longer than loading them. Any other model runs as it is.
"""

import re
import zlib
from collections.abc import Callable

import torch
from torch import Tensor

from libfs.extractors.backbone import Backbone
from libfs.extractors.fused import bit, densenet, dinov2, resnet
from libfs.extractors.fused.layers import Target
from libfs.extractors.fused.stages import Stages, Weights
from libfs.extractors.weights import read_state

_FAMILIES: dict[str, Callable[[Weights, Backbone, Target], Stages]] = {
    r"(wide_)?resnex?t\d+(_[\dxd]+|-scratch)?": resnet.build,
    r"densenet\d+": densenet.build,
    r"resnetv2_\d+x\d_bit": bit.build,
    r"vit_(small|base|large)_patch14_dinov2": dinov2.build,
}
# Weights with one of these checksums of names and shapes are whole, and need no check by timm.
LAYOUTS = {
    "resnet18": 0xA536B4D9,
    "resnet34": 0x88F03A62,
    "resnet50": 0x50CD3FC4,
    "resnet101": 0x5B6284EB,
    "resnet152": 0xA50889AD,
    "densenet121": 0x8A27C6EE,
    "densenet161": 0xA92CED83,
    "densenet169": 0xB42F1D10,
    "densenet201": 0xC72BF499,
    "resnetv2_50x1_bit": 0x2113EEA7,
    "resnetv2_101x3_bit": 0x8EC21061,
    "resnetv2_152x4_bit": 0x07D5B64B,
    "vit_small_patch14_dinov2": 0xD96914F7,
    "vit_base_patch14_dinov2": 0x5E31693E,
    "vit_large_patch14_dinov2": 0xF5B827F3,
}


def layout_of(state: dict[str, Tensor]) -> int:
    used = sorted(key for key in state if not re.match(r"(fc|classifier|head)\.|.*num_batches_tracked", key))
    return zlib.crc32(str([(key, *state[key].shape) for key in used]).encode())


@torch.no_grad()
def build_stages(backbone: Backbone, target: Target) -> Stages:
    name = backbone.architecture.partition(".")[0]
    build = next((build for pattern, build in _FAMILIES.items() if re.fullmatch(pattern, name)), None)
    if build and name in LAYOUTS and layout_of(state := read_state(backbone)) == LAYOUTS[name]:
        return build(Weights({key: tensor.float() for key, tensor in state.items()}), backbone, target)

    from libfs.extractors.models import load_model

    model = load_model(backbone)  # which renames tensors, and refuses those that do not fit
    if build:
        return build(Weights(model.state_dict()), backbone, target)
    # Layers such as weight standardisation lose accuracy on rounded weights, so these stay in float32.
    model = model.to(target.device, memory_format=torch.channels_last)

    def run(x: Tensor) -> Tensor:
        with torch.autocast(target.device.type, target.dtype, enabled=target.dtype != torch.float32):
            return model(x)

    return Stages([run], lambda x: x)
