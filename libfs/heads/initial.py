"""Random starting weights that depend neither on the order of the examples nor on the names of the classes.

Nothing here sorts or hashes, so a small change in the features makes only a small change in the weights.
"""

import torch
from torch import Tensor

from libfs.heads.geometry import class_means, content_keys, inner, lengths, uniform

# A little of `content_keys` tells apart rows whose sums are all equal, such as histograms.
_CONTENT_SHARE = 0.2
# Keys partly tie if they differ by less than these shares of a row's length and sum, times the number of classes.
_TIE_BY_LENGTH = 0.02
_TIE_BY_SUM = 0.002
_FOLDED_BASIS_WIDTH = 256


def class_places(support: Tensor, targets: Tensor) -> Tensor:
    """Which row of a random layer each class gets, as a matrix [..., c, c] to multiply the layer by.

    Classes take rows in the order of a key, which is mostly the sum of their mean features. Where keys nearly tie,
    the classes get blends of neighbouring rows, so that no choice is left to rounding.
    """
    classes = targets.shape[-1]
    row_sums = support.sum(-1, keepdim=True)
    row_ties = _TIE_BY_LENGTH * lengths(support) + _TIE_BY_SUM * row_sums.abs()
    tie_width = classes * row_ties.mean(-2, keepdim=True)
    row_keys = row_sums + _CONTENT_SHARE * content_keys(support)[..., None]
    keys = class_means(row_keys, targets)  # [..., c, 1]
    leads = (keys - keys.mT) / tie_width
    wins = (leads + 0.5).clamp(0, 1)  # a tie, as with itself, is half a win
    ranks = wins.sum(-1, keepdim=True) - 0.5
    places = torch.arange(classes, dtype=support.dtype, device=support.device)
    return (1 - (ranks - places).abs()).clamp_min(0)


def span_weights(basis: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """A linear layer's initial values [..., count, n], in the coordinates of `basis` [..., n, d].

    They are the shadow of one random layer on all d features, so they mean the same in any basis of the span.
    That layer repeats a few hundred columns with random signs, which spares drawing and multiplying the rest.
    """
    width = basis.shape[-1]
    folded = _folded(basis, _FOLDED_BASIS_WIDTH, generator)
    columns = uniform((count, folded.shape[-1]), width, generator, basis.new_empty(0, 0))
    return inner(folded.flatten(0, -2), columns).unflatten(0, basis.shape[:-1]).mT.contiguous()


def _folded(rows: Tensor, width: int, generator: torch.Generator) -> Tensor:
    """Rows [..., n, d] cut into pieces of at most `width`, which are added up with random signs.

    Like any random projection this roughly keeps inner products, and it takes only one pass.
    """
    features = rows.shape[-1]
    if features <= width:
        return rows
    signs = torch.randn(features, generator=generator).sign().to(rows)
    folded = rows.new_zeros(*rows.shape[:-1], width)
    for piece, piece_signs in zip(rows.split(width, -1), signs.split(width)):
        folded[..., : len(piece_signs)].addcmul_(piece, piece_signs)
    return folded
