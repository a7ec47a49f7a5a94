"""DenseNet (Huang et al., 2017).

Channels of a dense block vary little around large means, which half precision rounds away on smooth images.
So the stem runs in float32, and every block holds its channels minus their means.
"""

import torch
from torch import Tensor, nn

from libfs.extractors.backbone import Backbone
from libfs.extractors.fused.layers import Conv, Step, Target, max_pool, rectifier
from libfs.extractors.fused.stages import Stages, Weights, chain


def build(weights: Weights, _: Backbone, target: Target) -> Stages:
    weights = weights.under("features")
    stages = [chain(weights.fused("conv0", "norm0", Target(target.device, torch.float32), stride=2), max_pool)]
    for number, block in enumerate(weights.numbered("denseblock", 1), 1):
        last_norm = "norm5" if number == 4 else f"transition{number}.norm"
        means = weights[f"{last_norm}.running_mean"].to(target.dtype).float()
        layers = (_layer(layer, means, target) for layer in block.numbered("denselayer", 1))
        stages.append(
            chain(_entry(weights, number, means, target), *layers, _rectify(weights, last_norm, means, target))
        )
    return Stages(stages)


def _entry(weights: Weights, number: int, means: Tensor, target: Target) -> Step:
    if number == 1:
        offset = means[: len(weights["conv0.weight"]), None, None].to(target.device, copy=True)
        return lambda x: (x - offset).to(target.dtype)
    kernel = weights[f"transition{number - 1}.conv.weight"]
    # Averaging commutes with the 1 x 1 convolution, and leaves it a quarter of the work.
    return chain(nn.AvgPool2d(2), Conv(kernel, -means[: len(kernel)], target))


def _layer(weights: Weights, means: Tensor, target: Target) -> Step:
    kernel = weights["conv2.weight"]
    own_means = means[len(weights["norm1.weight"]) :][: len(kernel)]
    body = chain(
        _rectify(weights, "norm1", means, target),
        weights.fused("conv1", "norm2", target),
        Conv(kernel, -own_means, target),
    )
    return lambda x: torch.cat([x, body(x)], 1)


def _rectify(weights: Weights, norm: str, means: Tensor, target: Target) -> Step:
    scale, shift = weights.affine(norm)
    return rectifier(scale, shift + scale * means[: len(scale)], target)
