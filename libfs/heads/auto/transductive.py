"""Soft self-training on `auto`'s kernel, with the class proportions judged from the queries.

Each round scores every query by ridge regression from the support and the other queries' soft labels. If `auto`'s
class counts are no more uneven than its own doubt explains, the labels are drawn towards equal proportions. Otherwise
the counts become the prior. With few queries the answer stays near `auto`'s, and with one it equals it.
"""

import warnings
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from libfs.errors import LibfsWarning
from libfs.heads.auto.coding import SMALL_CLASS_HANDICAP
from libfs.heads.auto.head import MOST_KEPT_EXAMPLES, Auto, AutoState
from libfs.heads.auto.kernel import embed
from libfs.heads.geometry import inner
from libfs.heads.parameters import Count

_SUPPORT_WEIGHT = 2.0  # a true label counts as two guessed ones
_TEMPERATURE, _PENALTY, _INTERCEPT = 16.0, 0.5, 0.1
_PULL_TO_EVEN, _WEIGHT_OF_COUNTS = 0.97, 0.5


def self_train(gram: Tensor, targets: Tensor, inductive: Tensor, rounds: int) -> Tensor:
    """Logits [..., q, c], from the cosines [..., n + q, n + q] of support and queries and `auto`'s logits."""
    (n, c), q = targets.shape[-2:], inductive.shape[-2]
    eye = torch.eye(n + q, dtype=gram.dtype, device=gram.device)
    inverse = torch.linalg.inv(gram + _INTERCEPT + _PENALTY * eye)
    # Row i times the labels is the prediction for query i from every row but itself.
    smoother = (eye - inverse / inverse.diagonal(dim1=-2, dim2=-1)[..., None])[..., n:, :]  # [..., q, n + q]
    known, labels = _SUPPORT_WEIGHT * targets, inductive.softmax(-1)
    even = evenness(labels)
    scores, bias = inductive, torch.zeros_like(even)
    for _ in range(rounds):
        others = (labels.sum(-2, keepdim=True) - labels).clamp(min=0)  # [..., q, c], class counts without this query
        gain = 1 + SMALL_CLASS_HANDICAP / (known.sum(-2, keepdim=True) + others)
        gain = gain / (1 + SMALL_CLASS_HANDICAP * c / (_SUPPORT_WEIGHT * n + q))
        scores = _TEMPERATURE * gain * (smoother @ torch.cat([known, labels], -2))
        scores = scores + (1 - even) * _WEIGHT_OF_COUNTS * others.log1p()
        for _ in range(3):  # Sinkhorn steps that leak, so that the pull is bounded
            counts = (scores + bias).softmax(-1).sum(-2, keepdim=True)
            bias = even * _PULL_TO_EVEN * (bias - ((counts + 1) / (q / c + 1)).log())
        scores = scores + bias
        labels = labels.lerp(scores.softmax(-1), 0.7)  # undamped, neighbours swap labels for ever
    return inductive.lerp(scores, (q - 1) / (q - 1 + c / 2))


def evenness(labels: Tensor) -> Tensor:
    """Near 1 [..., 1, 1] if errors alone could explain the uneven counts of soft labels [..., q, c], else near 0."""
    dispersion = (labels.mean(-2, keepdim=True) * labels.shape[-1] - 1).square().mean(-1, keepdim=True)
    doubt = (labels * (1 - labels)).sum(-1, keepdim=True).mean(-2, keepdim=True)
    return torch.exp(-((dispersion / (doubt + 1e-6)) ** 2))


@dataclass(eq=False, repr=False, kw_only=True)
class AutoTransductive(Auto):
    """`auto`, refined by self-training on the queries, whatever their class proportions.

    Parameters
    ----------
    rounds : int, default=15
        Rounds of self-training.
    alpha, gate, steps, shrinkage, blocks, random_state, calibrate
        As for `Auto`.

    Examples
    --------
    >>> features = [[4, 0, 1], [5, 1, 1], [0, 4, 1], [1, 5, 1]]
    >>> head = libfs.heads.AutoTransductive().fit(features, ["fox", "fox", "owl", "owl"])
    >>> head.predict([[5, 1, 0], [1, 5, 0]]).tolist()
    ['fox', 'owl']
    """

    rounds: Count = 15

    transductive = True

    @classmethod
    def of(cls, fitted: Auto) -> "AutoTransductive":
        """The same fit, which both heads share."""
        head = cls()
        head.__dict__.update(fitted.__dict__)
        return head

    def logits(self, state: AutoState, query: Tensor) -> Tensor:
        inductive = super().logits(state, query)
        if not state.support.shape[-2]:
            message = f"with no labelled images, or over {MOST_KEPT_EXAMPLES:,}, each image is classified on its own."
            warnings.warn(message, LibfsWarning, stacklevel=1)
            return inductive
        rows = F.normalize(embed(torch.cat([state.support, query], -2), state.mean, state.scales)[..., :-1], dim=-1)
        return self_train(inner(rows, rows), state.targets, inductive, self.rounds)
