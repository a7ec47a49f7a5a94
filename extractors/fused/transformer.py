"""What the transformer families share: the embedding of patches, the block, and its attention."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from libfs.extractors.devices import Target
from libfs.extractors.encoder import layer_normalise
from libfs.extractors.fused.int8 import Int8Linear
from libfs.extractors.fused.layers import Linear
from libfs.extractors.fused.state import Affine

HEAD_WIDTH = 64
# Leaves room below float32's limit of 2¹²⁸ for the product with the values.
_LARGEST_TOTAL = 2.0**110


class PatchEmbedding:
    """Images [b, 3, size, size] to tokens [b, side², width] that know their position.

    It runs in float32, since the patches of a smooth image differ by little more than half precision's rounding.
    """

    def __init__(self, conv: Affine, positions: Tensor, size: int, target: Target) -> None:
        self.target = target
        self.patch_size = conv.weight.shape[-1]
        flat_kernel = conv.weight.permute(0, 2, 3, 1).flatten(1)  # [width, patch row × patch column × colour]
        self.embed = Linear(Affine(flat_kernel, conv.bias), target.in_float32)
        self.positions = target.in_float32.keep(_resized(positions, size // self.patch_size))

    def __call__(self, images: Tensor) -> Tensor:
        size = self.patch_size
        patches = images.permute(0, 2, 3, 1).unfold(1, size, size).unfold(2, size, size)  # [b, side, side, 3, p, p]
        rows = patches.permute(0, 1, 2, 4, 5, 3).flatten(3).flatten(1, 2)  # [b, side², p × p × 3]
        return self.target.put(self.embed(rows).add_(self.positions))


def _resized(positions: Tensor, side: int) -> Tensor:
    """The embeddings [1, places, width] of a square of positions, for a square of another side."""
    grid = positions.mT.unflatten(2, (math.isqrt(positions.shape[1]), -1))  # [1, width, trained side, trained side]
    grid = F.interpolate(grid, (side, side), mode="bicubic", antialias=True)
    return grid.flatten(2).mT.contiguous()


class BlockLayers(NamedTuple):
    """A block's four linear layers, with the scales and shifts around them folded in."""

    query_key_value: Affine
    merge: Affine
    widen: Affine
    narrow: Affine


class TransformerBlock:
    """Self-attention and then an MLP, each on layer-normalised tokens and each added to its input."""

    def __init__(self, layers: BlockLayers, target: Target, activation: str) -> None:
        self.target = target
        scale = torch.ones_like(layers.query_key_value.bias)
        scale[: len(scale) // 3] = HEAD_WIDTH**-0.5 / math.log(2)  # of the queries, for `attend`'s powers of 2
        self.query_key_value = _linear(layers.query_key_value.scaled(scale), target)
        self.merge = _linear(layers.merge, target)
        self.widen = _linear(layers.widen, target, activation)
        self.narrow = _linear(layers.narrow, target)

    def __call__(self, tokens: Tensor, only: slice | None = None) -> Tensor:
        """Tokens [b, n, width] to new ones. A last block saves most of its work if `only` a few are wanted."""
        joined = self.query_key_value(layer_normalise(tokens)).unflatten(-1, (3, -1, HEAD_WIDTH))
        queries, keys, values = joined.permute(2, 0, 3, 1, 4)  # each [b, heads, n, 64]
        if only is not None:
            tokens = tokens[:, only].contiguous()
            queries = queries[:, :, only]
        tokens = self.merge.plus(tokens, attend(queries, keys, values, self.target))
        return self.narrow.plus(tokens, self.widen(layer_normalise(tokens)))


def _linear(layer: Affine, target: Target, activation: str = "none") -> Linear | Int8Linear:
    return Int8Linear(layer, activation) if target.int8 else Linear(layer, target, activation)


def attend(queries: Tensor, keys: Tensor, values: Tensor, target: Target) -> Tensor:
    """Average values [b, heads, n, w] with weights of 2 to the power of q kᵀ, giving [b, queries, heads × w]."""
    # torch's fused CPU attention is fast in bfloat16 with AMX only. Elsewhere two plain products win.
    if not target.onednn or torch.cpu.get_capabilities().get("amx_bf16"):
        averages = F.scaled_dot_product_attention(queries, keys, values, scale=math.log(2))
    else:
        averages = _attend_by_products(queries, keys, values)
    return averages.transpose(1, 2).flatten(2)


def _attend_by_products(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    # Centred keys give every row of scores a mean of 0. They lose less to rounding and cannot all underflow,
    # so the softmax needs its passes for their maximum only when one overflows.
    keys = keys.clone(memory_format=torch.contiguous_format)
    keys -= keys.mean(2, keepdim=True)
    weights = (queries @ keys.mT).exp2_()
    totals = weights.sum(-1, keepdim=True)
    if totals.max() > _LARGEST_TOTAL:
        # Only the images that overflowed are redone, so that none's rounding depends on the others in its batch.
        overflowed = totals.flatten(1).amax(1) > _LARGEST_TOTAL
        scores = queries[overflowed] @ keys[overflowed].mT
        weights[overflowed] = scores.sub_(scores.amax(-1, keepdim=True)).exp2_()
        totals = weights.sum(-1, keepdim=True)
    return (weights @ values).div_(totals)


def attention_of_one(query: Tensor, key_weight: Tensor, tokens: Tensor) -> Tensor:
    """Each head's attention [b, heads, n] from one query [b or 1, width] to float32 tokens [b, n, width].

    Pulling the query back through the key layer is cheaper than computing every key. That layer's bias adds the
    same to each score, and so drops out.
    """
    by_head = query.unflatten(1, (-1, 1, HEAD_WIDTH))  # [b, heads, 1, 64]
    pulled_back = (by_head @ key_weight.unflatten(0, (-1, HEAD_WIDTH))).squeeze(2)  # [b, heads, width]
    return (pulled_back @ tokens.mT * HEAD_WIDTH**-0.5).softmax(-1)
