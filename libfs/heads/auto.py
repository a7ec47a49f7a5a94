"""The default head: ridge regression on a weighted sum of the blocks' kernels, with the weights fitted to the task.

    K = Σ w_b K_b,    w = softmax(log prior + gate · log min(1, spread on the support / usual spread) + learned)

K_b is block b's linear kernel, centred on the support and scaled to unit variance. The second term needs no labels,
so it works at one shot: a block that sees all the images as nearly the same has little to say about them. The third
minimises the leave-one-out loss.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from libfs.blocks import Block, block_slices
from libfs.heads import calibration, ridge
from libfs.heads.adam import Adam
from libfs.heads.estimator import Head
from libfs.heads.geometry import TINY, by_content, inner, lengths, row_weights
from libfs.heads.large_matrices import gram
from libfs.heads.parameters import Count, NonNegative, Positive

# A class of k examples scores about k / (k + this) on its own new images.
SMALL_CLASS_HANDICAP = 4.0
# Up to this many examples are kept for `auto-transductive`. With more, the queries have little to add.
MOST_KEPT_EXAMPLES = 2000
_TUNING_ROWS, _TUNING_SHOTS = 500, 5
# A narrower block would lose too much with its length, so it is not normalised.
_LEAST_NORMALISED_WIDTH = 16


class AutoState(NamedTuple):
    mean: Tensor  # [..., 1, d]
    scales: Tensor  # [..., 1, d]
    shares: Tensor  # [..., b], each block's share of the kernel
    penalty: Tensor  # [..., 1]
    temperature: Tensor  # [..., 1]
    weights: Tensor  # [..., c, d + 1], on embedded rows
    support: Tensor  # [..., n, d], or empty
    targets: Tensor  # [..., n, c], or empty


def embed(rows: Tensor, mean: Tensor, scales: Tensor) -> Tensor:
    """Rows [..., n, d + 1] whose inner products are the kernel. The last column is 1, for an intercept."""
    embedded = rows.new_empty(*rows.shape[:-1], rows.shape[-1] + 1)
    torch.sub(rows, mean, out=embedded[..., :-1]).mul_(scales)
    embedded[..., -1] = 1
    return embedded


def codes_for(targets: Tensor) -> Tensor:
    """Regression targets [..., n, c] that make up for the lower scores of small classes."""
    gain = 1 + SMALL_CLASS_HANDICAP / targets.sum(-2, keepdim=True).clamp(min=1)
    codes = targets * gain / gain.mean(-1, keepdim=True)
    return codes - codes.mean(-1, keepdim=True)


def row_penalties(targets: Tensor, penalty: Tensor) -> Tensor:
    return penalty / (targets.shape[-2] * row_weights(targets)[..., 0])


def tune(grams: Tensor, targets: Tensor, start: Tensor, steps: int, shrinkage: float) -> Tensor:
    """Tune the logarithms [..., 2 + b] of penalty, temperature and block weights, for kernels [..., b, n, n].

    With A = (K + penalty)⁻¹, the scores of row i when it is left out are Yᵢ − (A Y)ᵢ / Aᵢᵢ.
    """
    can_spare = (targets * targets.sum(-2, keepdim=True)).sum(-1) > 1
    counted = row_weights(targets)[..., 0] * can_spare
    counted = counted * can_spare.sum(-1, keepdim=True) / counted.sum(-1, keepdim=True).clamp_min(TINY)
    codes, unit_penalties = codes_for(targets).double(), row_penalties(targets, start.new_ones(1))
    change = torch.zeros_like(start)
    optimiser = Adam([change], 0.3, betas=(0.7, 0.9), eps=1e-3)
    for _ in range(steps):
        with torch.enable_grad():
            moved = change.clone().requires_grad_()
            penalty, temperature, log_shares = (start + moved).tensor_split([1, 2], -1)
            kernel = (log_shares.softmax(-1)[..., None, :] @ grams.flatten(-2)).view_as(grams[..., 0, :, :])
            # Without the intercept's 1, a centred row would be minus the sum of the others, and leak its label.
            inverse = torch.linalg.inv(kernel.double() + 1 + torch.diag_embed(penalty.exp() * unit_penalties))
            left_out = codes - inverse @ codes / inverse.diagonal(dim1=-2, dim2=-1)[..., None]
            errors = -((left_out * temperature.exp()[..., None]).log_softmax(-1) * targets).sum(-1)
            loss = (counted * errors).sum() + shrinkage * moved.square().sum() + moved[..., 1].square().sum()
        optimiser.step(torch.autograd.grad(loss, moved))
    return start + change


def _tuning_sample(rows: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """A few rows from each class in turn, chosen by content so that order and class names do not matter."""
    if rows.shape[-2] <= _TUNING_ROWS:
        return rows, targets
    sums = rows.sum(-1, keepdim=True).double()
    order = (100 * sums / sums.std(-2, keepdim=True).clamp_min(TINY)).sin().argsort(dim=-2, stable=True)
    shuffled = targets.take_along_dim(order, -2).double()
    rounds = ((shuffled.cumsum(-2) * shuffled).sum(-1, keepdim=True) - 1) // _TUNING_SHOTS
    alone = (shuffled * shuffled.sum(-2, keepdim=True)).sum(-1, keepdim=True) < 2  # cannot be left out, so it goes last
    turn = (rounds + alone * rows.shape[-2]) * targets.shape[-1] + shuffled @ by_content(rows, targets)[1].double()
    kept = order.take_along_dim(turn.argsort(dim=-2, stable=True)[..., :_TUNING_ROWS, :], -2)
    return rows.take_along_dim(kept, -2), targets.take_along_dim(kept, -2)


@dataclass(eq=False, repr=False, kw_only=True)
class Auto(Head):
    """Kernel ridge regression, with each block's weight fitted to the task.

    `alpha` is the starting penalty. `gate` is the exponent of the label-free term. `steps` of Adam tune the weights,
    penalty and temperature, which `shrinkage` holds near their starting values. Zero turns `gate` or `steps` off.
    """

    alpha: Positive = 0.05
    gate: NonNegative = 2.0
    steps: Count = 20
    shrinkage: NonNegative = 0.3
    calibrate: bool = True

    State = AutoState
    chunk_bytes = 2**26
    sharpness_spread = 0.25

    def prepare(self, rows: Tensor) -> Tensor:
        """Each block is square-rooted if it is non-negative, and normalised."""
        blocks, rows = self.blocks_for(rows), rows.clone()
        for block, part in zip(blocks, _parts(rows, blocks)):
            if block.nonnegative:
                part.clamp_(min=0).sqrt_()
            if block.width >= _LEAST_NORMALISED_WIDTH:
                part /= lengths(part)
        return rows

    def solve(self, support: Tensor, targets: Tensor) -> AutoState:
        blocks, shares = self.blocks_for(support), row_weights(targets)
        mean = shares.mT @ support
        variance = torch.cat(
            [shares.mT @ lengths(part - own) ** 2 for part, own in zip(_parts(support, blocks), _parts(mean, blocks))],
            -1,
        )[..., 0, :]
        offset = torch.cat([lengths(part) ** 2 for part in _parts(mean, blocks)], -1)[..., 0, :]  # [..., b]
        varies = variance > (1e-10 * offset).clamp_min(1e-20)  # scaling a constant block up would leave only rounding
        inverse_variance = torch.where(varies, 1 / variance, 0)

        spread = variance / (1 - shares.square().sum(-2)).clamp(min=0.5)
        usual = support.new_tensor([block.spread or 0.0 for block in blocks])
        prior = (
            support.new_tensor([block.weight for block in blocks]).log()
            + self.gate * (spread / usual).clamp(max=1).log()
        )
        first = (
            support.new_tensor([self.alpha, 12 + 4 * math.log(targets.shape[-1])]).log().expand(*prior.shape[:-1], 2)
        )
        settings = torch.cat([first, torch.where(varies, prior, -50)], -1)
        if self.steps and support.shape[-2] > targets.shape[-1]:  # some class has an example to spare
            sample, labels = _tuning_sample(support, targets)
            grams = torch.stack([inner(part, part) for part in _parts(sample - mean, blocks)], -3)
            settings = tune(grams * inverse_variance[..., None, None], labels, settings, self.steps, self.shrinkage)

        penalty, temperature, block_shares = (
            settings[..., :1].exp(),
            settings[..., 1:2].exp(),
            settings[..., 2:].softmax(-1),
        )
        widths = torch.tensor([block.width for block in blocks], device=support.device)
        block_scales = (block_shares * inverse_variance).sqrt()
        scales = block_scales.repeat_interleave(widths, -1, output_size=support.shape[-1])[..., None, :]
        weights = ridge.solve(embed(support, mean, scales), codes_for(targets), row_penalties(targets, penalty))
        kept = slice(None if support.shape[-2] <= MOST_KEPT_EXAMPLES else 0)
        return AutoState(
            mean, scales, block_shares, penalty, temperature, weights, support[..., kept, :], targets[..., kept, :]
        )

    def logits(self, state: AutoState, query: Tensor) -> Tensor:
        return inner(embed(query, state.mean, state.scales), state.weights) * state.temperature[..., None]

    def queries_at_once(self) -> int:
        """Few rows stay in cache, but each call reads the weights of all classes."""
        return min(max(128, len(self.classes_)), super().queries_at_once())

    def held_out_logits(self, support: Tensor, targets: Tensor, folds: np.ndarray) -> Tensor:
        """The folds share the tuned kernel, and only the regression is refitted."""
        rows = embed(support, self.state_.mean, self.state_.scales)
        # The dual pays for longer than in one solve, since all folds, if there are any, share one Gram matrix.
        dual = len(rows) < 1.5 * rows.shape[1] and folds.max() >= 0
        rows = gram(rows) if dual else rows

        def refit(held: Tensor, present: Tensor) -> Tensor:
            rest = (~held).nonzero()[:, 0]
            known = targets[rest][:, present]
            codes, penalties = codes_for(known), row_penalties(known, self.state_.penalty)
            if dual:
                return rows[held][:, rest] @ ridge.solve_system(rows[rest[:, None], rest], penalties, codes)
            return inner(rows[held], ridge.solve(rows[rest], codes, penalties))

        return self.state_.temperature * calibration.cross_validate(targets, folds, refit)

    @property
    def backbone_weights_(self) -> dict[str, float]:
        """Each backbone's share of the kernel."""
        weights: dict[str, float] = {}
        for block, share in zip(self.blocks_for(self.state_.mean), self.state_.shares.tolist()):
            weights[block.backbone] = weights.get(block.backbone, 0) + share
        return weights


def _parts(rows: Tensor, blocks: Sequence[Block]) -> list[Tensor]:
    return [rows[..., part] for part in block_slices(blocks)]
