"""How far apart classes lie, for their spread."""

import torch
from torch import Tensor

from libfs.episodes.samplers import Classes


def davies_bouldin(features: Tensor, classes: Classes) -> float:
    """Chen et al.'s form, in which a class's spread is the root-mean-square distance to its mean."""
    members = [features[rows] for rows in classes.members()]
    means = torch.stack([rows.mean(0) for rows in members]).double()
    spreads = torch.stack([rows.var(0, correction=0).sum().sqrt() for rows in members]).double()
    ratios = (spreads[:, None] + spreads) / torch.cdist(means, means).clamp_min(1e-12)
    return float(ratios.fill_diagonal_(0).amax(1).mean())
