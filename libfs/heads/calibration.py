"""Held-out predictions on the labelled examples, and the sharpness that makes their confidence honest."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize, minimize_scalar
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn import functional as F

from libfs.errors import LibfsError

_MOST_FOLDS = 5
# The share of labels presumed wrong, so that one of them cannot flatten every confidence.
_LABEL_NOISE = 0.01
# The deviation of the prior on what is added to a tag's logits.
_SHIFT_SPREAD = 0.7


def inseparable_units(contents: Sequence[Any] | np.ndarray, groups: Any = None) -> np.ndarray:
    """A number per row, shared by rows of the same content and by rows of one group.

    The numbers rise with the contents, such as content keys, so the order of the rows does not change them.
    """
    ranks = {content: rank for rank, content in enumerate(sorted(set(contents)))}
    numbers = np.array([ranks[content] for content in contents], int)
    if groups is None:
        return numbers
    _, named = np.unique(np.asarray(groups), return_inverse=True)
    size = 2 * len(numbers)
    links = coo_array((np.ones(len(numbers)), (numbers, len(numbers) + named)), (size, size))
    return connected_components(links, directed=False)[1][numbers]


def units_of_rows(features: np.ndarray, order: np.ndarray, groups: Any = None) -> np.ndarray:
    """`inseparable_units` for bare features. `order` must be one that rounding barely changes."""
    first_ranks: dict[bytes, int] = {}
    ranks = np.empty(len(features), int)
    for rank, row in enumerate(order.tolist()):
        copy_mark = hashlib.sha1(np.ascontiguousarray(features[row]).data).digest()
        ranks[row] = first_ranks.setdefault(copy_mark, rank)
    return inseparable_units(ranks.tolist(), groups)


def count_units(labels: np.ndarray, units: np.ndarray) -> np.ndarray:
    """How many different units each class has."""
    return np.bincount(np.unique(np.stack([labels, units]), axis=1)[0])


def assign_folds(labels: np.ndarray, units: np.ndarray, most: int = _MOST_FOLDS) -> np.ndarray:
    """Spread each class evenly over folds, keeping units whole. Rows that cannot be held out get -1."""
    units_per_class = count_units(labels, units)
    can_spare = units_per_class > 1
    folds = np.full(len(labels), -1)
    if can_spare.any():
        filled = np.zeros((int(min(most, np.median(units_per_class[can_spare]))), len(can_spare)), int)
        order = np.argsort(units, kind="stable")
        members = np.split(order, np.flatnonzero(np.diff(units[order])) + 1)
        for rows in sorted(members, key=len, reverse=True):
            if can_spare[labels[rows]].any():
                folds[rows] = fold = np.lexsort((filled.sum(1), filled[:, labels[rows]].sum(1)))[0]
                np.add.at(filled[fold], labels[rows], 1)
    return folds


def splits(targets: Tensor, folds: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
    """For each usable fold, masks of its rows [n] and of the classes [c] that the other rows still show."""
    for fold in range(folds.max() + 1):
        held = torch.from_numpy(folds == fold)
        present = targets[~held].sum(0) > 0
        if held.any() and present.sum() > 1:
            yield held, present


def cross_validate(
    targets: Tensor, folds: np.ndarray, refit: Callable[[Tensor, Tensor], Tensor], *, strict: bool = False
) -> Tensor:
    """Held-out logits [n, c], from `refit(held, present)`. A row is NaN if its class could not be spared.

    Unless `strict`, so are the rows of a fold that the head refuses.
    """
    logits = torch.full(targets.shape, torch.nan, dtype=torch.float64)
    for held, present in splits(targets, folds):
        part = torch.full((int(held.sum()), len(present)), -torch.inf, dtype=torch.float64)
        try:
            part[:, present] = refit(held, present).double()
        except LibfsError:  # the head took all the rows, but needs more shots or ways than this fold leaves
            if strict:
                raise
            continue
        part[targets[held][:, ~present].sum(1) > 0] = torch.nan
        logits[held] = part
    return logits


def fit_sharpness(logits: Tensor, labels: np.ndarray, *, spread: float) -> float:
    """The factor on logits that best explains the held-out labels, with classes weighted equally.

    Its logarithm has a normal prior around 0 of deviation `spread`, which decides where evidence is thin.
    """
    known = ~logits.isnan().any(1)
    if not known.any():
        return 1.0
    logits, truth = logits[known], torch.from_numpy(labels)[known]
    weights = 1 / truth.bincount()[truth].double()
    weights *= weights.sum() / weights.square().sum()  # they now add up to the effective sample size

    def cost(log_factor: float) -> float:
        right = (logits * np.exp(log_factor)).softmax(1).gather(1, truth[:, None])[:, 0]
        likelihood = (1 - _LABEL_NOISE) * right + _LABEL_NOISE / logits.shape[1]
        return float(-(weights * likelihood.log()).sum()) + 0.5 * (log_factor / spread) ** 2

    start = min(np.linspace(-4 * spread, 4 * spread, 9), key=cost)
    return float(np.exp(minimize_scalar(cost, bounds=(start - spread, start + spread), options={"xatol": 1e-8}).x))


def fit_tag_calibration(logits: Tensor, targets: Tensor, spread: float) -> tuple[float, Tensor]:
    """One factor, and a shift for each tag, such that sigmoid(factor · (logits + shifts)) best explains the tags."""

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        settings = torch.from_numpy(values).requires_grad_()
        log_factor, shifts = settings[0], settings[1:]
        errors = F.binary_cross_entropy_with_logits(log_factor.exp() * (logits + shifts), targets, reduction="sum")
        total = errors + ((log_factor / spread) ** 2 + (shifts / _SHIFT_SPREAD).square().sum()) / 2
        return float(total.detach()), torch.autograd.grad(total, settings)[0].numpy()

    best = minimize(cost, np.zeros(1 + logits.shape[1]), jac=True, method="L-BFGS-B", tol=1e-12).x
    return float(np.exp(best[0])), torch.from_numpy(best[1:])
