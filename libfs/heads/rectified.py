"""Heads whose prototypes are rectified by the queries: BD-CSPN and LaplacianShot."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from libfs.heads.estimator import Head
from libfs.heads.geometry import TINY, Examples, class_means, cosines, inner, lengths
from libfs.heads.parameters import Count, NonNegative, Positive, PositiveCount


def rectify(state: Examples, query: Tensor, query_lengths: Tensor) -> Tensor:
    """Prototypes [..., c, d]: means of support and shifted, self-labelled queries, weighted by exp(cosine)."""
    support, targets = state
    means = class_means(support, targets)
    directions = means / lengths(means)
    shift = support.mean(-2, keepdim=True) - query.mean(-2, keepdim=True)
    # The shifted queries enter through inner products, which spares a copy of them.
    products = inner(query, torch.cat([directions, shift], -2))  # [..., q, c + 1]
    shifted_lengths = (query_lengths.square() + 2 * products[..., -1:] + lengths(shift).square()).clamp_min(TINY).sqrt()
    closeness = ((products[..., :-1] + inner(shift, directions)) / shifted_lengths).clamp(-1, 1)
    from_queries = F.one_hot(closeness.argmax(-1), means.shape[-2]) * closeness.exp()
    from_support = targets * cosines(support, directions).exp()
    query_share = from_queries.sum(-2)[..., None]  # [..., c, 1]
    total = from_support.mT @ support + from_queries.mT @ query + query_share * shift
    return total / (from_support.sum(-2)[..., None] + query_share)


def laplacian_logits(state: Examples, query: Tensor, *, steps: int, knn: int, strength: float) -> Tensor:
    """Repeat Y ← softmax(−a + λ W Y), where a holds squared distances and W links the knn − 1 nearest queries."""
    gram = inner(query, query)
    squares = gram.diagonal(dim1=-2, dim2=-1).clone()
    prototypes = rectify(state, query, squares[..., None].sqrt())
    costs = squares[..., None] + lengths(prototypes).square().mT - 2 * inner(query, prototypes)
    closeness = gram.sub_(squares[..., None, :] / 2)
    closeness.diagonal(dim1=-2, dim2=-1).fill_(-torch.inf)
    nearest = closeness.topk(min(knn, query.shape[-2]) - 1).indices
    links = torch.zeros_like(gram).scatter_(-1, nearest, strength).mT
    unary = scores = -costs.mT.contiguous()  # [..., c, q]: a softmax along a short last axis is slow
    for _ in range(steps):
        scores = (scores.softmax(-2) @ links).add_(unary)
    return scores.mT


@dataclass(eq=False, repr=False, kw_only=True)
class BDCSPN(Head):
    """The nearest prototype by cosine, after the queries have corrected its bias. Liu et al., ECCV 2020."""

    temperature: Positive = 30.0
    normalize: bool = False

    transductive = True
    rotation_invariant = True

    def logits(self, state: Examples, query: Tensor) -> Tensor:
        query_lengths = lengths(query)
        prototypes = rectify(state, query, query_lengths)
        return inner(query, prototypes * (self.temperature / lengths(prototypes))) / query_lengths


@dataclass(eq=False, repr=False, kw_only=True)
class LaplacianShot(Head):
    """Rectified prototypes, with neighbouring queries drawn to the same class. Ziko et al., ICML 2020."""

    steps: Count = 10
    knn: PositiveCount = 3
    strength: NonNegative = 0.1
    temperature: Positive = 20.0
    normalize: bool = True

    transductive = True
    rotation_invariant = True

    def logits(self, state: Examples, query: Tensor) -> Tensor:
        return self.temperature * laplacian_logits(state, query, steps=self.steps, knn=self.knn, strength=self.strength)
