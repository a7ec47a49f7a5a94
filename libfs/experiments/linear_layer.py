"""The unpenalised linear layer that `analyze` trains: Adam on the cross-entropy, in shuffled batches."""

import torch
from torch import Tensor
from torch.nn import functional as F

from libfs.heads.adam import Adam
from libfs.heads.geometry import inner, uniform

_BATCH = 200
_RATE = 1e-3
# Gradients are used again for as long as the errors behind them should change by less than this share.
_STALENESS = 0.15


def fit_linear(rows: Tensor, labels: Tensor, epochs: int, generator: torch.Generator) -> Tensor:
    """The weights [c, d] for rows [n, d].

    Wide rows are all classed rightly after a few epochs, and from then on their errors only fade. An epoch's
    gradients then serve for several more, which spares nearly all the passes through the rows.
    """
    targets = F.one_hot(labels).to(rows)
    classes, d = targets.shape[1], rows.shape[1]
    weights = uniform((classes, d), d, generator, rows)
    bias = uniform((classes,), d, generator, rows)
    optimiser = Adam([weights, bias], _RATE)
    # A single batch is as cheap as Adam's own step, and a GPU should not be waited for.
    may_repeat = rows.is_cpu and classes <= _BATCH < len(rows)

    buffer = torch.empty_like(rows[:_BATCH])  # fresh memory for each batch would cost more than its products
    errors = torch.zeros_like(targets)
    epochs_left, uses = epochs, 1
    while epochs_left:
        earlier_errors = errors.clone()
        gradients = []
        for batch in torch.randperm(len(rows), generator=generator).to(rows.device, non_blocking=True).split(_BATCH):
            inputs = torch.index_select(rows, 0, batch, out=buffer[: len(batch)])
            error = (inner(inputs, weights) + bias).softmax(1) - targets[batch]
            share = error / len(batch)
            gradient = [share.T @ inputs, share.sum(0)]
            optimiser.step(gradient)
            if may_repeat:
                errors[batch] = error
                gradients.append(gradient)
        if may_repeat:
            uses = min(_safe_uses(earlier_errors, errors, uses), epochs_left)
        for gradient in gradients * (uses - 1):
            optimiser.step(gradient)
        epochs_left -= uses
    return weights


def _safe_uses(earlier: Tensor, errors: Tensor, epochs_between: int) -> int:
    """For how many epochs gradients from these errors [n, c] may serve, going by how fast the errors have changed."""
    if errors.abs().max() >= 0.5:  # some row may still be classed wrongly
        return 1
    change = float((errors - earlier).abs().sum() / errors.abs().sum().clamp_min(1e-30))
    affordable = epochs_between * _STALENESS / max(change, 1e-6)
    return max(1, int(min(affordable, 2 * epochs_between)))
