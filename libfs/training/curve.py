"""The training loss and accuracy over a run, in enough points to draw however short or long the run is."""

from typing import Any

import torch
from torch import Tensor

_MOST_POINTS = 50


class Curve:
    """`totals` [points, 3] sums the loss, the accuracy and the episodes of each stretch, on the training device."""

    def __init__(self, episodes: int, device: torch.device) -> None:
        self.stretch = -(-episodes // _MOST_POINTS)
        self.episodes = episodes
        self.totals = torch.zeros(-(-episodes // self.stretch), 3, dtype=torch.float64, device=device)

    def add(self, episode: int, figures: Tensor) -> None:
        self.totals[episode // self.stretch].add_(figures)

    def points(self) -> list[dict[str, Any]]:
        """The means of each stretch, by its last episode."""
        return [
            {"episode": min(number * self.stretch, self.episodes), "loss": loss / count, "accuracy": accuracy / count}
            for number, (loss, accuracy, count) in enumerate(self.totals.tolist(), start=1)
            if count
        ]
