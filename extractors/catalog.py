"""The backbones and libraries that have a short name."""

import re
from dataclasses import replace
from typing import NamedTuple

from libfs.extractors.backbone import SIGLIP2_BASE, Backbone, Output, View

# The deviation of a tap's Gaussian window, as a share of the map's side.
USUAL_WINDOW = 0.25

_HALVES = (0.5, 0.5, 0.5)
_BIT_VIEW = View(mean=_HALVES, std=_HALVES)
_DINO_VIEW = View(interpolation="bicubic")
_SIGLIP_VIEW = View(resize=None, mean=_HALVES, std=_HALVES)


# Plain backbones, which give their pooled vector.


def _plain(name: str, architecture: str, view: View, width: int, *, nonnegative: bool) -> Backbone:
    return Backbone(name, architecture, view, (Output(width, nonnegative),), storage="float16")


_PAPER = tuple(
    _plain(name, f"{name}.tv_in1k", View(), width, nonnegative=True)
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
    _plain(f"bit-{size}", f"resnetv2_{size}_bit.goog_in21k", _BIT_VIEW, width, nonnegative=True)
    for size, width in [("50x1", 2048), ("101x3", 6144), ("152x4", 8192)]
)
_DINO = tuple(
    _plain(f"dinov2-{size}", f"vit_{size}_patch14_dinov2.lvd142m", _DINO_VIEW, width, nonnegative=False)
    for size, width in [("small", 384), ("base", 768), ("large", 1024)]
)
_SIGLIP = _plain("siglip2-base", SIGLIP2_BASE, _SIGLIP_VIEW, 768, nonnegative=False)

BACKBONES: dict[str, Backbone] = {backbone.name: backbone for backbone in (*_PAPER, *_BIT, *_DINO, _SIGLIP)}
# The transformers above, by their number of blocks. Their taps may be `attended`.
TRANSFORMER_DEPTHS = {"dinov2-small": 12, "dinov2-base": 12, "dinov2-large": 24, "siglip2-base": 12}


# Library members, which give taps. Each block has a prior weight, and the usual spread of varied photos.


def _member(name: str, size: int, *outputs: Output, interpolation: str = "bicubic") -> Backbone:
    """A plain backbone with these outputs. It sees the whole image, so that nothing at the edges is lost."""
    plain = BACKBONES[name]
    view = replace(plain.view, size=size, resize=None, interpolation=interpolation)
    return replace(plain, name=f"{name}@{size}", view=view, outputs=outputs)


def _pooled(channels: int, *, weight: float, spread: float) -> Output:
    return Output(channels, nonnegative=False, weight=weight, spread=spread)


def _mean(
    stage: int,
    channels: int,
    *,
    weight: float,
    spread: float,
    nonnegative: bool = False,
    window: float | None = USUAL_WINDOW,
    attended: bool = False,
) -> Output:
    return Output(channels, nonnegative, stage, weight=weight, spread=spread, window=window, attended=attended)


def _covariance(stage: int, projections: int, *, weight: float, spread: float, attended: bool = False) -> Output:
    return replace(_mean(stage, projections, weight=weight, spread=spread, attended=attended), pooling="covariance")


def _dinov2_at_280(name: str) -> Backbone:
    width = BACKBONES[name].width
    return _member(
        name,
        280,
        _pooled(width, weight=0.20, spread=0.83),
        _mean(12, width, weight=0.20, spread=0.74, attended=True),
        _covariance(12, 72, weight=0.10, spread=0.17, attended=True),
        _covariance(9, 96, weight=0.25, spread=0.11, attended=True),
        _mean(9, width, weight=0.01, spread=0.25, window=None),
    )


_DINOV2_AT_140 = _member(
    "dinov2-small",
    140,
    _pooled(384, weight=0.20, spread=0.83),
    _mean(12, 384, weight=0.20, spread=0.74, attended=True),
    _covariance(12, 64, weight=0.10, spread=0.20, attended=True),
    _covariance(9, 64, weight=0.25, spread=0.15, attended=True),
    _mean(9, 384, weight=0.01, spread=0.25, window=None),
)
_RESNET = _member(
    "resnet18",
    128,
    _mean(1, 64, weight=0.01, spread=0.01, nonnegative=True),
    _covariance(3, 64, weight=0.06, spread=0.20),
    Output(256, nonnegative=True, stage=3, grid=3, weight=0.02, spread=0.09, window=1 / 6, power=3),
    _mean(4, 512, weight=0.02, spread=0.33, nonnegative=True),
)
_DENSENET = _member(
    "densenet121",
    128,
    _mean(1, 256, weight=0.01, spread=0.02, nonnegative=True),
    _covariance(2, 48, weight=0.09, spread=0.04),
    _mean(4, 1024, weight=0.03, spread=0.33, nonnegative=True),
)

