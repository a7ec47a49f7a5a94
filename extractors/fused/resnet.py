"""ResNet (He et al., 2016), its wide variants and ResNeXt, with one call per convolution."""

from libfs.extractors.backbone import Backbone
from libfs.extractors.fused.layers import Step, Target, max_pool
from libfs.extractors.fused.stages import Stages, Weights, chain


def build(weights: Weights, _: Backbone, target: Target) -> Stages:
    stages = [chain(target.put, weights.fused("conv1", "bn1", target, stride=2), max_pool)]
    for index, layer in enumerate(weights.numbered("layer", 1)):
        first, *others = layer.numbered("", 0)
        stages.append(chain(_block(first, 2 if index else 1, target), *(_block(own, 1, target) for own in others)))
    return Stages(stages)


def _block(weights: Weights, stride: int, target: Target) -> Step:
    if "conv3.weight" in weights:
        groups = len(weights["conv1.weight"]) // weights["conv2.weight"].shape[1]
        middle = weights.fused("conv2", "bn2", target, stride=stride, groups=groups)
        body, last = chain(weights.fused("conv1", "bn1", target), middle), weights.fused("conv3", "bn3", target)
    else:
        body, last = weights.fused("conv1", "bn1", target, stride=stride), weights.fused("conv2", "bn2", target)
    if "downsample.0.weight" not in weights:
        return lambda x: last(body(x), x)
    shortcut = weights.fused("downsample.0", "downsample.1", target, "none", stride)
    return lambda x: last(body(x), shortcut(x))
