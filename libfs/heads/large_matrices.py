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


class Cholesky:
    """The factor L of positive definite systems L Lᵀ [..., n, n]. Any other raises `LinAlgError`."""

    def __init__(self, system: Tensor) -> None:
        self.size, self.dtype = system.shape[-1], system.dtype
        self.is_tiled = _is_large(system, 2 * TILE)
        self.parts = _parts(system, TILE) if self.is_tiled else [slice(0, self.size)]
        self.tiles: list[list[Tensor]] = []  # row by row, up to the diagonal
        for part in self.parts:
            left = self._forward(system[..., part, :])
            diagonal = torch.linalg.cholesky(_minus_products(system[..., part, part], left, left))
            self.tiles.append([*left, diagonal])

    def solve(self, targets: Tensor) -> Tensor:
        """system⁻¹ targets [..., n, c]."""
        if not self.is_tiled:
            return torch.cholesky_solve(targets, self.tiles[0][0])
        answer = self._forward(targets.mT)
        for i in reversed(range(len(self.parts))):
            below_diagonal = [tiles[i].mT for tiles in self.tiles[i + 1 :]]
            rest = _minus_products(answer[i], answer[i + 1 :], below_diagonal)
            answer[i] = torch.linalg.solve_triangular(self.tiles[i][i], rest, upper=False, left=False).contiguous()
        return torch.cat(answer, 1).mT

    def whiten(self, rows: Tensor, zero_before: int = 0) -> Tensor:
        """Rows [..., m, n] whose inner products are rows system⁻¹ rowsᵀ. Leading zero columns may be left out."""
        return torch.cat(self._forward(rows, zero_before // TILE if self.is_tiled else 0), -1)

    def _forward(self, rows: Tensor, first: int = 0) -> list[Tensor]:
        """The tiles of rows L⁻ᵀ from the `first` on, as far as L is known."""
        solved: list[Tensor] = []
        for part, tiles in zip(self.parts[first:], self.tiles[first:]):
            *left, diagonal = tiles[first:]
            rest = _minus_products(rows[..., part], solved, left)
            solved.append(torch.linalg.solve_triangular(diagonal.mT, rest, upper=True, left=False).contiguous())
        return solved


def _is_large(matrix: Tensor, size: int) -> bool:
    return matrix.ndim == 2 and matrix.is_cpu and not matrix.requires_grad and len(matrix) > size


def _parts(matrix: Tensor, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, len(matrix), size)]


def _minus_products(tile: Tensor, lefts: list[Tensor], rights: list[Tensor]) -> Tensor:
    rest = tile.clone(memory_format=torch.contiguous_format)
    for left, right in zip(lefts, rights):
        rest -= inner(left, right)
    return rest
