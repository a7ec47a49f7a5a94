"""Small pieces of maths that several heads share. Every function takes leading episode dimensions."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from libfs._support import onednn
from libfs.blocks import Block, block_slices

TINY = 1e-12
# About the length of one CNN's pooled vector, which the papers' settings were chosen for.
_TYPICAL_NORM = 30.0


class Examples(NamedTuple):
    """The state of a head that does its work when the queries come."""

    support: Tensor  # [..., n, d]
    targets: Tensor  # [..., n, c]


class Linear(NamedTuple):
    weights: Tensor  # [..., c, d]
    bias: Tensor  # [..., c]


def linear_logits(state: Linear, query: Tensor) -> Tensor:
    return inner(query, state.weights) + state.bias[..., None, :]


def inner(rows: Tensor, others: Tensor) -> Tensor:
    """Inner products [..., q, c] of rows [..., q, d] with others [..., c, d]."""
    if not _suits_onednn(rows, others):
        return rows @ others.mT
    others = others.contiguous()  # on a slice of columns, oneDNN falls back to code that is 1,000 times slower
    pairs = zip(rows.reshape(-1, *rows.shape[-2:]), others.reshape(-1, *others.shape[-2:]))
    products = [onednn.linear(left, right) for left, right in pairs]
    stacked = products[0] if len(products) == 1 else torch.stack(products)  # stacking copies, even a single one
    return stacked.reshape(*rows.shape[:-1], -1)


def _suits_onednn(rows: Tensor, others: Tensor) -> bool:
    """On AMD processors, oneDNN does large products at over twice the speed of torch's usual library."""
    return (
        rows.is_cpu
        and rows.dtype == others.dtype == torch.float32
        and rows.shape[:-2] == others.shape[:-2]
        and rows.shape[-2] * others.shape[-2] * rows.shape[-1] >= 2_000_000
        and not (rows.requires_grad or others.requires_grad)
        and onednn.has_onednn()
    )


def lengths(rows: Tensor) -> Tensor:
    """Euclidean norms [..., n, 1], kept away from zero."""
    return torch.linalg.vector_norm(rows, dim=-1, keepdim=True).clamp_min(TINY)


def cosines(rows: Tensor, few: Tensor) -> Tensor:
    return inner(rows, few) / lengths(rows) / lengths(few).mT


def squared_distances(rows: Tensor, few: Tensor) -> Tensor:
    return (lengths(rows).square() + lengths(few).square().mT - 2 * inner(rows, few)).clamp_min(0)


def lead_of(logits: Tensor) -> Tensor:
    """How far each row's largest logit lies above its mean."""
    return logits.amax(1) - logits.mean(1)


def class_means(support: Tensor, targets: Tensor) -> Tensor:
    """Means [..., c, d] under hard or soft targets [..., n, c]."""
    return (targets / targets.sum(-2, keepdim=True)).mT @ support


def row_weights(targets: Tensor) -> Tensor:
    """Weights [..., n, 1] that sum to 1 and give every class the same share, whatever its size."""
    class_sizes = targets.sum(-2, keepdim=True)
    shares = (targets * class_sizes).sum(-1, keepdim=True).reciprocal()
    return shares / shares.sum(-2, keepdim=True)


def all_stopped(moving: Tensor) -> bool:
    """Whether a loop may end early, since no episode is `moving`. A GPU is not asked: the answer costs a wait."""
    return moving.is_cpu and not moving.any()


def content_keys(rows: Tensor) -> Tensor:
    """A number [..., n] for each row [..., n, d] that changes as little as the row does.

    It is the row's projection on a fixed, irregular direction. A plain sum would not do: the sums of histograms
    and of centred features are all equal, and rounding would be all that tells them apart.
    """
    direction = torch.from_numpy(_fixed_direction(rows.shape[-1]))
    return rows @ direction.to(rows)


def content_order(rows: Tensor) -> Tensor:
    """The positions [..., n] that sort rows [..., n, d] by `content_keys`, whatever order they came in.

    Rounding can at most swap neighbours whose keys nearly tie. Among hundreds of rows, some pair always does.
    """
    return content_keys(rows).argsort(dim=-1, stable=True)


@lru_cache(maxsize=64)
def _fixed_direction(width: int) -> np.ndarray:
    """Unlike its newer generators, NumPy's `RandomState` gives the same numbers in every version."""
    return np.random.RandomState(0).standard_normal(width)


def unit_blocks(rows: Tensor, blocks: Sequence[Block]) -> Tensor:
    """Unit rows [..., d] in which each block has its prior share of the squared length."""
    total_weight = sum(block.weight for block in blocks)
    scaled = torch.empty_like(rows)
    for block, columns in zip(blocks, block_slices(blocks)):
        part = rows[..., columns]
        wanted_length = (block.weight / total_weight) ** 0.5
        scaled[..., columns] = part * (wanted_length / lengths(part))
    return scaled


def balance_blocks(rows: Tensor, blocks: Sequence[Block]) -> Tensor:
    """Give each block its prior share of a row's squared length, if the library states prior weights.

    Taps come in unrelated units, so joined as they are, one would drown the rest. Plain backbones all have
    weight 1 and stay raw, as in the papers.
    """
    if len(blocks) == 1 or all(block.weight == 1 for block in blocks):
        return rows
    return _TYPICAL_NORM * unit_blocks(rows, blocks)


def span_coordinates(rows: Tensor) -> Tensor:
    """Rows [..., n, n] that have the same inner products as `rows` [..., n, d]."""
    return gram_coordinates(inner(rows, rows))


def span_basis(rows: Tensor) -> Tensor:
    """Orthonormal rows [..., n, d] that span `rows` [..., n, d], for n < d. Redundant ones are near zero.

    `inner(x, basis)` keeps every inner product with those rows, so an n-wide problem replaces a d-wide one.
    Another order of the rows turns the basis, so use it only for work that is the same in every basis.
    """
    factor = span_coordinates(rows)
    eye = torch.eye(factor.shape[-1], dtype=rows.dtype, device=rows.device)
    return torch.linalg.solve_triangular(factor, eye, upper=False) @ rows


def gram_coordinates(gram: Tensor) -> Tensor:
    """Lower-triangular rows with these inner products [..., n, n]. `gram` is overwritten."""
    diagonal = gram.diagonal(dim1=-2, dim2=-1)
    # The jitter covers rounding, in the products and in the factorisation, and so admits duplicate rows.
    rounding = torch.finfo(gram.dtype).eps * diagonal.detach().mean(-1, keepdim=True)
    diagonal += rounding * (gram.shape[-1] + 100) + TINY**2
    return torch.linalg.cholesky(gram.mT, upper=True).mT


def by_content(support: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The order of the rows [..., n, 1] and the rank of each class [..., c, 1], decided by the features alone.

    Seeded heads draw their random numbers in this order, so that neither row order nor class names matter.
    """
    sums = support.sum(-1, keepdim=True)
    return sums.argsort(dim=-2, stable=True), class_means(sums, targets).argsort(dim=-2, stable=True).argsort(-2)


def uniform(shape: Sequence[int], fan_in: int, generator: torch.Generator, like: Tensor) -> Tensor:
    """A linear layer's initial values. Every episode gets the same, so that chunking changes nothing."""
    values = (torch.rand(*shape, generator=generator) * 2 - 1) * fan_in**-0.5
    return values.to(like).expand(*like.shape[:-2], *shape).clone()
