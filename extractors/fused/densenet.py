"""DenseNet (Huang et al., 2017).

Channels of a dense block vary little around large means, which half precision rounds away on smooth images.
So the stem runs in float32, and every block holds its channels minus their means.
"""

import torch
from torch import Tensor, nn

from libfs.extractors.backbone import Backbone
from libfs.extractors.devices import Target
from libfs.extractors.fused.convolutional import ConvolutionalEncoder
from libfs.extractors.fused.layers import Chain, Conv, Step, max_pool, rectifier
from libfs.extractors.fused.state import Affine, State


class DenseNet(ConvolutionalEncoder):
    """A stage is a dense block with the batch norm and ReLU that follow it."""

    def __init__(self, backbone: Backbone, target: Target, state: State) -> None:
        super().__init__(backbone, target)
        state = state.under("features")
        first = Conv(state.conv_with_norm("conv0", "norm0"), target.in_float32, "relu", stride=2)
        self.stem = Chain(first, max_pool)
        self.stages = []
        blocks = state.numbered("denseblock", start=1)
        for number, block in enumerate(blocks, start=1):
            last_norm = "norm5" if number == len(blocks) else f"transition{number}.norm"
            means = state[f"{last_norm}.running_mean"].to(target.dtype).float()
            if number == 1:
                entry = _centring(means[: len(state["conv0.weight"])], target)
            else:
                entry = _transition(state[f"transition{number - 1}.conv.weight"], means, target)
            layers = [_DenseLayer(layer, means, target) for layer in block.numbered("denselayer", start=1)]
            self.stages.append(Chain(entry, *layers, _rectify_centred(state.batch_norm(last_norm), means, target)))


class _DenseLayer:
    """Appends a few new channels, minus their means, to its input."""

    def __init__(self, state: State, means: Tensor, target: Target) -> None:
        kernel = state["conv2.weight"]
        known_channels = len(state["norm1.weight"])
        new_means = means[known_channels : known_channels + len(kernel)]
        self.body = Chain(
            _rectify_centred(state.batch_norm("norm1"), means, target),
            Conv(state.conv_with_norm("conv1", "norm2"), target, "relu"),
            Conv(Affine(kernel, -new_means), target),
        )

    def __call__(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.body(x)], 1)


def _centring(means: Tensor, target: Target) -> Step:
    """From the float32 stem to the first block."""
    offset = target.in_float32.keep(means[:, None, None])
    return lambda x: (x - offset).to(target.dtype)


def _transition(kernel: Tensor, means: Tensor, target: Target) -> Step:
    """Averaging commutes with the 1 x 1 convolution, and leaves it a quarter of the work."""
    return Chain(nn.AvgPool2d(2), Conv(Affine(kernel, -means[: len(kernel)]), target))


def _rectify_centred(norm: Affine, means: Tensor, target: Target) -> Step:
    """A batch norm and ReLU for channels that lack their means."""
    scale, shift = norm
    return rectifier(Affine(scale, shift + scale * means[: len(scale)]), target)
