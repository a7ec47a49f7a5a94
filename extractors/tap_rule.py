"""`+taps`: which inner maps of any network to pool, and with what prior weights, by their relative depth."""

from collections import defaultdict
from dataclasses import replace
from typing import Literal, NamedTuple

from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone, Output
from libfs.extractors.catalog import BACKBONES, TRANSFORMER_DEPTHS, USUAL_WINDOW

TAPS_SUFFIX = "+taps"


class _Share(NamedTuple):
    """`depth` is a share of the network's stages."""

    depth: float
    pooling: Literal["mean", "covariance"]
    weight: float


# As in the catalogue, the covariance at three quarters of the depth weighs most. With the pooled vector's, the
# weights sum to 1, so that a backbone weighs as much in a library with its taps as without them.
_POOLED_WEIGHT = 0.25
_RULE = (
    _Share(1.00, "mean", 0.15),
    _Share(1.00, "covariance", 0.10),
    _Share(0.75, "covariance", 0.30),
    _Share(0.50, "covariance", 0.15),
    _Share(0.25, "mean", 0.05),
)
_PROJECTIONS = 64


def with_taps(backbone: Backbone) -> Backbone:
    """The backbone with taps after its pooled vector. One that has taps already stays as it is."""
    if backbone.tapped_stages:
        return backbone
    depth = _transformer_depth(backbone)
    channels = dict.fromkeys(range(1, depth + 1), backbone.width) if depth else _channels_by_stage(backbone)
    if not channels:
        raise LibfsError(f"{backbone.name} exposes no inner maps for taps to pool. Use it without taps.")

    stages = sorted(channels)
    weights: dict[tuple[int, Literal["mean", "covariance"]], float] = defaultdict(float)
    for share in _RULE:  # in a shallow network, several shares fall on one stage
        stage = stages[max(1, round(share.depth * len(stages))) - 1]
        weights[stage, share.pooling] += share.weight

    outputs = [replace(backbone.outputs[0], weight=_POOLED_WEIGHT)]
    for (stage, pooling), weight in weights.items():
        kept = channels[stage] if pooling == "mean" else min(_PROJECTIONS, channels[stage])
        attended = bool(depth) and stage > depth / 2
        outputs.append(
            Output(kept, False, stage, weight=weight, pooling=pooling, window=USUAL_WINDOW, attended=attended)
        )
    name, equals, file = backbone.name.partition("=")
    return replace(backbone, name=name + TAPS_SUFFIX + equals + file, outputs=tuple(outputs))


def _transformer_depth(backbone: Backbone) -> int:
    """The number of blocks of a catalogued transformer, whose fused encoder gives its attention. Otherwise 0."""
    for name, depth in TRANSFORMER_DEPTHS.items():
        if BACKBONES[name].architecture == backbone.architecture:
            return depth
    return 0


def _channels_by_stage(backbone: Backbone) -> dict[int, int]:
    if backbone.is_module:
        from libfs.extractors.general.module_encoder import module_shapes as shapes
    elif backbone.is_hf:
        from libfs.extractors.general.hf_encoder import hf_shapes as shapes
    else:
        from libfs.extractors.general.timm_encoder import timm_shapes as shapes
    return {stage: places.shape[-1] for stage, places in shapes(backbone).maps.items()}
