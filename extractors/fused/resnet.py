"""ResNet (He et al., 2016), its wide variants and ResNeXt, with one call per convolution."""

from torch import Tensor

from libfs.extractors.backbone import Backbone
from libfs.extractors.devices import Target
from libfs.extractors.fused.convolutional import ConvolutionalEncoder
from libfs.extractors.fused.layers import Chain, Conv, Step, max_pool
from libfs.extractors.fused.state import State


class ResNet(ConvolutionalEncoder):
    def __init__(self, backbone: Backbone, target: Target, state: State) -> None:
        super().__init__(backbone, target)
        first = Conv(state.conv_with_norm("conv1", "bn1"), target, "relu", stride=2)
        self.stem = Chain(target.put, first, max_pool)
        self.stages = []
        for number, layer in enumerate(state.numbered("layer", start=1), start=1):
            entry, *others = layer.numbered("")
            blocks = [_Block(entry, target, stride=1 if number == 1 else 2)]
            blocks += [_Block(block, target, stride=1) for block in others]
            self.stages.append(Chain(*blocks))


class _Block:
    """relu(last(body(x)) + shortcut(x))."""

    def __init__(self, state: State, target: Target, stride: int) -> None:
        first = state.conv_with_norm("conv1", "bn1")
        second = state.conv_with_norm("conv2", "bn2")
        self.body: Step
        if "conv3.weight" in state:  # a bottleneck
            groups = len(first.weight) // second.weight.shape[1]
            self.body = Chain(Conv(first, target, "relu"), Conv(second, target, "relu", stride=stride, groups=groups))
            self.last = Conv(state.conv_with_norm("conv3", "bn3"), target, "relu")
        else:
            self.body = Conv(first, target, "relu", stride=stride)
            self.last = Conv(second, target, "relu")
        self.shortcut = None
        if "downsample.0.weight" in state:
            self.shortcut = Conv(state.conv_with_norm("downsample.0", "downsample.1"), target, stride=stride)

    def __call__(self, x: Tensor) -> Tensor:
        return self.last(self.body(x), residual=x if self.shortcut is None else self.shortcut(x))
