"""Adam on gradients that the caller supplies. Kingma and Ba, ICLR 2015.

`torch.optim` would do, but its first use imports torch's compiler, which takes longer than most heads take to fit.
"""

import math
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

# The cosine between a random vector and its signs. Adam moves along the signs, so this much of a step goes downhill.
_DOWNHILL_SHARE = math.sqrt(2 / math.pi)


class Adam:
    """Updates contiguous `parameters` in place, as `torch.optim.Adam` would."""

    def __init__(
        self, parameters: Sequence[Tensor], rate: float, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8
    ) -> None:
        self.parameters = list(parameters)
        self.rate = rate
        self.mean_decay, self.square_decay = betas
        self.eps = eps
        self.means = [torch.zeros_like(parameter) for parameter in parameters]
        self.squares = [self._blank_squares(parameter) for parameter in parameters]
        self.steps_taken = 0

    def step(self, gradients: Sequence[Tensor], pace: float = 1.0) -> None:
        """`pace` is a factor on the rate, for this step alone."""
        self.steps_taken += 1
        if self._can_fuse():
            self._fused_step(gradients, pace * self.rate)
        else:
            self._plain_step(gradients, pace * self.rate)

    def _can_fuse(self) -> bool:
        return has_fused_kernel()

    def _blank_squares(self, parameter: Tensor) -> Tensor:
        return torch.zeros_like(parameter)

    def _track_squares(self, squares: Tensor, gradient: Tensor) -> None:
        squares.mul_(self.square_decay).addcmul_(gradient, gradient, value=1 - self.square_decay)

    def _plain_step(self, gradients: Sequence[Tensor], rate: float) -> None:
        # Both averages start at zero, and these corrections make up for it.
        mean_correction = 1 - self.mean_decay**self.steps_taken
        root_correction = math.sqrt(1 - self.square_decay**self.steps_taken)
        rate *= root_correction / mean_correction
        for parameter, gradient, mean, squares in zip(self.parameters, gradients, self.means, self.squares):
            mean.lerp_(gradient, 1 - self.mean_decay)
            self._track_squares(squares, gradient)
            scale = squares.sqrt().add_(self.eps * root_correction)
            parameter.addcdiv_(mean, scale, value=-rate)

    def _fused_step(self, gradients: Sequence[Tensor], rate: float) -> None:
        """One pass through memory in place of six. The kernel pairs values by their place in memory."""
        steps_taken = torch.full((), self.steps_taken, dtype=torch.float32, device=self.parameters[0].device)
        torch._fused_adam_(
            self.parameters,
            [gradient.contiguous() for gradient in gradients],
            self.means,
            self.squares,
            [],
            [steps_taken] * len(self.parameters),
            lr=rate,
            beta1=self.mean_decay,
            beta2=self.square_decay,
            eps=self.eps,
            weight_decay=0,
            amsgrad=False,
            maximize=False,
        )


class IsotropicAdam(Adam):
    """Adam with one scale for each row of a parameter, in place of one for each coordinate.

    Adam's path depends on the basis, and a basis for the span of some examples depends on their order. This path is
    the same in every basis, and close to the mean of Adam's paths over all of them.
    """

    def __init__(self, parameters: Sequence[Tensor], rate: float) -> None:
        super().__init__(parameters, rate * _DOWNHILL_SHARE)

    def _can_fuse(self) -> bool:
        return False

    def _blank_squares(self, parameter: Tensor) -> Tensor:
        return torch.zeros_like(parameter[..., :1])

    def _track_squares(self, squares: Tensor, gradient: Tensor) -> None:
        length = torch.linalg.vector_norm(gradient, dim=-1, keepdim=True)
        squares.mul_(self.square_decay).addcmul_(length, length, value=(1 - self.square_decay) / gradient.shape[-1])


@cache
def has_fused_kernel() -> bool:
    """Whether torch's fused kernel, which is private, still takes the step that the plain code takes."""
    gradient = torch.linspace(-1, 2, 20, device="cpu")
    fused = Adam([torch.ones_like(gradient)], 0.1)
    plain = Adam([torch.ones_like(gradient)], 0.1)
    fused.steps_taken = plain.steps_taken = 2
    plain._plain_step([gradient], 0.1)
    try:
        fused._fused_step([gradient], 0.1)
    except Exception:  # a private call can change in any way
        return False
    return torch.allclose(fused.parameters[0], plain.parameters[0])
