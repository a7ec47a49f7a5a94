"""PT-MAP: a power transform, then class means refined by optimal transport. Hu et al., ICANN 2021."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from libfs.heads.estimator import Head
from libfs.heads.geometry import TINY, Examples, all_stopped, inner
from libfs.heads.parameters import Count, Positive

_SINKHORN_ROUNDS = 100
_PASSES_PER_ROUND = 10
_SINKHORN_TOLERANCE = 1e-3


def sinkhorn(scores: Tensor, offsets: Tensor) -> Tensor:
    """Offsets [..., c, 1] under which softmax(scores [..., c, q] + offsets) gives every class q / c queries."""
    classes, queries = scores.shape[-2:]
    moving = torch.ones_like(offsets[..., :1, :], dtype=torch.bool)  # each episode stops on its own
    for _ in range(_SINKHORN_ROUNDS):
        # One pass in the log domain brings every class into range. The rest are then plain products.
        log_counts = (scores + offsets).log_softmax(-2).logsumexp(-1, keepdim=True)
        step = math.log(queries / classes) - log_counts
        moving = moving & (step.abs().amax(-2, keepdim=True) > _SINKHORN_TOLERANCE)
        if all_stopped(moving):
            break
        plan = (scores + offsets + step).softmax(-2)
        scale = torch.ones_like(offsets).mT
        for _ in range(_PASSES_PER_ROUND - 1):
            query_scale = (scale @ plan).reciprocal_()
            scale = (query_scale @ plan.mT).reciprocal_().mul_(queries / classes)
        offsets = torch.where(moving, offsets + step + scale.mT.log(), offsets)
    return offsets


def logits(state: Examples, query: Tensor, *, steps: int, rate: float, sharpness: float, center: bool) -> Tensor:
    """Every mean is a mixture of the rows, so all steps work on the rows' inner products."""
    n = state.support.shape[-2]
    rows = torch.cat([state.support, query], -2)
    gram = inner(rows, rows).double()
    if center:
        gram = _to_unit_length(gram)
        means = gram.mean(-1, keepdim=True)
        gram = _to_unit_length(gram - means - means.mT + means.mean(-2, keepdim=True))
    labelled = state.targets.double().mT  # [..., c, n]
    mixture = F.pad(labelled / labelled.sum(-1, keepdim=True), (0, query.shape[-2]))
    offsets = torch.zeros_like(mixture[..., :1])
    for step in range(steps + 1):
        products = mixture @ gram
        squared_means = (products * mixture).sum(-1, keepdim=True)
        scores = sharpness * (2 * products[..., n:] - squared_means)  # [..., c, q]
        if query.shape[-2] >= labelled.shape[-2]:  # fewer queries than classes cannot be balanced
            offsets = sinkhorn(scores, offsets)
        if step < steps:
            members = torch.cat([labelled, (scores + offsets).softmax(-2)], -1)
            mixture = mixture.lerp(members / members.sum(-1, keepdim=True), rate)
    return (scores + offsets).mT


def _to_unit_length(gram: Tensor) -> Tensor:
    inverse = gram.diagonal(dim1=-2, dim2=-1).clamp_min(TINY).rsqrt()
    return gram * inverse[..., None] * inverse[..., None, :]


@dataclass(eq=False, repr=False, kw_only=True)
class PTMAP(Head):
    """Class means refined by optimal transport; assumes equally many queries per class. Hu et al., 2021.

    A power transform first makes the features more nearly Gaussian.
    Transductive: an answer depends on the other queries.

    Parameters
    ----------
    steps : int, default=10
        The number of updates of the means.
    learning_rate : float, default=0.2
        How far each update moves a mean towards the rows assigned to it.
    sharpness : float, default=10.0
        The factor that turns squared distances into logits.
    power : float, default=0.5
        The power of each feature's size. Its sign is kept.
    rectify : bool, default=False
        Whether to set negative features to zero first.
    center : bool, default=True
        Whether to normalise after the power, centre examples and queries together, and normalise again.
    normalize : bool, default=False
        Whether to scale each row to unit length first.
    blocks, random_state, calibrate
        As for every `Head`: which backbone each column comes from, the seed, and whether `fit` cross-validates to
        make probabilities come true.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
        After `fit`, the labels in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from libfs.heads import PTMAP
    >>> features = [[4, 0, 1], [5, 1, 1], [0, 4, 1], [1, 5, 1]]
    >>> head = PTMAP().fit(features, ["fox", "fox", "owl", "owl"])
    >>> head.predict([[5, 1, 0], [4, 2, 1], [1, 5, 0], [0, 4, 1]]).tolist()
    ['fox', 'fox', 'owl', 'owl']
    """

    steps: Count = 10
    learning_rate: Positive = 0.2
    sharpness: Positive = 10.0
    power: Positive = 0.5
    rectify: bool = False
    center: bool = True
    normalize: bool = False

    transductive = True
    rotation_invariant = True
    chunk_bytes = 2**25

    def prepare(self, rows: Tensor) -> Tensor:
        rows = super().prepare(rows)
        rows = rows.relu() if self.rectify else rows
        return rows.abs().add_(1e-6).pow_(self.power).copysign_(rows)

    def logits(self, state: Examples, query: Tensor) -> Tensor:
        return logits(
            state, query, steps=self.steps, rate=self.learning_rate, sharpness=self.sharpness, center=self.center
        )
