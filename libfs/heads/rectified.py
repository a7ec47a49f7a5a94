"""Heads whose prototypes are rectified by the queries: BD-CSPN and LaplacianShot."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from libfs.heads.estimator import Head
from libfs.heads.geometry import TINY, Examples, class_means, cosines, inner, lengths
from libfs.heads.parameters import Count, NonNegative, Positive, PositiveCount

# A gap below this share of the usual one is a tie, which is shared. Otherwise rounding would choose the winner.
_TIE_SHARE = 0.01
# Keeps a tie's width above the rounding in a cosine, where all rows are nearly the same.
_LEAST_TIE_WIDTH = 1e-5


def rectify(state: Examples, query: Tensor, query_lengths: Tensor, *, exact: bool) -> Tensor:
    """Prototypes [..., c, d]: means of support and shifted, self-labelled queries, weighted by exp(cosine)."""
    support, targets = state
    means = class_means(support, targets)
    directions = means / lengths(means)
    shift = support.mean(-2, keepdim=True) - query.mean(-2, keepdim=True)

    # The shifted queries enter through inner products, which spares a copy of them.
    products = inner(query, torch.cat([directions, shift], -2))  # [..., q, c + 1]
    with_directions, with_shift = products[..., :-1], products[..., -1:]
    shifted_squares = query_lengths.square() + 2 * with_shift + lengths(shift).square()
    shifted_lengths = shifted_squares.clamp_min(TINY).sqrt()
    closeness = ((with_directions + inner(shift, directions)) / shifted_lengths).clamp(-1, 1)

    from_queries = _nearest_class(closeness, exact=exact) * closeness.exp()
    from_support = targets * cosines(support, directions).exp()
    query_share = from_queries.sum(-2)[..., None]  # [..., c, 1]
    support_share = from_support.sum(-2)[..., None]
    total = from_support.mT @ support + from_queries.mT @ query + query_share * shift
    return total / (support_share + query_share)


def laplacian_logits(state: Examples, query: Tensor, *, steps: int, knn: int, strength: float, exact: bool) -> Tensor:
    """Repeat Y ← softmax(−a + λ W Y), where a holds squared distances and W links the knn − 1 nearest queries."""
    gram = inner(query, query)
    squares = gram.diagonal(dim1=-2, dim2=-1).clone()[..., None]  # [..., q, 1]
    prototypes = rectify(state, query, squares.sqrt(), exact=exact)
    costs = squares + lengths(prototypes).square().mT - 2 * inner(query, prototypes)
    unary = -costs.mT.contiguous()  # [..., c, q]: a softmax along a short last axis is slow
    neighbours = min(knn, query.shape[-2]) - 1
    links = _nearest_queries(gram, squares, neighbours, exact=exact).mT
    scores = unary
    for _ in range(steps):
        scores = torch.add(unary, scores.softmax(-2) @ links, alpha=strength)
    return scores.mT


def _nearest_class(closeness: Tensor, *, exact: bool) -> Tensor:
    """One-hot rows [..., q, c] for the largest of each query's cosines. Unless `exact`, ties are shared."""
    if exact:
        return F.one_hot(closeness.argmax(-1), closeness.shape[-1])
    behind = closeness.amax(-1, keepdim=True) - closeness
    tie_width = _TIE_SHARE * behind.mean((-2, -1), keepdim=True) + _LEAST_TIE_WIDTH
    shares = (1 - behind / tie_width).clamp_min_(0)
    return shares / shares.sum(-1, keepdim=True)


def _nearest_queries(gram: Tensor, squares: Tensor, count: int, *, exact: bool) -> Tensor:
    """Links [..., q, q] from each query to its `count` nearest. Unless `exact`, ties are shared.

    `gram` holds the queries' inner products, and is overwritten. `squares` [..., q, 1] is its diagonal.
    """
    if count == 0:
        return gram.zero_()
    closeness = gram.sub_(squares.mT / 2)
    closeness.diagonal(dim1=-2, dim2=-1).fill_(-torch.inf)
    nearest = closeness.topk(count)
    if exact:
        return gram.zero_().scatter_(-1, nearest.indices, 1)
    last_linked = nearest.values[..., -1:]
    usual_gap = (squares / 2 - last_linked).mean(-2, keepdim=True)  # between a query itself and its last neighbour
    tie_width = _TIE_SHARE * usual_gap + _LEAST_TIE_WIDTH * squares.mean(-2, keepdim=True) + TINY
    links = closeness.sub_(last_linked - tie_width).div_(tie_width).clamp_(0, 1)
    return links.mul_(count / links.sum(-1, keepdim=True))


