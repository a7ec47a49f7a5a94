"""How much each block counts in the kernel.

    K = Σ w_b K_b,    w = softmax(log prior + gate · log min(1, spread on the support / usual spread) + learned)

K_b is block b's linear kernel, centred on the support and scaled to unit variance. The second term needs no labels,
so it works at one shot: a block that sees all the images as nearly the same has little to say about them. The third
minimises the leave-one-out loss.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from libfs.blocks import Block, block_slices
from libfs.heads.adam import Adam
from libfs.heads.auto.coding import Coding
from libfs.heads.geometry import class_means, content_order, inner, lengths

TUNING_ROWS = 500
_TUNING_SHOTS = 5
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
# The logarithm of the weight of a block that does not vary.
_NEGLIGIBLE = -50


class Variation(NamedTuple):
    """How the examples vary in each block."""

    mean: Tensor  # [..., 1, d]
    inverse_variance: Tensor  # [..., b], or 0 for a constant block
    narrowness: Tensor  # [..., b], log min(1, spread / usual spread)


class Tuning(NamedTuple):
    """Logarithms, all three."""

    penalty: Tensor  # [..., 1]
    temperature: Tensor  # [..., 1]
    weights: Tensor  # [..., b]


def split_blocks(rows: Tensor, blocks: Sequence[Block]) -> list[Tensor]:
    return [rows[..., part] for part in block_slices(blocks)]


def embed(rows: Tensor, mean: Tensor, scales: Tensor) -> Tensor:
    """Rows [..., n, d + 1] whose inner products are the kernel. The last column is 1, for an intercept."""
    embedded = rows.new_empty(*rows.shape[:-1], rows.shape[-1] + 1)
    torch.sub(rows, mean, out=embedded[..., :-1]).mul_(scales)
    embedded[..., -1] = 1
    return embedded


def variation_of(support: Tensor, shares: Tensor, blocks: Sequence[Block]) -> Variation:
    mean = shares.mT @ support
    variances, squared_offsets = [], []
    for part, centre in zip(split_blocks(support, blocks), split_blocks(mean, blocks)):
        variances.append(shares.mT @ lengths(part - centre) ** 2)
        squared_offsets.append(lengths(centre) ** 2)
    variance = torch.cat(variances, -1)[..., 0, :]
    # Scaling a constant block up would leave only rounding.
    varies = variance > (1e-10 * torch.cat(squared_offsets, -1)[..., 0, :]).clamp_min(1e-20)
    spread = variance / (1 - shares.square().sum(-2)).clamp(min=0.5)
    usual = support.new_tensor([block.spread or 0.0 for block in blocks])
    return Variation(mean, torch.where(varies, 1 / variance, 0), (spread / usual).clamp(max=1).log())


def prior_weights(variation: Variation, blocks: Sequence[Block], gate: float) -> Tensor:
    """The logarithms [..., b] of the blocks' weights, before any label is looked at."""
    priors = variation.narrowness.new_tensor([block.weight for block in blocks]).log()
    return torch.where(variation.inverse_variance > 0, priors + gate * variation.narrowness, _NEGLIGIBLE)


def block_kernels(rows: Tensor, variation: Variation, blocks: Sequence[Block]) -> Tensor:
    """[..., b, n, n]."""
    products = [inner(part, part) for part in split_blocks(rows - variation.mean, blocks)]
    return torch.stack(products, -3) * variation.inverse_variance[..., None, None]


def inverse_system(kernels: Tensor, tuning: Tuning, coding: Coding) -> Tensor:
    """(K + penalty)⁻¹ [..., n, n], in float64."""
    mixed = tuning.weights.softmax(-1)[..., None, :] @ kernels.flatten(-2)
    kernel = mixed.view_as(kernels[..., 0, :, :]).double()
    # Without the intercept's 1, a centred row would be minus the sum of the others, and leak its label.
    return torch.linalg.inv(kernel + 1 + torch.diag_embed(coding.penalties(tuning.penalty.exp())))


def tune(kernels: Tensor, coding: Coding, offsets: Tensor, start: Tuning, steps: int, shrinkage: float) -> Tuning:
    """Lower the held-out loss of scores that are `offsets` [..., n, c] plus a regression on what they leave.

    With A = (K + penalty)⁻¹, row i's error when it is left out is (A Y)ᵢ / Aᵢᵢ. For a unit, Aᵢᵢ is a matrix.
    """
    codes = coding.codes.double()
    same_unit = coding.units[:, None] == coding.units
    within_units = torch.from_numpy(same_unit) if same_unit.sum() > len(same_unit) else None
    first = torch.cat(start, -1)
    change = torch.zeros_like(first)
    optimiser = Adam([change], 0.3, betas=(0.7, 0.9), eps=1e-3)
    for _ in range(steps):
        with torch.enable_grad():
            moved = change.clone().requires_grad_()
            tuning = Tuning(*(first + moved).tensor_split([1, 2], -1))
            inverse = inverse_system(kernels, tuning, coding)
            coefficients = inverse @ (codes - offsets)
            if within_units is None:
                errors = coefficients / inverse.diagonal(dim1=-2, dim2=-1)[..., None]
            else:
                errors = torch.linalg.solve(inverse * within_units, coefficients)
            temperature = tuning.temperature.exp()
            logits = (codes - errors) * temperature[..., None] + coding.start_logits(temperature)
            straying = shrinkage * moved.square().sum() + moved[..., 1].square().sum()
            loss = coding.loss(logits).sum() + straying
        optimiser.step(torch.autograd.grad(loss, moved))
    return Tuning(*(first + change).tensor_split([1, 2], -1))


def tuning_sample(rows: Tensor, classes: Tensor) -> Tensor:
    """Positions [..., m] of a few rows from each class in turn, for one-hot `classes` [..., n, c].

    Content chooses them, so that neither the rows' order nor the classes' names matter.
    """
    count, class_count = classes.shape[-2:]
    # Multiples of the golden ratio scatter the ranks evenly, so that the first few are not all of one kind.
    scattered = (torch.arange(count, dtype=torch.float64, device=rows.device) * _GOLDEN_RATIO).frac().argsort()
    order = content_order(rows)[..., scattered]
    shuffled = classes.take_along_dim(order[..., None], -2)
    labels = shuffled.argmax(-1)
    place_in_class = shuffled.cumsum(-2).take_along_dim(labels[..., None], -1)[..., 0].long() - 1
    is_alone = classes.sum(-2).take_along_dim(labels, -1) < 2  # it cannot be left out, so it goes last
    rounds = place_in_class // _TUNING_SHOTS + is_alone * count
    class_ranks = content_order(class_means(rows, classes).nan_to_num()).argsort(-1)
    turns = rounds * class_count + class_ranks.take_along_dim(labels, -1)
    return order.take_along_dim(turns.argsort(dim=-1, stable=True)[..., :TUNING_ROWS], -1)
