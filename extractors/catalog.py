"""The backbones and libraries that have a short name."""

import re

from libfs.extractors.backbone import Backbone, Output, View

_BIT_VIEW = View(mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))
_DINO_VIEW = View(interpolation="bicubic")


def _pooled(name: str, architecture: str, view: View, width: int, *, nonnegative: bool) -> Backbone:
    return Backbone(name, architecture, view, (Output(width, nonnegative),), storage="float16")


_PAPER = tuple(
    _pooled(name, f"{name}.tv_in1k", View(), width, nonnegative=True)
    for name, width in [
        ("resnet18", 512),
        ("resnet34", 512),
        ("resnet50", 2048),
        ("resnet101", 2048),
        ("resnet152", 2048),
        ("densenet121", 1024),
        ("densenet161", 2208),
        ("densenet169", 1664),
        ("densenet201", 1920),
    ]
)
_BIT = tuple(
    _pooled(f"bit-{size}", f"resnetv2_{size}_bit.goog_in21k", _BIT_VIEW, width, nonnegative=True)
    for size, width in [("50x1", 2048), ("101x3", 6144), ("152x4", 8192)]
)
_DINO = tuple(
    _pooled(f"dinov2-{size}", f"vit_{size}_patch14_dinov2.lvd142m", _DINO_VIEW, width, nonnegative=False)
    for size, width in [("small", 384), ("base", 768), ("large", 1024)]
)

BACKBONES: dict[str, Backbone] = {backbone.name: backbone for backbone in (*_PAPER, *_BIT, *_DINO)}

LIBRARIES: dict[str, tuple[Backbone, ...]] = {
    "default": (BACKBONES["dinov2-small"], BACKBONES["resnet18"]),
    "paper": _PAPER,
    "bit": _BIT,
}


def licence(backbone: Backbone) -> str:
    """The licence field that timm gives these weights."""
    if any(backbone.architecture == known.architecture for known in BACKBONES.values()):
        return "BSD-3-Clause" if re.match(r"resnet\d", backbone.architecture) else "Apache-2.0"
    import timm

    return timm.get_pretrained_cfg(backbone.architecture).license or "see the model card"