_SIGLIP_AT_224 = _member(
    "siglip2-base",
    224,
    _pooled(768, weight=0.30, spread=0.42),
    _mean(12, 768, weight=0.42, spread=0.42, attended=True),
    _covariance(12, 64, weight=0.06, spread=0.11, attended=True),
    _covariance(9, 64, weight=0.20, spread=0.115, attended=True),
    _mean(9, 768, weight=0.16, spread=0.42),
    interpolation="bilinear",
)


def _in_int8(transformer: Backbone) -> Backbone:
    return replace(transformer, allows_int8=True)


LIBRARIES: dict[str, tuple[Backbone, ...]] = {
    "default": (_in_int8(_SIGLIP_AT_224), _in_int8(_dinov2_at_280("dinov2-small")), _RESNET, _DENSENET),
    "small": (_dinov2_at_280("dinov2-small"), _RESNET, _DENSENET),
    "fast": (_in_int8(_DINOV2_AT_140), _RESNET),
    "large": (_in_int8(_SIGLIP_AT_224), _in_int8(_dinov2_at_280("dinov2-base")), _RESNET, _DENSENET),
    "paper": _PAPER,
    "bit": _BIT,
}
# The time that these members take, in relation to each other. `fit` may drop those that a task does not need.
TRANSFORMER_COSTS = {"siglip2-base@224": 1.35, "dinov2-small@280": 1.0, "dinov2-base@280": 2.9}
COSTS = TRANSFORMER_COSTS | {"resnet18@128": 0.1, "densenet121@128": 0.15}
MEMBERS: dict[str, Backbone] = BACKBONES | {member.name: member for library in LIBRARIES.values() for member in library}


# The published weights that these names stand for.


class Release(NamedTuple):
    """A repository's commit, the SHA-256 of its weights file and, where known, `Checkpoint.tensors_digest`."""

    revision: str
    digest: str
    tensors_digest: str = ""


RELEASES: dict[str, Release] = {
    "resnet18.tv_in1k": Release(
        "bbd144b3e5565108aad885f145491d11bc6ce807",
        "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81",
        "d700da15eeef47c1da7f10007fab0fd8ca00a24567e68694e751800d1287a799",
    ),
    "resnet34.tv_in1k": Release(
        "1b7b21cca82ff974d341713f777bf740c2db38c4",
        "0bb82595a564991a9d424708b33f5d843f5aaed7f6c0886ff10849ff97022235",
    ),
    "resnet50.tv_in1k": Release(
        "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
        "5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888",
    ),
    "densenet121.tv_in1k": Release(
        "f0d0f2698a02cb133b09d48396db6e1e46fe9f3b",
        "c894c6d9caa317a8ca1942986dee7a16a86c77734a4d691d2abe05389cfef358",
        "cd2568e693530cbfe381315997457d46c0724b4338c6f4a0336e7cd8c3cdab51",
    ),
    "densenet201.tv_in1k": Release(
        "8d2e0f14ef7363343a1a15d6535db01e161ab3a9",
        "0f5db56213cd09ba5b4c53ddcdab0ae1c9a11bbd8fc07f0da71b0c099b2fd971",
    ),
    "vit_small_patch14_dinov2.lvd142m": Release(
        "4610ca143709d58a633b6397a74412c2c3842454",
        "04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
        "8afdf23b2f95de72826194ee57751ea448464d331d5189efe16396168f20b7dc",
    ),
    "vit_base_patch14_dinov2.lvd142m": Release(
        "4685c99dabffe5affac90bd99dbffd25801ae58d",
        "55cbb5d887b336d430e649c277b85a1429e724871f9d02ac16203235886d8c7b",
        "3a239558a2e6d588c9da5eaa86361b3e807d804a38e256c39fd1ec87cea50cf8",
    ),
    "vit_large_patch14_dinov2.lvd142m": Release(
        "4741e1cafbf45415e77074bb0cb42dba76c8684a",
        "0424a5d1b515278cba3c6640ccbeaacc41de59d3a93df0dd5e494285eea2b355",
    ),
    SIGLIP2_BASE: Release(
        "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
        "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
        "a5110b0633a39ed16b3d72c47c108f903cd61f6dca2c04fad3b22305bbab0ff9",
    ),
}


def is_catalogued(backbone: Backbone) -> bool:
    """Whether the architecture is known without importing timm."""
    return any(backbone.architecture == known.architecture for known in BACKBONES.values())


def licence(backbone: Backbone) -> str:
    """The licence field that the publisher gives these weights."""
    if is_catalogued(backbone):
        return "BSD-3-Clause" if re.match(r"resnet\d", backbone.architecture) else "Apache-2.0"
    if backbone.is_hf:
        return "see the model card"
    import timm

    config = None if backbone.is_module else timm.get_pretrained_cfg(backbone.architecture)
    return (config.license or "see the model card") if config else "your own"
