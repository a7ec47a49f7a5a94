"""The Mahalanobis heads of Simple and Transductive CNAPS. Bateni et al., CVPR 2020 and WACV 2022."""

from dataclasses import dataclass

import torch
from torch import Tensor

from libfs.errors import LibfsError
from libfs.heads.estimator import Head
from libfs.heads.geometry import Examples, all_stopped, class_means, lengths, span_basis, span_coordinates
from libfs.heads.parameters import Count, Positive

_COVARIANCE_VALUES = 2**23


def logits(state: Examples, query: Tensor, *, beta: float) -> Tensor:
    """−(x − μ)ᵀ Q⁻¹ (x − μ), with Q = λ Σ_class + (1 − λ) Σ_task + β I and λ = n_class / (n_class + 1)."""
    support, rows = state.support.double(), query.double()
    centre = support.mean(-2, keepdim=True)
    support, rows = support - centre, rows - centre
    outside: Tensor | float = 0.0
    if support.shape[-2] < support.shape[-1]:
        basis = span_basis(support)
        support = support @ basis.mT
        inside = rows @ basis.mT
        outside = lengths(rows).square() - lengths(inside).square()  # where Q is just β I
        rows = inside
    return _direct(support, state.targets.double(), rows, beta, unbiased=True) - outside / beta


def soft_k_means_logits(state: Examples, query: Tensor, *, beta: float, min_steps: int, max_steps: int) -> Tensor:
    """Refit on support and softly labelled queries, until no query changes class."""
    n = state.support.shape[-2]
    rows = torch.cat([state.support, query], -2).double()
    targets = state.targets.double()
    if rows.shape[-2] < rows.shape[-1]:
        rows = span_coordinates(rows)
    support, query = rows[..., :n, :], rows[..., n:, :]
    scores = _direct(support, targets, query, beta, unbiased=False)
    moving = torch.ones_like(scores[..., :1, :1], dtype=torch.bool)  # each episode stops on its own
    for step in range(1, max_steps + 1):
        soft_labels = torch.cat([targets, scores.softmax(-1)], -2)
        refitted = _direct(rows, soft_labels, query, beta, unbiased=False)
        changed = (refitted.argmax(-1) != scores.argmax(-1)).any(-1)[..., None, None]
        scores = torch.where(moving, refitted, scores)
        if step >= min_steps:
            moving = moving & changed
        if all_stopped(moving):
            break
    return scores


def _direct(rows: Tensor, weights: Tensor, query: Tensor, beta: float, *, unbiased: bool) -> Tensor:
    """The head in the coordinates given, for rows [..., n, m] with class weights [..., n, c]."""
    n, width = rows.shape[-2:]
    centred = rows - rows.mean(-2, keepdim=True)
    task = (centred.mT @ centred / (n - 1))[..., None, :, :]
    ridge = beta * torch.eye(width, dtype=rows.dtype, device=rows.device)
    classes_at_once = max(1, _COVARIANCE_VALUES // max(rows.numel(), query.numel()))
    scores = []
    for part in weights.split(classes_at_once, -1):
        means = class_means(rows, part)[..., None, :]  # [..., c, 1, m]
        sizes = part.sum(-2)[..., None, None]  # [..., c, 1, 1]
        offsets = rows[..., None, :, :] - means  # [..., c, n, m]
        scatter = (offsets * part.mT[..., None]).mT @ offsets
        within_class = scatter / ((sizes - 1).clamp_min(1) if unbiased else sizes)
        covariance = torch.lerp(task, within_class, sizes / (sizes + 1)) + ridge
        try:
            factor = torch.linalg.cholesky(covariance)
        except torch.linalg.LinAlgError as error:
            raise LibfsError(f"beta = {beta:g} is too small for these features. Raise it.") from error
        whitened = torch.linalg.solve_triangular(factor, (query[..., None, :, :] - means).mT, upper=False)
        scores.append(-whitened.square().sum(-2).mT)
    return torch.cat(scores, -1)


@dataclass(eq=False, repr=False, kw_only=True)
class Mahalanobis(Head):
    """The nearest class mean, under a covariance blended from class and task. Bateni et al., CVPR 2020.

    A class of k examples has the covariance λ Σ_class + (1 − λ) Σ_task + β I, where λ = k / (k + 1).

    Parameters
    ----------
    beta : float, default=1.0
        The multiple of the identity that is added to each covariance.
    blocks, random_state, calibrate
        As for every `Head`: which backbone each column comes from, the seed, and whether `fit` cross-validates to
        make probabilities come true.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
        After `fit`, the labels in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from libfs.heads import Mahalanobis
    >>> features = [[4, 0, 1], [5, 1, 1], [0, 4, 1], [1, 5, 1]]
    >>> head = Mahalanobis().fit(features, ["fox", "fox", "owl", "owl"])
    >>> head.predict([[5, 1, 0], [1, 5, 0]]).tolist()
    ['fox', 'owl']
    """

    beta: Positive = 1.0

    chunk_bytes = 2**22

    def logits(self, state: Examples, query: Tensor) -> Tensor:
        return logits(state, query, beta=self.beta)


@dataclass(eq=False, repr=False, kw_only=True)
class TransductiveMahalanobis(Mahalanobis):
    """Soft k-means under the Mahalanobis distance. Bateni et al., WACV 2022.

    Each step refits `Mahalanobis` on the examples and the softly labelled queries.
    Transductive: an answer depends on the other queries.

    Parameters
    ----------
    beta : float, default=1.0
        The multiple of the identity that is added to each covariance.
    min_steps : int, default=2
        The steps that are always taken. After them it stops when no query changes class.
    max_steps : int, default=4
        The most steps.
    blocks, random_state, calibrate
        As for every `Head`: which backbone each column comes from, the seed, and whether `fit` cross-validates to
        make probabilities come true.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
        After `fit`, the labels in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from libfs.heads import TransductiveMahalanobis
    >>> features = [[4, 0, 1], [5, 1, 1], [0, 4, 1], [1, 5, 1]]
    >>> head = TransductiveMahalanobis().fit(features, ["fox", "fox", "owl", "owl"])
    >>> head.predict([[5, 1, 0], [4, 2, 1], [1, 5, 0], [0, 4, 1]]).tolist()
    ['fox', 'fox', 'owl', 'owl']
    """

    min_steps: Count = 2
    max_steps: Count = 4

    transductive = True

    def logits(self, state: Examples, query: Tensor) -> Tensor:
        return soft_k_means_logits(state, query, beta=self.beta, min_steps=self.min_steps, max_steps=self.max_steps)
