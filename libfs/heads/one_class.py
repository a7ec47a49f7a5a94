"""The head of a model with a single class: how typical of it an image is.

An image is as untypical as it is far from every mixture of the examples. That distance is the predictive variance of
`auto`'s regression, and the examples' own held-out distances say how large it usually is.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy import stats
from scipy.sparse.csgraph import connected_components
from sklearn.utils.validation import validate_data
from torch import Tensor
from torch.nn import functional as F

from libfs.errors import LibfsError
from libfs.heads.estimator import Head, as_tensor
from libfs.heads.geometry import TINY, content_order, inner, lengths, unit_blocks
from libfs.heads.large_matrices import Cholesky

_MOST_EXAMPLES = 1000
_PENALTY = 0.1
# An intercept this large makes the distances the same wherever the features are centred.
_INTERCEPT = 10.0
# Two examples are frames of one burst if their squared distance is under this share of the usual one.
_NEAR_COPY = 0.2
# How much the logarithm of the distance usually varies, and for how many images that prior counts.
_USUAL_DEVIATION, _PRIOR_IMAGES = 0.2, 4
# The probabilities are most exact at this one, where images are usually rejected.
_TAIL = 0.05


class OneClassState(NamedTuple):
    mean: Tensor  # [1, d]
    scale: Tensor  # [1, 1]
    basis: Tensor  # [n, d + 1]
    centre: Tensor  # [1], the usual logarithm of the distance
    slope: Tensor  # [1]


@dataclass(eq=False, repr=False, kw_only=True)
class OneClass(Head):
    """Its one probability is the share of the class's images that are expected to be less typical."""

    State = OneClassState
    stored_name = "one-class"

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        X = validate_data(self, X, dtype=[np.float64, np.float32])
        taken = content_order(as_tensor(X)).numpy()[:: -(-len(X) // _MOST_EXAMPLES)]
        rows = self.prepare(as_tensor(X[taken]))
        mean = rows.mean(0, keepdim=True)
        scale = (lengths(rows - mean).square().mean(0, keepdim=True) + TINY).rsqrt()
        embedded = _embed(rows, mean, scale).double()
        kernel = inner(embedded, embedded)
        units = _with_near_copies(self.units_of(X, groups)[taken], kernel)
        if not units.any():
            raise LibfsError("all these images are copies or of one group, so nothing shows how their class varies.")

        eye = torch.eye(len(rows), dtype=torch.float64)
        whitened = Cholesky(kernel + _PENALTY * eye).whiten(eye)
        within_units = inner(whitened, whitened) * torch.from_numpy(units[:, None] == units)
        held_out = torch.linalg.inv(within_units).diagonal().log()
        centre, slope = _logistic_of(held_out.numpy(), units.max() + 1)
        basis = (whitened.mT @ embedded).to(rows)
        self.state_ = OneClassState(mean, scale, basis, rows.new_tensor([centre]), rows.new_tensor([slope]))
        self.classes_, self.dtype_ = np.unique(y), X.dtype.name
        self.sharpness_, self.held_out_ = 1.0, None
        return self

    def prepare(self, rows: Tensor) -> Tensor:
        """Blocks that vary little between photos, as those of texture do, count for more: a defect shows there."""
        blocks = self.blocks_for(rows)
        gains = np.repeat([(block.spread or 1) ** -0.5 for block in blocks], [block.width for block in blocks])
        return unit_blocks(rows, blocks) * torch.from_numpy(gains).to(rows)

    def logits(self, state: OneClassState, query: Tensor) -> Tensor:
        """The logarithm [q, 1] of the probability."""
        embedded = _embed(query, state.mean, state.scale)
        unexplained = embedded.square().sum(-1, keepdim=True) - inner(embedded, state.basis).square().sum(-1, True)
        return F.logsigmoid(state.slope * (state.centre - (unexplained.clamp(min=0) + _PENALTY).log()))

    def to_probabilities(self, logits: Tensor) -> Tensor:
        return logits.exp()


def _embed(rows: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    return F.pad((rows - mean) * scale, (0, 1), value=_INTERCEPT)


def _with_near_copies(units: np.ndarray, kernel: Tensor) -> np.ndarray:
    """Units from 0 on, with near copies joined. If that leaves two or fewer, they are rather kinds of thing."""
    distances = (kernel.diagonal()[:, None] + kernel.diagonal() - 2 * kernel).numpy()
    same_unit = units[:, None] == units
    joined = connected_components(same_unit | (distances < _NEAR_COPY * distances.mean()))[1]
    return joined if joined.max() > 1 else connected_components(same_unit)[1]


def _logistic_of(values: np.ndarray, count: int) -> tuple[float, float]:
    """The centre and slope of a logistic curve for a new value, which allows for having only `count` of them."""
    freedom = count - 1 + _PRIOR_IMAGES
    deviation = np.sqrt((count * values.var() + _PRIOR_IMAGES * _USUAL_DEVIATION**2) / freedom)
    reach = stats.t.isf(_TAIL, freedom) * deviation * np.sqrt(1 + 1 / count)
    return float(values.mean()), float(np.log(1 / _TAIL - 1) / reach)
