"""Inference-only layers that do a product, a sum and an activation in one oneDNN call on the CPU."""

import platform
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Step = Callable[[Tensor], Tensor]

_ACTIVATIONS: dict[str, Step] = {"none": lambda x: x, "relu": torch.relu_, "gelu": F.gelu}


@dataclass(frozen=True)
class Target:
    """Where a network runs, and in which precision."""

    device: torch.device
    dtype: torch.dtype

    @property
    def onednn(self) -> bool:
        return (
            self.device.type == "cpu"
            and torch.backends.mkldnn.is_available()
            and platform.machine().lower() in ("x86_64", "amd64")
            and self.dtype != torch.float16
            and (self.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
        )

    def put(self, tensor: Tensor) -> Tensor:
        return tensor.detach().to(self.device, self.dtype)


def affine_of(norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """The scale and shift, each [channels], that a batch norm applies in eval mode."""
    assert norm.running_var is not None and norm.running_mean is not None
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return scale, norm.bias - norm.running_mean * scale


class Conv:
    """activation(conv(x) + residual), with the padding, stride and groups of the layer `like`."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        target: Target,
        activation: str = "none",
        like: nn.Conv2d | None = None,
        groups: int = 1,
    ) -> None:
        self.geometry: tuple[Any, ...] = ((0, 0), (1, 1), (1, 1), groups)
        if like is not None:
            self.geometry = (like.padding, like.stride, like.dilation, like.groups)
        self.activation = activation
        self.onednn = target.onednn
        self.bias = target.put(bias)
        self.weight = target.put(weight).contiguous(memory_format=torch.channels_last)
        self.packed: Tensor | None = None

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """`residual` is overwritten."""
        if not self.onednn:
            padding, stride, dilation, groups = self.geometry
            y = F.conv2d(x, self.weight, self.bias, stride, padding, dilation, groups)
            return _ACTIVATIONS[self.activation](y if residual is None else y.add_(residual))
        if self.packed is None:  # the best weight layout depends on the input's shape
            self.packed = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *self.geometry, x.shape)
        arguments = (x, self.packed, self.bias, *self.geometry)
        if residual is None:
            return torch.ops.mkldnn._convolution_pointwise(*arguments, self.activation, [], "")
        return torch.ops.mkldnn._convolution_pointwise_.binary(
            residual, *arguments, "add", 1.0, self.activation, [], ""
        )


def fuse(conv: nn.Conv2d, norm: nn.BatchNorm2d, target: Target, activation: str = "none") -> Conv:
    """A convolution without bias, with the batch norm that follows it folded in."""
    scale, shift = affine_of(norm)
    return Conv(conv.weight * scale[:, None, None, None], shift, target, activation, like=conv)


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
        self.weight, self.bias = target.put(weight), target.put(bias)
        if self.onednn:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, 1024)

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if not self.onednn:
            y = F.linear(x, self.weight, self.bias)
            return _ACTIVATIONS[self.activation](y) if residual is None else residual + y
        if residual is None:
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, self.activation, [], "none")
        return torch.ops.mkldnn._linear_pointwise.binary(x, residual, self.weight, self.bias, "add")
