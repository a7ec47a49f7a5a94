"""How far class names count: as far as their scores fit the labelled images.

A name's score is the cosine between its text's embedding and an image's. The head takes a multiple of these scores as
its first answer, and regresses on what they leave.
"""

import math

import torch
from torch import Tensor

from libfs.heads.auto.coding import Coding
from libfs.heads.geometry import TINY

# The multiple for names that mean what they say, and how much it varies between tasks.
USUAL_WEIGHT = 6.0
_DEVIATION = 2.5
# The labels of one image say more than as many independent numbers would.
_EVIDENCE = 1.5
# From cosines to logits where no image is labelled, and the cosine at which a tag is then as likely as not.
TEMPERATURE_ALONE = 70.0
EVEN_COSINE = 0.085
# On its own examples, a class is ahead of one that has only a name by at least this.
_LEAST_LEAD = 0.25
# Among many classes with examples, one or another scores well on any image. A class without gets this much to match.
_HEAD_START = 0.1


def weigh_names(scores: Tensor, inverse: Tensor, coding: Coding) -> Tensor:
    """The posterior mean [..., 1, 1] of the multiple, given centred scores [..., n, c] and (K + penalty)⁻¹.

    The regression is a Gaussian process. At even odds, the names mean nothing and the multiple is zero.
    """
    scores = (scores * coding.has_examples).double()
    codes = coding.codes.double()

    def product(left: Tensor, right: Tensor) -> Tensor:
        return (left * (inverse @ right)).sum((-2, -1), keepdim=True)

    free_values = (coding.has_examples.sum(-1, keepdim=True) - 1).clamp(min=1) * max(1, scores.shape[-2] - 1)
    noise = (product(codes, codes) / free_values / _EVIDENCE).clamp_min(TINY)
    prior_precision = _DEVIATION**-2
    precision = prior_precision + product(scores, scores) / noise
    mean = (prior_precision * USUAL_WEIGHT + product(scores, codes) / noise) / precision
    explained = precision * mean**2 - prior_precision * USUAL_WEIGHT**2
    log_odds = (explained + math.log(prior_precision) - precision.log()) / 2
    return log_odds.sigmoid() * mean.clamp(min=0)


def weights_by_class(weight: Tensor, coding: Coding) -> Tensor:
    """[..., 1, c]. A class without examples has nothing but its name, so that always counts."""
    return torch.where(coding.has_examples > 0, weight, weight.clamp(min=USUAL_WEIGHT))


def scores_without_examples(mean_scores: Tensor, coding: Coding) -> Tensor:
    """What a class without examples should score [..., 1, c] on the examples, from what its name scores there."""
    usual_score = 1 - 1 / coding.has_examples.sum(-1, keepdim=True)
    # A name that beats the others on their own examples shows only that those are codes.
    scores = mean_scores.clamp(max=0) + _HEAD_START * usual_score
    return torch.minimum(scores, usual_score - _LEAST_LEAD) * (1 - coding.has_examples)
