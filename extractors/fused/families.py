"""Which fused encoder runs which architecture."""

import re
import zlib
from collections.abc import Callable

from torch import Tensor

from libfs.errors import LibfsError
from libfs.extractors.backbone import IMAGE_TOWERS, SIGLIP2_BASE, Backbone
from libfs.extractors.devices import Target
from libfs.extractors.encoder import Encoder
from libfs.extractors.fused.bit import BigTransfer
from libfs.extractors.fused.densenet import DenseNet
from libfs.extractors.fused.dinov2 import DinoV2
from libfs.extractors.fused.resnet import ResNet
from libfs.extractors.fused.siglip import Siglip
from libfs.extractors.fused.state import State
from libfs.extractors.weights import read_state

Family = Callable[[Backbone, Target, State], Encoder]

_TIMM_FAMILIES: dict[str, Family] = {
    r"(wide_)?resnex?t\d+(_[\dxd]+|-scratch)?": ResNet,
    r"densenet\d+": DenseNet,
    r"resnetv2_\d+x\d_bit": BigTransfer,
    r"vit_(small|base|large)_patch14_dinov2": DinoV2,
}
# Weights with one of these checksums of names and shapes are whole, and need no other check.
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
    SIGLIP2_BASE: 0x64764A31,
}
_UNUSED = re.compile(r"(fc|classifier|head)\.|.*num_batches_tracked")


def layout_of(state: dict[str, Tensor]) -> int:
    """A checksum of the names and shapes of the tensors, apart from a classifier's."""
    shapes = [(name, *state[name].shape) for name in sorted(state) if not _UNUSED.match(name)]
    return zlib.crc32(str(shapes).encode())


def load_fused(backbone: Backbone, target: Target) -> Encoder | None:
    """The backbone's fused encoder, or None if its architecture has none."""
    if backbone.architecture == SIGLIP2_BASE:
        return Siglip(backbone, target, _siglip_state(backbone))
    name = backbone.architecture.partition(".")[0]
    for pattern, family in _TIMM_FAMILIES.items():
        if re.fullmatch(pattern, name):
            return family(backbone, target, _timm_state(backbone, LAYOUTS.get(name)))
    return None


def _timm_state(backbone: Backbone, layout: int | None) -> State:
    if layout is not None:
        state = read_state(backbone)
        if layout_of(state) == layout:
            return State.in_float32(state)

    from libfs.extractors.models import load_model

    model = load_model(backbone)  # which renames tensors, and refuses those that do not fit
    return State(model.state_dict())


def _siglip_state(backbone: Backbone) -> State:
    state = read_state(backbone, prefixes=(IMAGE_TOWERS[backbone.architecture],))
    if layout_of(state) != LAYOUTS[backbone.architecture]:
        raise LibfsError(
            f"the weights of {backbone.name} do not fit {backbone.architecture}: their `vision_model` tensors have "
            "other names or shapes. Give a file of that model."
        )
    return State.in_float32(state).under("vision_model")
