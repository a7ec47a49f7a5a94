"""Ridge regression onto one-hot targets. Bertinetto et al., ICLR 2019, arXiv:1805.08136."""

from dataclasses import dataclass

import torch
from torch import Tensor

from libfs.heads.estimator import Head
from libfs.heads.geometry import TINY, Linear, linear_logits, row_weights
from libfs.heads.parameters import Positive


def fit(support: Tensor, targets: Tensor, *, alpha: float | Tensor) -> Linear:
    """Minimise Σᵢ sᵢ ‖W xᵢ + b − yᵢ‖² + alpha · v · ‖W‖².

    The weights s average 1 and make classes equal. v is the support's total variance, which frees `alpha`
    from the features' units. The system is n x n or d x d, whichever is smaller.
    """
    n, d = support.shape[-2:]
    shares = row_weights(targets.double())  # [..., n, 1]
    x, y = support.double(), targets.double()
    x_mean, y_mean = shares.mT @ x, shares.mT @ y
    x, y = (x - x_mean) * (n * shares).sqrt(), (y - y_mean) * (n * shares).sqrt()
    gram = x @ x.mT if n < d else x.mT @ x
    variance = gram.diagonal(dim1=-2, dim2=-1).sum(-1)[..., None, None] / n
    eye = torch.eye(min(n, d), dtype=x.dtype, device=x.device)
    factor = torch.linalg.cholesky(gram + alpha * variance.clamp_min(TINY**2) * eye)
    weights = torch.cholesky_solve(y, factor).mT @ x if n < d else torch.cholesky_solve(x.mT @ y, factor).mT
    return Linear(weights.to(support.dtype), (y_mean - x_mean @ weights.mT)[..., 0, :].to(support.dtype))


@dataclass(eq=False, repr=False, kw_only=True)
class Ridge(Head):
    """Ridge regression onto one-hot targets, in closed form."""

    alpha: Positive = 0.1
    temperature: Positive = 10.0
    normalize: bool = True

    State = Linear
    rotation_invariant = True

    def solve(self, support: Tensor, targets: Tensor) -> Linear:
        return fit(support, targets, alpha=self.alpha)

    def logits(self, state: Linear, query: Tensor) -> Tensor:
        return self.temperature * linear_logits(state, query)
