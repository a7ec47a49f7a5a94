"""Big Transfer's ResNet (Kolesnikov et al., 2020), with its weights standardised once and not on every pass."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from libfs.extractors.backbone import Backbone
from libfs.extractors.devices import Target
from libfs.extractors.fused.convolutional import ConvolutionalEncoder
from libfs.extractors.fused.layers import Chain, Conv, Step
from libfs.extractors.fused.state import Affine, State

_GROUPS = 32


class BigTransfer(ConvolutionalEncoder):
    def __init__(self, backbone: Backbone, target: Target, state: State) -> None:
        super().__init__(backbone, target)
        first = _standardised_conv(state["stem.conv.weight"], target, stride=2)
        self.stem = Chain(target.put, first, nn.ZeroPad2d(1), nn.MaxPool2d(3, stride=2))
        self.stages = []
        for number, stage in enumerate(state.numbered("stages."), start=1):
            entry, *others = stage.numbered("blocks.")
            blocks = [_Block(entry, target, stride=1 if number == 1 else 2)]
            blocks += [_Block(block, target, stride=1) for block in others]
            self.stages.append(Chain(*blocks))
        self.stages[-1] = Chain(self.stages[-1], _rectified_group_norm(state.layer("norm"), target))


class _Block:
    """A bottleneck that normalises and rectifies before each convolution, not after it."""

    def __init__(self, state: State, target: Target, stride: int) -> None:
        self.rectify = _rectified_group_norm(state.layer("norm1"), target)
        self.body = Chain(
            _standardised_conv(state["conv1.weight"], target),
            _rectified_group_norm(state.layer("norm2"), target),
            _standardised_conv(state["conv2.weight"], target, stride),
            _rectified_group_norm(state.layer("norm3"), target),
        )
        self.last = _standardised_conv(state["conv3.weight"], target)
        self.shortcut = None
        if "downsample.conv.weight" in state:
            self.shortcut = _standardised_conv(state["downsample.conv.weight"], target, stride)

    def __call__(self, x: Tensor) -> Tensor:
        rectified = self.rectify(x)
        return self.last(self.body(rectified), residual=x if self.shortcut is None else self.shortcut(rectified))


def _standardised_conv(kernel: Tensor, target: Target, stride: int = 1) -> Conv:
    standardised = F.layer_norm(kernel, kernel.shape[1:], eps=1e-8)
    return Conv(Affine(standardised, torch.zeros(len(kernel))), target, stride=stride)


def _rectified_group_norm(norm: Affine, target: Target) -> Step:
    scale, shift = target.keep(norm.weight), target.keep(norm.bias)
    return lambda x: F.group_norm(x, _GROUPS, scale, shift).relu_()
