"""A linear layer whose product runs in 8-bit integers, at over twice the speed of float32.

A transformer's tokens have a few channels far larger than the rest, which would leave the others no digits. So each
input channel is first scaled by the size of its weights, and then mixed with its neighbours by a rotation. The
weights undo both. Each token has its own scale, so no image depends on another, and no sample images are needed.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from libfs._support import onednn
from libfs.extractors.fused.state import Affine

MIXED_CHANNELS = 32
LARGEST_INPUT = 127
_TINY = 1e-12


class RoundedWeight(NamedTuple):
    channel_scales: Tensor  # [inputs], by which a token is multiplied first
    rotation: Tensor  # which then mixes each run of `MIXED_CHANNELS`
    levels: Tensor  # [outputs, inputs], int8
    steps: Tensor  # [outputs], what one level is worth


def round_weight(weight: Tensor) -> RoundedWeight:
    """A float32 weight [outputs, inputs] in integers, with what must be done to its inputs."""
    rotation = _hadamard(MIXED_CHANNELS)
    channel_scales = torch.linalg.vector_norm(weight, dim=0).clamp_min(_TINY)
    mixed = _rotated(weight / channel_scales, rotation)
    steps = _largest_magnitude(mixed) / onednn.LARGEST_INT8_WEIGHT
    return RoundedWeight(channel_scales, rotation, mixed.div_(steps).round_().to(torch.int8), steps[:, 0])


class Int8Linear:
    """As `layers.Linear`, for float32 tokens on a CPU for which `onednn.has_int8` is true."""

    def __init__(self, layer: Affine, activation: str = "none") -> None:
        # The two forms of GELU differ by far less than the rounding here, and the exact one is four times faster.
        self.applies_gelu = activation.startswith("gelu")
        self.bias = layer.bias.clone()
        weight = round_weight(layer.weight)
        self.channel_scales, self.rotation = weight.channel_scales, weight.rotation
        self.weight = onednn.pack_int8(weight.levels, weight.steps)

    def __call__(self, x: Tensor) -> Tensor:
        products, steps = self._multiply(x)
        y = torch.addcmul(self.bias, products, steps, out=products)
        return F.gelu(y) if self.applies_gelu else y

    def plus(self, residual: Tensor, x: Tensor) -> Tensor:
        """residual + x Wᵀ + b."""
        return (residual + self.bias).addcmul_(*self._multiply(x))

    def _multiply(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """x Wᵀ, as two factors: the products of the rounded tokens, and each token's step."""
        x = _rotated(x * self.channel_scales, self.rotation)
        steps = _largest_magnitude(x) / LARGEST_INPUT
        # Conversion truncates, so half a step more makes it round. It is fastest by way of int32.
        levels = x.div_(steps).add_(onednn.INT8_ZERO + 0.5).to(torch.int32).to(torch.uint8)
        return onednn.linear_int8(levels, self.weight), steps


def _rotated(rows: Tensor, rotation: Tensor) -> Tensor:
    return (rows.reshape(-1, MIXED_CHANNELS) @ rotation).view(rows.shape)


def _largest_magnitude(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(-1, keepdim=True), -rows.amin(-1, keepdim=True)).clamp_min_(_TINY)


def _hadamard(size: int) -> Tensor:
    """The rotation that spreads each of `size` channels, a power of two, evenly over all of them."""
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(matrix, torch.tensor([[1.0, 1.0], [1.0, -1.0]]))
    return matrix / size**0.5
