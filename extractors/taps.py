"""Pooling the places of an inner stage into one block of features."""

import numpy as np
import torch
from torch import Tensor

from libfs.extractors.backbone import Output

# Added to a covariance's eigenvalues, as a share of their mean, so that the root does not magnify rounding.
_FLOOR = 1e-3


class Tap:
    """Holds an output's constant tensors, which are made when the stage's shape is first seen."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self.constants: tuple[Tensor, Tensor] | None = None

    def __call__(self, places: Tensor, attention: Tensor | None) -> Tensor:
        """From float32 places [b, side², channels] in row order, and the attention to them [b, side²], [b, width]."""
        output = self.output
        if self.constants is None:
            side, channels = round(places.shape[1] ** 0.5), places.shape[2]
            kept = output.channels if output.pooling == "covariance" else 1
            self.constants = windows(side, output.grid, output.window).to(places), projection(channels, kept).to(places)
        weights, directions = self.constants
        if output.attended:
            assert attention is not None
            weights = weights * attention.sqrt()[:, None]  # [b, cells, places]
        weights = weights / weights.sum(-1, keepdim=True)
        weights = weights.expand(len(places), -1, -1)
        if output.pooling == "mean":
            return (weights @ places**output.power).flatten(1) ** (1 / output.power)
        places = places @ directions
        places = (places - weights @ places) * weights.mT.sqrt()
        root = fourth_root(places.mT @ places)
        row, column = torch.triu_indices(output.channels, output.channels, device=root.device)
        return root[:, row, column] * torch.where(row == column, 1.0, 2**0.5)  # keeps the matrices' inner product


def windows(side: int, grid: int, deviation: float | None) -> Tensor:
    """Gaussian weights [grid², side²] over a square map, centred on the cells of a grid. None weighs all alike."""
    offsets = (torch.arange(grid)[:, None] + 0.5) / grid - (torch.arange(side) + 0.5) / side
    line = torch.exp(-0.5 * (offsets / (deviation or torch.inf)) ** 2)
    return torch.kron(line, line)


def projection(channels: int, kept: int) -> Tensor:
    """Orthonormal columns [channels, kept]. Stored features depend on them, hence NumPy's frozen generator."""
    basis, triangle = np.linalg.qr(np.random.RandomState(0).standard_normal((channels, kept)))
    return torch.from_numpy(basis * np.sign(triangle.diagonal())).float()  # LAPACK builds differ in the signs


def fourth_root(covariance: Tensor) -> Tensor:
    """(C + floor · I)^¼ for covariances [b, k, k]. The root lets small parts of an image count beside large ones."""
    size = covariance.shape[-1]
    eye = torch.eye(size, dtype=covariance.dtype, device=covariance.device)
    trace = covariance.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] * (1 + _FLOOR) + 1e-30
    least = _FLOOR / size / (1 + _FLOOR)
    return _square_root(_square_root(covariance / trace + least * eye, least, eye), least**0.5, eye) * trace**0.25


def _square_root(matrix: Tensor, least: float, eye: Tensor) -> Tensor:
    """Scaled Newton-Schulz steps, for eigenvalues from `least` to 1. Unlike `eigh`, they batch well on a GPU."""
    root, inverse_root, bound = matrix, eye.expand_as(matrix), least**0.5
    while bound < 1 - 1e-5:
        gain = (3 / (1 + bound + bound**2)) ** 0.5
        step = torch.baddbmm(eye, inverse_root, root, beta=1.5 * gain, alpha=-0.5 * gain**3)
        root, inverse_root = root @ step, step @ inverse_root
        bound = gain * bound * (3 - (gain * bound) ** 2) / 2
    return root