@dataclass(eq=False, repr=False, kw_only=True)
class BDCSPN(Head):
    """The nearest prototype by cosine, after the queries have corrected its bias. Liu et al., ECCV 2020.

    The queries are shifted onto the examples' mean, and each then joins the class that it is nearest to.
    Transductive: an answer depends on the other queries.

    Parameters
    ----------
    temperature : float, default=30.0
        The factor that turns cosines into logits.
    normalize : bool, default=False
        Whether to scale each row to unit length first.
    exact : bool, default=False
        Whether the nearest takes all, as in the paper, even where its lead is so small that rounding decides.
    blocks, random_state, calibrate
        As for every `Head`: which backbone each column comes from, the seed, and whether `fit` cross-validates to
        make probabilities come true.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
        After `fit`, the labels in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from libfs.heads import BDCSPN
    >>> features = [[4, 0, 1], [5, 1, 1], [0, 4, 1], [1, 5, 1]]
    >>> head = BDCSPN().fit(features, ["fox", "fox", "owl", "owl"])
    >>> head.predict([[5, 1, 0], [4, 2, 1], [1, 5, 0], [0, 4, 1]]).tolist()
    ['fox', 'fox', 'owl', 'owl']
    """

    temperature: Positive = 30.0
    normalize: bool = False
    exact: bool = False

    transductive = True
    rotation_invariant = True

    def logits(self, state: Examples, query: Tensor) -> Tensor:
        query_lengths = lengths(query)
        prototypes = rectify(state, query, query_lengths, exact=self.exact)
        return inner(query, prototypes * (self.temperature / lengths(prototypes))) / query_lengths


@dataclass(eq=False, repr=False, kw_only=True)
class LaplacianShot(Head):
    """Rectified prototypes, with neighbouring queries drawn to the same class. Ziko et al., ICML 2020.

    The prototypes are those of `BDCSPN`.
    Transductive: an answer depends on the other queries.

    Parameters
    ----------
    steps : int, default=10
        The rounds in which neighbours sway each other.
    knn : int, default=3
        The size of a query's neighbourhood, counting itself.
    strength : float, default=0.1
        The pull of one neighbour, in units of squared distance.
    temperature : float, default=20.0
        The factor that turns the final scores into logits.
    normalize : bool, default=True
        Whether to scale each row to unit length first.
    exact : bool, default=False
        Whether the nearest takes all, as in the paper, even where its lead is so small that rounding decides.
    blocks, random_state, calibrate
        As for every `Head`: which backbone each column comes from, the seed, and whether `fit` cross-validates to
        make probabilities come true.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
        After `fit`, the labels in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from libfs.heads import LaplacianShot
    >>> features = [[4, 0, 1], [5, 1, 1], [0, 4, 1], [1, 5, 1]]
    >>> head = LaplacianShot().fit(features, ["fox", "fox", "owl", "owl"])
    >>> head.predict([[5, 1, 0], [4, 2, 1], [1, 5, 0], [0, 4, 1]]).tolist()
    ['fox', 'fox', 'owl', 'owl']
    """

    steps: Count = 10
    knn: PositiveCount = 3
    strength: NonNegative = 0.1
    temperature: Positive = 20.0
    normalize: bool = True
    exact: bool = False

    transductive = True
    rotation_invariant = True

    def logits(self, state: Examples, query: Tensor) -> Tensor:
        scores = laplacian_logits(
            state, query, steps=self.steps, knn=self.knn, strength=self.strength, exact=self.exact
        )
        return self.temperature * scores
