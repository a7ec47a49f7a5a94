"""What a family is built from, and what it is built into."""

from collections.abc import Callable, Iterator
from itertools import count, takewhile
from typing import NamedTuple

import torch
from torch import Tensor

from libfs.extractors.fused.layers import Conv, Step, Target

_BATCH_NORM_EPSILON = 1e-5


def average(x: Tensor) -> Tensor:
    return x.mean((2, 3), dtype=torch.float32)


class Stages(NamedTuple):
    """`stages[0]`, the stem, takes float32 images. `finish` pools the last stage's output to [b, d]."""

    stages: list[Step]
    finish: Step = average
    # From a stage's output and its number, float32 places [b, side², channels] for taps. They are a copy,
    # since the next stage may overwrite its input.
    places: Callable[[Tensor, int], Tensor] = lambda x, _: x.flatten(2).mT.to(torch.float32, copy=True)
    # From the last stage's input, the class token's attention to the places [b, side²].
    attention: Step | None = None


class Weights(dict[str, Tensor]):
    """A state dict with timm's names."""

    def under(self, name: str) -> "Weights":
        prefix = f"{name}."
        return Weights({key.removeprefix(prefix): value for key, value in self.items() if key.startswith(prefix)})

    def numbered(self, prefix: str, start: int) -> Iterator["Weights"]:
        return takewhile(bool, (self.under(f"{prefix}{number}") for number in count(start)))

    def affine(self, norm: str) -> tuple[Tensor, Tensor]:
        """The scale and shift, each [channels], that a batch norm applies in eval mode."""
        scale = self[f"{norm}.weight"] * (self[f"{norm}.running_var"] + _BATCH_NORM_EPSILON).rsqrt()
        return scale, self[f"{norm}.bias"] - self[f"{norm}.running_mean"] * scale

    def fused(
        self, conv: str, norm: str, target: Target, activation: str = "relu", stride: int = 1, groups: int = 1
    ) -> Conv:
        """A convolution without bias, with the batch norm that follows it folded in."""
        scale, shift = self.affine(norm)
        return Conv(self[f"{conv}.weight"] * scale[:, None, None, None], shift, target, activation, stride, groups)


def chain(*steps: Step) -> Step:
    def run(x: Tensor) -> Tensor:
        for step in steps:
            x = step(x)
        return x

    return run
