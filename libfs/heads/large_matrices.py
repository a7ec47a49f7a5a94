"""Large symmetric problems, cut into tiles so that `inner` does nearly all the work, and on one triangle only."""

import torch
from torch import Tensor

from libfs.heads.geometry import inner

TILE = 1024


def gram(rows: Tensor) -> Tensor:
    """The inner products [..., n, n] of rows [..., n, d] with each other."""
    if not _is_large(rows, TILE):
        return inner(rows, rows)
    rows = rows.contiguous()
    products = rows.new_empty(len(rows), len(rows))
    for part in _parts(rows, TILE // 4):
        panel = inner(rows[part.start :], rows[part])
        products[part.start :, part] = panel
        products[part, part.start :] = panel.mT
    return products


def solve_positive(system: Tensor, targets: Tensor) -> Tensor:
    """system⁻¹ targets [..., n, c], by Cholesky's L Lᵀ. Raises `LinAlgError` unless `system` is positive definite."""
    if not _is_large(system, 2 * TILE):
        return torch.cholesky_solve(targets, torch.linalg.cholesky(system))
    parts = _parts(system, TILE)
    factor: list[list[Tensor]] = []  # L's tiles, row by row

    def forward(rows: Tensor) -> list[Tensor]:
        """The tiles of rows L⁻ᵀ, as far as L is known."""
        solved: list[Tensor] = []
        for part, tiles in zip(parts, factor):
            *left, diagonal = tiles
            rest = _minus_products(rows[:, part], solved, left)
            solved.append(torch.linalg.solve_triangular(diagonal.mT, rest, upper=True, left=False).contiguous())
        return solved

    for part in parts:
        left = forward(system[part])
        diagonal = torch.linalg.cholesky(_minus_products(system[part, part], left, left))
        factor.append([*left, diagonal])
    answer = forward(targets.mT)
    for i in reversed(range(len(parts))):
        below_diagonal = [tiles[i].mT for tiles in factor[i + 1 :]]
        rest = _minus_products(answer[i], answer[i + 1 :], below_diagonal)
        answer[i] = torch.linalg.solve_triangular(factor[i][i], rest, upper=False, left=False).contiguous()
    return torch.cat(answer, 1).mT


def _is_large(matrix: Tensor, size: int) -> bool:
    return matrix.ndim == 2 and matrix.is_cpu and not matrix.requires_grad and len(matrix) > size


def _parts(matrix: Tensor, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, len(matrix), size)]


def _minus_products(tile: Tensor, lefts: list[Tensor], rights: list[Tensor]) -> Tensor:
    rest = tile.clone(memory_format=torch.contiguous_format)
    for left, right in zip(lefts, rights):
        rest -= inner(left, right)
    return rest
