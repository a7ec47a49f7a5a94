"""Big Transfer's ResNet (Kolesnikov et al., 2020), with its weights standardised once and not on every pass."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from libfs.extractors.backbone import Backbone
from libfs.extractors.fused.layers import Conv, Step, Target
from libfs.extractors.fused.stages import Stages, Weights, average, chain

_GROUPS = 32


def build(weights: Weights, _: Backbone, target: Target) -> Stages:
    stages = [chain(target.put, _conv(weights["stem.conv.weight"], target, 2), nn.ZeroPad2d(1), nn.MaxPool2d(3, 2))]
    for index, stage in enumerate(weights.numbered("stages.", 0)):
        first, *others = stage.numbered("blocks.", 0)
        stages.append(chain(_block(first, 2 if index else 1, target), *(_block(own, 1, target) for own in others)))
    return Stages(stages, chain(_rectify(weights, "norm", target), average))


def _block(weights: Weights, stride: int, target: Target) -> Step:
    enter, last = _rectify(weights, "norm1", target), _conv(weights["conv3.weight"], target)
    body = chain(
        _conv(weights["conv1.weight"], target),
        _rectify(weights, "norm2", target),
        _conv(weights["conv2.weight"], target, stride),
        _rectify(weights, "norm3", target),
    )
    if "downsample.conv.weight" not in weights:
        return lambda x: last(body(enter(x)), x)
    shortcut = _conv(weights["downsample.conv.weight"], target, stride)
    return chain(enter, lambda x: last(body(x), shortcut(x)))


def _conv(kernel: Tensor, target: Target, stride: int = 1) -> Conv:
    return Conv(F.layer_norm(kernel, kernel.shape[1:], eps=1e-8), torch.zeros(len(kernel)), target, stride=stride)


def _rectify(weights: Weights, norm: str, target: Target) -> Step:
    scale, shift = (target.keep(weights[f"{norm}.{part}"]) for part in ("weight", "bias"))
    return lambda x: F.group_norm(x, _GROUPS, scale, shift).relu_()
