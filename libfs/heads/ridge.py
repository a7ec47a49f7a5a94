"""Ridge regression onto one-hot targets. Bertinetto et al., ICLR 2019, arXiv:1805.08136."""

from dataclasses import dataclass

import torch
from torch import Tensor

from libfs.errors import LibfsError
from libfs.heads.estimator import Head
from libfs.heads.geometry import TINY, Linear, linear_logits, row_weights
from libfs.heads.large_matrices import Cholesky, gram
from libfs.heads.parameters import Positive

# Larger systems are factorised in the features' own precision, which halves their memory and time.
_LARGEST_DOUBLE_SYSTEM = 4000


def fit(support: Tensor, targets: Tensor, *, alpha: float | Tensor) -> Linear:
    """Minimise Σᵢ sᵢ ‖W xᵢ + b − yᵢ‖² + alpha · v · ‖W‖².

    The weights s average 1 and make classes equal. v is the support's total variance, which frees `alpha`
    from the features' units.
    """
    x, y = support.double(), targets.double()
    shares = row_weights(y)  # [..., n, 1]
    x_mean = shares.mT @ x
    y_mean = shares.mT @ y
    x = x - x_mean
    variance = (shares.mT @ x.square().sum(-1, keepdim=True)).clamp_min(TINY**2)
    penalties = alpha * variance / (x.shape[-2] * shares)
    weights = solve(x, y - y_mean, penalties[..., 0])
    bias = y_mean - x_mean @ weights.mT  # [..., 1, c]
    return Linear(weights.to(support.dtype), bias[..., 0, :].to(support.dtype))


def solve(rows: Tensor, targets: Tensor, penalties: Tensor) -> Tensor:
    """The W [..., c, d] that minimises Σᵢ ‖W xᵢ − yᵢ‖² / penaltyᵢ + ‖W‖², by the smaller of its two systems."""
    if rows.shape[-2] < rows.shape[-1]:
        return solve_system(gram(rows), penalties, targets).mT @ rows
    root = penalties.rsqrt()[..., None]
    columns = widened(rows).mT.clone(memory_format=torch.contiguous_format).mul_(root.mT)
    right = columns @ (targets * root).to(columns)
    return solve_system(gram(columns), root.new_ones(1), right).mT.to(rows.dtype)


def solve_system(products: Tensor, penalties: Tensor, targets: Tensor) -> Tensor:
    """(products + diag(penalties))⁻¹ targets. `products` is overwritten."""
    factor = factorise(products, penalties)
    return factor.solve(targets.to(factor.dtype)).to(products.dtype)


def factorise(products: Tensor, penalties: Tensor) -> Cholesky:
    """Of products + diag(penalties). `products` is overwritten."""
    system = widened(products)
    system.diagonal(dim1=-2, dim2=-1).add_(penalties)
    try:
        return Cholesky(system)
    except torch.linalg.LinAlgError as error:
        raise LibfsError("the ridge penalty is too small for these features. Raise alpha.") from error


def widened(matrix: Tensor) -> Tensor:
    return matrix.double() if matrix.shape[-1] <= _LARGEST_DOUBLE_SYSTEM else matrix


@dataclass(eq=False, repr=False, kw_only=True)
class Ridge(Head):
    """Ridge regression onto one-hot targets, in closed form.

    Classes weigh equally, and the intercept is not penalised. Bertinetto et al., ICLR 2019.

    Parameters
    ----------
    alpha : float, default=0.1
        The penalty on the weights, relative to the examples' total variance.
    temperature : float, default=10.0
        The factor that turns the regression's outputs into logits.
    normalize : bool, default=True
        Whether to scale each row to unit length first.
    blocks, random_state, calibrate
        As for every `Head`: which backbone each column comes from, the seed, and whether `fit` cross-validates to
        make probabilities come true.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
        After `fit`, the labels in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from libfs.heads import Ridge
    >>> features = [[4, 0, 1], [5, 1, 1], [0, 4, 1], [1, 5, 1]]
    >>> head = Ridge().fit(features, ["fox", "fox", "owl", "owl"])
    >>> head.predict([[5, 1, 0], [1, 5, 0]]).tolist()
    ['fox', 'owl']
    """

    alpha: Positive = 0.1
    temperature: Positive = 10.0
    normalize: bool = True

    State = Linear
    rotation_invariant = True

    def solve(self, support: Tensor, targets: Tensor) -> Linear:
        return fit(support, targets, alpha=self.alpha)

    def logits(self, state: Linear, query: Tensor) -> Tensor:
        return self.temperature * linear_logits(state, query)
