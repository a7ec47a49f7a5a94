"""oneDNN's fused operations, which torch offers only as private calls, and the probe that says whether they work.

Call them only where `has_onednn` is true, and keep a plain path for everywhere else.
"""

import os
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from libfs._support.forks import keep_openmp_usable_after_forks

# The values of oneDNN's limit on instruction sets under which it emulates bfloat16, or lacks it.
_SETS_WITHOUT_BFLOAT16 = ("SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX2_VNNI_2", "AVX512_CORE", "AVX512_CORE_VNNI")
# oneDNN's name for each activation, and for the way in which it is computed.
_ACTIVATIONS = {"none": ("none", ""), "relu": ("relu", ""), "gelu": ("gelu", "none"), "gelu_tanh": ("gelu", "tanh")}
_USUAL_ROWS = 1024
# Processors without VNNI add two products in 16 bits, which full 8-bit weights would overflow.
LARGEST_INT8_WEIGHT = 63
# The unsigned byte that stands for an input of zero.
INT8_ZERO = 128

# Every head and every network imports this module, before any of them can start a thread.
keep_openmp_usable_after_forks()


class Geometry(NamedTuple):
    """How a convolution moves over its input, in the order of oneDNN's arguments."""

    padding: tuple[int, int]
    stride: tuple[int, int]
    dilation: tuple[int, int] = (1, 1)
    groups: int = 1


class Int8Weight(NamedTuple):
    packed: Tensor
    steps: Tensor  # what one unit is worth, per output
    zeros: Tensor


def has_onednn(dtype: torch.dtype = torch.float32) -> bool:
    """Whether this module's operations work on CPU tensors of this type. The first call tries each of them."""
    return dtype in (torch.float32, torch.bfloat16) and _is_switched_on() and _passes_probe(dtype)


def has_int8() -> bool:
    """Whether `linear_int8` works here and outruns float32, which needs AVX2 at least."""
    return has_onednn() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") and _passes_int8_probe()


def has_fast_bfloat16() -> bool:
    """Whether bfloat16 outruns float32 on this processor. Where it is emulated, it is several times slower."""
    capabilities = torch.cpu.get_capabilities()
    is_native = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or ""
    is_held_back = limit.upper() in _SETS_WITHOUT_BFLOAT16 or torch.backends.cpu.get_cpu_capability() != "AVX512"
    return bool(is_native) and _is_switched_on() and not is_held_back


def pack_linear(weight: Tensor) -> Tensor:
    """A weight [outputs, inputs] in the layout that oneDNN reads fastest."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none") -> Tensor:
    """activation(x Wᵀ + b). The weight is packed or contiguous."""
    name, algorithm = _ACTIVATIONS[activation]
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, name, [], algorithm)


def linear_plus(residual: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """residual + x Wᵀ + b."""
    return torch.ops.mkldnn._linear_pointwise.binary(x, residual, weight, bias, "add")


def pack_int8(weight: Tensor, steps: Tensor) -> Int8Weight:
    """An int8 weight [outputs, inputs] within `LARGEST_INT8_WEIGHT`, whose rows are to be multiplied by `steps`."""
    packed = torch.ops.onednn.qlinear_prepack(weight, [_USUAL_ROWS, weight.shape[1]])
    return Int8Weight(packed, steps.contiguous(), torch.zeros(len(weight), dtype=torch.int64))


def linear_int8(levels: Tensor, weight: Int8Weight) -> Tensor:
    """(levels − INT8_ZERO) Wᵀ in float32, for uint8 levels."""
    multiply = torch.ops.onednn.qlinear_pointwise.default
    return multiply(levels, 1.0, INT8_ZERO, *weight, None, 1.0, 0, torch.float32, "none", [], "")


def pack_convolution(weight: Tensor, geometry: Geometry, input_shape: torch.Size) -> Tensor:
    """A kernel in the layout that oneDNN reads fastest for inputs of this shape."""
    return torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, input_shape)


def convolve(x: Tensor, weight: Tensor, bias: Tensor, geometry: Geometry, activation: str) -> Tensor:
    """activation(conv(x))."""
    name, algorithm = _ACTIVATIONS[activation]
    return torch.ops.mkldnn._convolution_pointwise.default(x, weight, bias, *geometry, name, [], algorithm)


def convolve_onto(
    residual: Tensor, x: Tensor, weight: Tensor, bias: Tensor, geometry: Geometry, activation: str
) -> Tensor:
    """activation(residual + conv(x)), written over `residual`. The activation is "none" or "relu"."""
    name = None if activation == "none" else activation
    fused = torch.ops.mkldnn._convolution_pointwise_.binary
    return fused(residual, x, weight, bias, *geometry, "add", 1.0, name, [], "")


def _is_switched_on() -> bool:
    is_x86 = torch.cpu.get_capabilities().get("architecture") == "x86_64"
    return is_x86 and torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


@cache
def _passes_probe(dtype: torch.dtype) -> bool:
    try:
        if dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            return False
        _check_linear(dtype)
        _check_convolution(dtype)
    except Exception:  # a private call may change in any way
        return False
    return True


@cache
def _passes_int8_probe() -> bool:
    """With the largest values, so that an overflow shows."""
    weight = (_sample(4, 32).sign().abs() * LARGEST_INT8_WEIGHT).to(torch.int8)
    levels = (_sample(2, 32).abs() * 255).to(torch.uint8)
    try:
        found = linear_int8(levels, pack_int8(weight, torch.ones(4, dtype=torch.float32, device="cpu")))
        _check_equal(found, F.linear(levels.double() - INT8_ZERO, weight.double()))
    except Exception:
        return False
    return True


def _check_linear(dtype: torch.dtype) -> None:
    x, weight, bias, residual = _sample(2, 3), _sample(4, 3), _sample(4), _sample(2, 4)
    expected = F.linear(x, weight, bias)
    x, weight, bias = x.to(dtype), pack_linear(weight.to(dtype)), bias.to(dtype)
    _check_equal(linear(x, weight, bias, "gelu"), F.gelu(expected))
    _check_equal(linear_plus(residual.to(dtype), x, weight, bias), residual + expected)


def _check_convolution(dtype: torch.dtype) -> None:
    geometry = Geometry(padding=(1, 1), stride=(2, 2))
    x, weight, bias, residual = _sample(1, 2, 3, 3), _sample(4, 2, 3, 3), _sample(4), _sample(1, 4, 2, 2)
    expected = F.conv2d(x, weight, bias, geometry.stride, geometry.padding)
    x = x.to(dtype, memory_format=torch.channels_last)
    weight, bias = pack_convolution(weight.to(dtype), geometry, x.shape), bias.to(dtype)
    _check_equal(convolve(x, weight, bias, geometry, "relu"), expected.relu())
    overwritten = residual.to(dtype, memory_format=torch.channels_last)
    _check_equal(convolve_onto(overwritten, x, weight, bias, geometry, "relu"), (residual + expected).relu())


def _sample(*shape: int) -> Tensor:
    """Halves from −1 to 1, which every type holds exactly. They are float64, which oneDNN and autocast leave alone."""
    counts = torch.arange(torch.Size(shape).numel(), dtype=torch.float64, device="cpu")
    return (counts * 3 % 5 / 2 - 1).reshape(shape)


def _check_equal(found: Tensor, expected: Tensor) -> None:
    if found.shape != expected.shape or not torch.allclose(found.double(), expected, rtol=0.01, atol=0.01):
        raise ArithmeticError("oneDNN gave another answer than torch")
