"""Extra views of the examples as further rows, as far as held-out images show that they help.

The regression is solved once for each choice of views, with an image's views held out together. The solutions are
averaged by how well each explains the labels. So turns that would merge "left" with "right" get no weight, and no
choice can flip on a rounding.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from libfs.heads.auto.left_out import Regression, regress_on_kernel

_TURNS = ("turn90", "turn180", "turn270")
_CHOICES = ((), ("crop",), ("crop", "mirror"), _TURNS, (*_TURNS, "crop", "mirror"))


class Views(NamedTuple):
    """The features [..., k, d] of each kind of view, for the examples at the positions `owners` [k]."""

    owners: np.ndarray
    features: Mapping[str, Tensor]


class ViewedRegression(NamedTuple):
    regression: Regression  # whose `left_out` is for the plain rows alone
    weights: dict[str, Tensor]  # how much each kind counts, from 0 to 1


def regress_with_views(
    kernel: Tensor, codes: Tensor, penalties: Tensor, units: np.ndarray, views: Views, loss: Callable[[Tensor], Tensor]
) -> ViewedRegression:
    """The rows are the n plain ones, and then each kind's. `loss` judges left-out predictions [..., n, ·]."""
    viewed = len(views.owners)
    plain = len(units) - viewed * len(views.features)
    rows_of = {kind: plain + number * viewed + np.arange(viewed) for number, kind in enumerate(views.features)}
    regressions, losses = [], []
    for choice in _CHOICES:
        rows = np.concatenate([np.arange(plain), *(rows_of[kind] for kind in choice)])
        part = kernel[..., rows[:, None], rows]
        found = regress_on_kernel(part, codes[..., rows, :], penalties[..., rows], units[rows])
        coefficients = found.coefficients.new_zeros(codes.shape)
        coefficients[..., rows, :] = found.coefficients
        regressions.append(Regression(coefficients.double(), found.left_out[..., :plain, :].double()))
        losses.append(loss(regressions[-1].left_out))

    shares = torch.stack(losses).neg().softmax(0)  # [choices, ...]
    averages = [(shares[..., None, None] * torch.stack(parts)).sum(0) for parts in zip(*regressions)]
    weights = {kind: shares[[kind in choice for choice in _CHOICES]].sum(0) for kind in views.features}
    return ViewedRegression(Regression(*averages), weights)
