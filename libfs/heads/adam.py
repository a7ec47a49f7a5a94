"""Adam on gradients that the caller supplies."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """torch's fused kernel without `torch.optim.Adam`, whose first use imports the compiler for a second."""

    def __init__(
        self, parameters: Sequence[Tensor], rate: float, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8
    ) -> None:
        self.parameters, self.rate, self.betas, self.eps = list(parameters), rate, betas, eps
        self.means = [torch.zeros_like(p) for p in parameters]
        self.squares = [torch.zeros_like(p) for p in parameters]
        self.steps = [torch.zeros((), device=p.device) for p in parameters]

    def step(self, gradients: Sequence[Tensor]) -> None:
        """The parameters must be contiguous: the kernel pairs values by their place in memory."""
        getattr(adam, "__wrapped__", adam)(
            self.parameters, [g.contiguous() for g in gradients], self.means, self.squares, [], self.steps,
            fused=True, amsgrad=False, beta1=self.betas[0], beta2=self.betas[1], lr=self.rate, eps=self.eps,
            weight_decay=0, maximize=False,
        )  # fmt: skip
