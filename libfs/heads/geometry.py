"""Small pieces of maths that several heads share. Every function takes leading episode dimensions."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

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


def inner(rows: Tensor, few: Tensor) -> Tensor:
    """Inner products [..., q, c] of rows [..., q, d] with a few vectors [..., c, d]."""
    return rows @ few.mT


def lengths(rows: Tensor) -> Tensor:
    """Euclidean norms [..., n, 1], kept away from zero."""
    return torch.linalg.vector_norm(rows, dim=-1, keepdim=True).clamp_min(TINY)


def cosines(rows: Tensor, few: Tensor) -> Tensor:
    return inner(rows, few) / lengths(rows) / lengths(few).mT


def squared_distances(rows: Tensor, few: Tensor) -> Tensor:
    return (lengths(rows).square() + lengths(few).square().mT - 2 * inner(rows, few)).clamp_min(0)


def class_means(support: Tensor, targets: Tensor) -> Tensor:
    """Means [..., c, d] under hard or soft targets [..., n, c]."""
    return (targets / targets.sum(-2, keepdim=True)).mT @ support


def row_weights(targets: Tensor) -> Tensor:
    """Weights [..., n, 1] that sum to 1 and give every class the same share, whatever its size."""
    return (targets / targets.sum(-2, keepdim=True)).mean(-1, keepdim=True)


def balance_blocks(rows: Tensor, blocks: Sequence[Block]) -> Tensor:
    """Give each block its prior share of a row's squared length, if the library states prior weights.

    Taps come in unrelated units, so joined as they are, one would drown the rest. Plain backbones all have
    weight 1 and stay raw, as in the papers.
    """
    if len(blocks) == 1 or all(block.weight == 1 for block in blocks):
        return rows
    total = sum(block.weight for block in blocks)
    parts = [
        F.normalize(rows[..., part], dim=-1) * (_TYPICAL_NORM * (block.weight / total) ** 0.5)
        for block, part in zip(blocks, block_slices(blocks))
    ]
    return torch.cat(parts, -1)


def span_basis(rows: Tensor) -> Tensor:
    """Orthonormal rows [..., n, d] that span `rows` [..., n, d], for n < d. Redundant ones are near zero.

    `inner(x, basis)` keeps every inner product with those rows, so an n-wide problem replaces a d-wide one.
    """
    wide = rows.double()
    gram = wide @ wide.mT
    # The jitter admits duplicate rows, and lies far below float32's precision.
    jitter = gram.diagonal(dim1=-2, dim2=-1).sum(-1)[..., None, None] * 1e-13 + 1e-300
    eye = torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)
    factor = torch.linalg.cholesky(gram + jitter * eye)
    return (torch.linalg.solve_triangular(factor, eye, upper=False) @ wide).to(rows.dtype)


def uniform(shape: Sequence[int], fan_in: int, generator: torch.Generator, like: Tensor) -> Tensor:
    """A linear layer's initial values. Every episode gets the same, so that chunking changes nothing."""
    values = (torch.rand(*shape, generator=generator) * 2 - 1) * fan_in**-0.5
    return values.to(like).expand(*like.shape[:-2], *shape).clone()
