"""Inference-only layers that do a product, a sum and an activation in one oneDNN call on the CPU."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from libfs._support import onednn

Step = Callable[[Tensor], Tensor]

_ACTIVATIONS: dict[str, Step] = {"none": lambda x: x, "relu": torch.relu_, "gelu": F.gelu}
# Leaves room below float32's limit of 2¹²⁸ for the product with the values.
_LARGEST_TOTAL = 2.0**110


@dataclass(frozen=True)
class Target:
    """Where a network runs, and in which precision."""

    device: torch.device
    dtype: torch.dtype

    @property
    def onednn(self) -> bool:
        return self.device.type == "cpu" and onednn.has_onednn(self.dtype)

    def put(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, self.dtype)

    def keep(self, weights: Tensor) -> Tensor:
        """A copy, since weights may be views of a file that can change."""
        return weights.detach().to(self.device, self.dtype, copy=True)


class Conv:
    """activation(conv(x) + residual), padded by half the kernel."""

    def __init__(
        self, weight: Tensor, bias: Tensor, target: Target, activation: str = "none", stride: int = 1, groups: int = 1
    ) -> None:
        padding = weight.shape[-1] // 2
        self.geometry = onednn.Geometry((padding, padding), (stride, stride), groups=groups)
        self.activation = activation
        self.onednn = target.onednn
        self.bias = target.keep(bias)
        self.weight = target.keep(weight).contiguous(memory_format=torch.channels_last)
        self.packed: Tensor | None = None

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """`residual` is overwritten."""
        if not self.onednn:
            padding, stride, dilation, groups = self.geometry
            y = F.conv2d(x, self.weight, self.bias, stride, padding, dilation, groups)
            return _ACTIVATIONS[self.activation](y if residual is None else y.add_(residual))
        if self.packed is None:  # the best weight layout depends on the input's shape
            self.packed = onednn.pack_convolution(self.weight, self.geometry, x.shape)
        if residual is None:
            return onednn.convolve(x, self.packed, self.bias, self.geometry, self.activation)
        return onednn.convolve_onto(residual, x, self.packed, self.bias, self.geometry, self.activation)


def rectifier(scale: Tensor, shift: Tensor, target: Target) -> Step:
    """relu(scale x + shift) per channel, which oneDNN does in one pass as a depthwise convolution."""
    if target.onednn:
        return Conv(scale[:, None, None, None], shift, target, "relu", groups=len(scale))
    scale, shift = target.put(scale)[:, None, None], target.put(shift)[:, None, None]
    return lambda x: torch.addcmul(shift, x, scale).relu_()


class Linear:
    """activation(x Wᵀ + b), or x Wᵀ + b + residual."""

    def __init__(self, weight: Tensor, bias: Tensor, target: Target, activation: str = "none") -> None:
        self.activation = activation
        self.onednn = target.onednn
        self.weight, self.bias = target.keep(weight), target.keep(bias)
        if self.onednn:
            self.weight = onednn.pack_linear(self.weight)

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if not self.onednn:
            y = F.linear(x, self.weight, self.bias)
            return _ACTIVATIONS[self.activation](y) if residual is None else residual + y
        if residual is None:
            return onednn.linear(x, self.weight, self.bias, self.activation)
        return onednn.linear_plus(residual, x, self.weight, self.bias)


def max_pool(x: Tensor) -> Tensor:
    """A 3 x 3 max pool of stride 2 over rectified values."""
    if not x.is_cpu or x.shape[2] % 2 or x.shape[3] % 2:
        return F.max_pool2d(x, 3, 2, 1)
    # Non-negative floats sort as their bits do, and torch's CPU pool spends most of its time on indices.
    bits = x.view(torch.int16 if x.element_size() == 2 else torch.int32)
    rows = torch.maximum(bits[:, :, ::2], bits[:, :, 1::2])
    torch.maximum(rows[:, :, 1:], bits[:, :, 1:-1:2], out=rows[:, :, 1:])
    cells = torch.maximum(rows[..., ::2], rows[..., 1::2])
    torch.maximum(cells[..., 1:], rows[..., 1:-1:2], out=cells[..., 1:])
    return cells.view(x.dtype)


def attend(q: Tensor, k: Tensor, v: Tensor, target: Target) -> Tensor:
    """Average v [b, heads, n, w] with weights of 2 to the power q kᵀ, giving [b, queries, heads w]."""
    # torch's fused CPU attention is fast in bfloat16 with AMX only. Elsewhere two plain products win.
    if not target.onednn or torch.cpu.get_capabilities().get("amx_bf16"):
        return F.scaled_dot_product_attention(q, k, v, scale=math.log(2)).transpose(1, 2).flatten(2)
    # Centred keys give every row of scores a mean of 0. They lose less to rounding and cannot all underflow,
    # so the softmax needs its passes for their maximum only when one overflows.
    k = k.clone(memory_format=torch.contiguous_format)
    k -= k.mean(2, keepdim=True)
    weights = (q @ k.mT).exp2_()
    totals = weights.sum(-1, keepdim=True)
    if totals.max() > _LARGEST_TOTAL:
        scores = q @ k.mT
        weights = scores.sub_(scores.amax(-1, keepdim=True)).exp2_()
        totals = weights.sum(-1, keepdim=True)
    return (weights @ v).div_(totals).transpose(1, 2).flatten(2)
