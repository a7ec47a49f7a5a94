"""Inference-only layers that do a product, a sum and an activation in one oneDNN call, or else in plain torch."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from libfs._support import onednn
from libfs.extractors.devices import Target
from libfs.extractors.fused.state import Affine

Step = Callable[[Tensor], Tensor]

_ACTIVATIONS: dict[str, Step] = {
    "none": lambda x: x,
    "relu": torch.relu_,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
}


class Chain:
    """Steps that run one after another."""

    def __init__(self, *steps: Step) -> None:
        self.steps = steps

    def __call__(self, x: Tensor) -> Tensor:
        for step in self.steps:
            x = step(x)
        return x


class Conv:
    """activation(conv(x) + residual), padded by half the kernel."""

    def __init__(
        self, layer: Affine, target: Target, activation: str = "none", *, stride: int = 1, groups: int = 1
    ) -> None:
        padding = layer.weight.shape[-1] // 2
        self.geometry = onednn.Geometry((padding, padding), (stride, stride), groups=groups)
        self.activation = activation
        self.onednn = target.onednn
        self.weight = target.keep(layer.weight).contiguous(memory_format=torch.channels_last)
        self.bias = target.keep(layer.bias)
        self.packed: Tensor | None = None

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """`residual` is overwritten."""
        if not self.onednn:
            return self._in_plain_torch(x, residual)
        if self.packed is None:  # the best weight layout depends on the input's shape
            self.packed = onednn.pack_convolution(self.weight, self.geometry, x.shape)
        if residual is None:
            return onednn.convolve(x, self.packed, self.bias, self.geometry, self.activation)
        return onednn.convolve_onto(residual, x, self.packed, self.bias, self.geometry, self.activation)

    def _in_plain_torch(self, x: Tensor, residual: Tensor | None) -> Tensor:
        padding, stride, dilation, groups = self.geometry
        y = F.conv2d(x, self.weight, self.bias, stride, padding, dilation, groups)
        if residual is not None:
            y += residual
        return _ACTIVATIONS[self.activation](y)


class Linear:
    """activation(x Wᵀ + b), or x Wᵀ + b + residual."""

    def __init__(self, layer: Affine, target: Target, activation: str = "none") -> None:
        self.activation = activation
        self.onednn = target.onednn
        # Without AVX-512, oneDNN's own tanh takes half as long as the product, and three times as long as torch's.
        self.fuses_activation = activation != "gelu_tanh" or torch.backends.cpu.get_cpu_capability() == "AVX512"
        self.weight = target.keep(layer.weight)
        self.bias = target.keep(layer.bias)
        if self.onednn:
            self.weight = onednn.pack_linear(self.weight)

    def __call__(self, x: Tensor) -> Tensor:
        if self.onednn and self.fuses_activation:
            return onednn.linear(x, self.weight, self.bias, self.activation)
        multiply = onednn.linear if self.onednn else F.linear
        return _ACTIVATIONS[self.activation](multiply(x, self.weight, self.bias))

    def plus(self, residual: Tensor, x: Tensor) -> Tensor:
        """residual + x Wᵀ + b."""
        if self.onednn:
            return onednn.linear_plus(residual, x, self.weight, self.bias)
        return residual + F.linear(x, self.weight, self.bias)


class Rescale:
    """scale x + shift along the last axis, in float32: the second half of a layer norm."""

    def __init__(self, norm: Affine, target: Target) -> None:
        self.scale = target.in_float32.keep(norm.weight)
        self.shift = target.in_float32.keep(norm.bias)

    def __call__(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.shift, x, self.scale)


def rectifier(norm: Affine, target: Target) -> Step:
    """relu(scale x + shift) per channel, which oneDNN does in one pass as a depthwise convolution."""
    if target.onednn:
        depthwise = Affine(norm.weight[:, None, None, None], norm.bias)
        return Conv(depthwise, target, "relu", groups=len(norm.weight))
    scale = target.keep(norm.weight)[:, None, None]
    shift = target.keep(norm.bias)[:, None, None]
    return lambda x: torch.addcmul(shift, x, scale).relu_()


def max_pool(x: Tensor) -> Tensor:
    """A 3 x 3 max pool of stride 2 over rectified values."""
    height, width = x.shape[2:]
    if not x.is_cpu or height % 2 or width % 2 or torch.compiler.is_exporting():
        return F.max_pool2d(x, 3, stride=2, padding=1)
    # Non-negative floats sort as their bits do, and torch's CPU pool spends most of its time on indices.
    bits = x.view(torch.int16 if x.element_size() == 2 else torch.int32)
    # Each even row is joined with the row below it and then with the row above it. The columns follow likewise.
    rows = torch.maximum(bits[:, :, ::2], bits[:, :, 1::2])
    torch.maximum(rows[:, :, 1:], bits[:, :, 1:-1:2], out=rows[:, :, 1:])
    cells = torch.maximum(rows[..., ::2], rows[..., 1::2])
    torch.maximum(cells[..., 1:], rows[..., 1:-1:2], out=cells[..., 1:])
    return cells.view(x.dtype)
