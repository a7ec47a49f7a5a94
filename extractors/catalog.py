"""The backbones and libraries that have a short name."""

import re
from dataclasses import replace
from typing import Any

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


def _tapped(name: str, size: int, *outputs: Output) -> Backbone:
    """A library member that sees the whole image, so that nothing at the edges is lost."""
    view = View(size, resize=None, interpolation="bicubic")
    return replace(BACKBONES[name], name=f"{name}@{size}", view=view, outputs=outputs)


def _mean(stage: int, channels: int, weight: float, spread: float, *, nonnegative: bool = True, **more: Any) -> Output:
    return Output(channels, nonnegative, stage, weight=weight, spread=spread, **{"window": 0.25, **more})


def _covariance(stage: int, channels: int, weight: float, spread: float, *, attended: bool = False) -> Output:
    return _mean(stage, channels, weight, spread, nonnegative=False, pooling="covariance", attended=attended)


def _dinov2(name: str, size: int, last: tuple[int, float], inner: tuple[int, float]) -> Backbone:
    """`last` and `inner` give the projections and the spread of the two covariances."""
    width = BACKBONES[name].width
    return _tapped(
        name,
        size,
        Output(width, nonnegative=False, weight=0.20, spread=0.83),
        _mean(12, width, 0.20, 0.74, nonnegative=False, attended=True),
        _covariance(12, last[0], 0.10, last[1], attended=True),
        _covariance(9, inner[0], 0.25, inner[1], attended=True),
        _mean(9, width, 0.01, 0.25, nonnegative=False, window=None),
    )


_RESNET = _tapped(
    "resnet18",
    128,
    _mean(1, 64, 0.01, 0.01),
    _covariance(3, 64, 0.06, 0.20),
    _mean(3, 256, 0.02, 0.09, window=1 / 6, grid=3, power=3),
    _mean(4, 512, 0.02, 0.33),
)
_DENSENET = _tapped(
    "densenet121", 128, _mean(1, 256, 0.01, 0.02), _covariance(2, 48, 0.09, 0.04), _mean(4, 1024, 0.03, 0.33)
)

LIBRARIES: dict[str, tuple[Backbone, ...]] = {
    "default": (_dinov2("dinov2-small", 280, (72, 0.17), (96, 0.11)), _RESNET, _DENSENET),
    "fast": (_dinov2("dinov2-small", 140, (64, 0.20), (64, 0.15)), _RESNET),
    "large": (_dinov2("dinov2-base", 280, (72, 0.17), (96, 0.11)), _RESNET, _DENSENET),
    "paper": _PAPER,
    "bit": _BIT,
}


MEMBERS: dict[str, Backbone] = BACKBONES | {member.name: member for own in LIBRARIES.values() for member in own}


def is_catalogued(backbone: Backbone) -> bool:
    """Whether the architecture is known without importing timm."""
    return any(backbone.architecture == known.architecture for known in BACKBONES.values())


def licence(backbone: Backbone) -> str:
    """The licence field that timm gives these weights."""
    if is_catalogued(backbone):
        return "BSD-3-Clause" if re.match(r"resnet\d", backbone.architecture) else "Apache-2.0"
    import timm

    return timm.get_pretrained_cfg(backbone.architecture).license or "see the model card"
