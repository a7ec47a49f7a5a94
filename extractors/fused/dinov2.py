"""DINOv2's vision transformers (Oquab et al., 2023), with every scale and shift folded into a linear layer."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from libfs.extractors.backbone import Backbone
from libfs.extractors.fused.layers import Linear, Step, Target, attend
from libfs.extractors.fused.stages import Stages, Weights

_HEAD_WIDTH = 64


def build(weights: Weights, backbone: Backbone, target: Target) -> Stages:
    *inner, last = weights.numbered("blocks.", 0)
    depth = len(inner) + 1
    class_token_only = all(output.stage != depth for output in backbone.outputs)
    encoders = [*(_encoder(block, target) for block in inner), _encoder(last, target, class_token_only)]
    scale, shift = (weights[f"norm.{part}"].to(target.device, copy=True) for part in ("weight", "bias"))

    def places(x: Tensor, stage: int) -> Tensor:
        tokens = _normalise(x[:, 1:].float())
        return torch.addcmul(shift, tokens, scale) if stage == depth else tokens

    def finish(x: Tensor) -> Tensor:
        return torch.addcmul(shift, _normalise(x[:, 0].float()), scale)

    stem = _stem(weights, backbone.view.size, target)
    return Stages([stem, *encoders], finish, places, _class_attention(last, target))


def _normalise(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], eps=1e-6)


def _stem(weights: Weights, size: int, target: Target) -> Step:
    """In float32, since the patches of a smooth image differ by little more than half precision's rounding."""
    full = Target(target.device, torch.float32)
    kernel, trained = weights["patch_embed.proj.weight"], weights["pos_embed"]
    side = kernel.shape[-1]
    embed = Linear(kernel.permute(0, 2, 3, 1).flatten(1), weights["patch_embed.proj.bias"], full)
    grid = trained[:, 1:].mT.unflatten(2, (math.isqrt(trained.shape[1]), -1))  # [1, width, g, g]
    grid = F.interpolate(grid, (size // side,) * 2, mode="bicubic", antialias=True)
    positions = full.put(grid.flatten(2).mT.contiguous())
    class_token = target.put(weights["cls_token"] + trained[:, :1])

    def run(x: Tensor) -> Tensor:
        patches = x.permute(0, 2, 3, 1).unfold(1, side, side).unfold(2, side, side)  # [b, g, g, 3, s, s]
        tokens = embed(patches.permute(0, 1, 2, 4, 5, 3).flatten(3).flatten(1, 2)).add_(positions)
        return torch.cat([class_token.expand(len(x), -1, -1), target.put(tokens)], 1)

    return run


def _after_norm(block: Weights, norm: str, linear: str) -> tuple[Tensor, Tensor]:
    weight = block[f"{linear}.weight"]
    return weight * block[f"{norm}.weight"], block[f"{linear}.bias"] + weight @ block[f"{norm}.bias"]


def _before_scale(block: Weights, linear: str, scale: str) -> tuple[Tensor, Tensor]:
    gamma = block[f"{scale}.gamma"]
    return block[f"{linear}.weight"] * gamma[:, None], block[f"{linear}.bias"] * gamma


def _encoder(block: Weights, target: Target, class_token_only: bool = False) -> Step:
    weight, bias = _after_norm(block, "norm1", "attn.qkv")
    for part in (weight, bias):
        part[: len(bias) // 3] *= _HEAD_WIDTH**-0.5 / math.log(2)  # `attend` takes scores in bits
    project = Linear(weight, bias, target)
    merge = Linear(*_before_scale(block, "attn.proj", "ls1"), target)
    widen = Linear(*_after_norm(block, "norm2", "mlp.fc1"), target, "gelu")
    narrow = Linear(*_before_scale(block, "mlp.fc2", "ls2"), target)

    def run(x: Tensor) -> Tensor:
        q, k, v = project(_normalise(x)).unflatten(-1, (3, -1, _HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        if class_token_only:
            x, q = x[:, :1].contiguous(), q[:, :, :1]
        x = merge(attend(q, k, v, target), x)
        return narrow(widen(_normalise(x)), x)

    return run


def _class_attention(block: Weights, target: Target) -> Step:
    """Averaged over the heads. For one query, it is cheaper to pull the query back than to compute the keys."""
    weight, bias = (part.to(target.device) for part in _after_norm(block, "norm1", "attn.qkv"))
    (to_query, to_key, _), query_bias = weight.chunk(3), bias.chunk(3)[0]

    def run(x: Tensor) -> Tensor:
        tokens = _normalise(x.float())
        query = F.linear(tokens[:, 0], to_query, query_bias).unflatten(1, (-1, 1, _HEAD_WIDTH))  # [b, heads, 1, 64]
        pulled_back = (query @ to_key.unflatten(0, (-1, _HEAD_WIDTH))).squeeze(2)  # [b, heads, width]
        return (pulled_back @ tokens[:, 1:].mT * _HEAD_WIDTH**-0.5).softmax(-1).mean(1)

    return run
