"""Ridge regression together with each row's prediction from a fit without its unit, for the price of about two fits."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from libfs.heads import ridge
from libfs.heads.geometry import inner
from libfs.heads.large_matrices import TILE, gram


class Regression(NamedTuple):
    coefficients: Tensor  # [..., n, c]; the weights are their transpose times the rows
    left_out: Tensor  # [..., n, c]


def regress(rows: Tensor, codes: Tensor, penalties: Tensor, units: np.ndarray) -> Regression:
    """As `ridge.solve`, by the smaller of the two systems."""
    if rows.shape[-2] < rows.shape[-1]:
        return regress_on_kernel(gram(rows), codes, penalties, units)
    root = penalties.rsqrt()[..., None]
    scaled = ridge.widened(rows) * root
    root = root.to(scaled)
    factor = ridge.factorise(gram(scaled.mT.contiguous()), root.new_ones(1))
    weights = factor.solve(scaled.mT @ (codes * root))
    coefficients = (codes * root - scaled @ weights) * root

    def precisions(members: Tensor) -> Tensor:
        whitened = factor.whiten(scaled[..., members.flatten(), :]).unflatten(-2, members.shape)
        eye = torch.eye(members.shape[1], dtype=scaled.dtype, device=scaled.device)
        roots = root[..., members, :]
        return roots * (eye - inner(whitened, whitened)) * roots.mT

    return _with_left_out(coefficients, codes, units, precisions)


def regress_on_kernel(kernel: Tensor, codes: Tensor, penalties: Tensor, units: np.ndarray) -> Regression:
    """From the rows' inner products [..., n, n], which are overwritten."""
    factor = ridge.factorise(kernel, penalties)
    del kernel
    coefficients = factor.solve(codes.to(factor.dtype))

    def precisions(members: Tensor) -> Tensor:
        unit_rows = coefficients.new_zeros(members.numel(), factor.size)
        unit_rows[torch.arange(members.numel()), members.flatten()] = 1
        unit_rows = unit_rows.expand(*codes.shape[:-2], -1, -1)
        whitened = factor.whiten(unit_rows, zero_before=int(members.min())).unflatten(-2, members.shape)
        return inner(whitened, whitened)

    return _with_left_out(coefficients, codes, units, precisions)


def _with_left_out(
    coefficients: Tensor, codes: Tensor, units: np.ndarray, precisions: Callable[[Tensor], Tensor]
) -> Regression:
    """`precisions` gives the blocks [..., u, g, g] of (K + penalty)⁻¹ for the rows [u, g] of some units."""
    left_out = codes.to(coefficients, copy=True)
    for members in _units_by_size(units):
        left_out[..., members, :] -= torch.linalg.solve(precisions(members), coefficients[..., members, :])
    return Regression(coefficients, left_out)


def _units_by_size(units: np.ndarray) -> Iterator[Tensor]:
    """The rows [u, g] of units of one size, a bounded number at a time, in the order of their first rows."""
    order = np.argsort(units, kind="stable")
    _, starts, sizes = np.unique(units[order], return_index=True, return_counts=True)
    for size in np.unique(sizes).tolist():
        members = order[starts[sizes == size, None] + np.arange(size)]
        members = members[members[:, 0].argsort()]
        yield from torch.from_numpy(members).split(max(1, TILE // size))
