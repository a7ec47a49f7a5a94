"""The labelled images that a model remembers: to name an image's nearest one, and to tell the unfamiliar."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import stats
from torch import Tensor
from torch.nn import functional as F

from libfs.blocks import Block
from libfs.cache.store import key_array
from libfs.errors import LibfsError
from libfs.heads.geometry import inner, unit_blocks

_ROWS_AT_ONCE = 1024
# How much the logarithm of the distance to the nearest example usually varies, and how many images that counts for.
_USUAL_SPREAD, _USUAL_SPREAD_WEIGHT = 0.25, 4


@dataclass(frozen=True)
class LabelledImages:
    paths: list[str]  # "" for an image that is no file
    labels: np.ndarray  # [n], positions in the model's classes
    keys: np.ndarray  # [n, 32] uint8, the content keys
    directions: np.ndarray  # [n, d] float16, as `directions_of` gives them
    held_out: np.ndarray  # [n], each one's similarity to the nearest outside its group, or NaN

    @classmethod
    def of(
        cls,
        features: np.ndarray,
        blocks: Sequence[Block],
        labels: np.ndarray,
        units: np.ndarray,
        paths: list[str],
        keys: list[bytes],
    ) -> "LabelledImages":
        directions = torch.cat(
            [
                directions_of(part, blocks).half()
                for part in np.split(features, range(_ROWS_AT_ONCE, len(features), _ROWS_AT_ONCE))
            ]
        )
        wide, held_out = F.normalize(directions.float()), np.empty(len(features), np.float32)
        for start in range(0, len(wide), _ROWS_AT_ONCE):
            own = slice(start, start + _ROWS_AT_ONCE)
            related = torch.from_numpy(units[own, None] == units)
            held_out[own] = inner(wide[own], wide).masked_fill_(related, -torch.inf).amax(1).nan_to_num(neginf=np.nan)
        return cls(paths, labels, key_array(keys), directions.numpy(), held_out)

    @cached_property
    def key_set(self) -> frozenset[bytes]:
        return frozenset(map(bytes, self.keys))

    @cached_property
    def _wide(self) -> Tensor:
        return F.normalize(torch.tensor(self.directions).float())  # rounding changed their lengths

    def nearest(self, directions: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the cosine to its nearest example, and that example's position."""
        similarity, position = inner(directions, self._wide).max(1)
        return similarity.clamp(max=1).numpy(), position.numpy()

    def least_similarity(self, loss: float) -> float:
        """The similarity below which a share `loss` of new images of the known classes is expected to fall.

        It is the looser of two bounds on the held-out distances, with classes weighted equally: their own quantile,
        and a log-normal prediction, which allows for the error of having few of them.
        """
        if not 0 < loss < 1:
            raise LibfsError(f"the share of known images to lose must lie between 0 and 1, not {loss}.")
        known = np.isfinite(self.held_out)
        if not known.any():
            raise LibfsError("all labelled images are copies or of one group, so nothing shows what is unfamiliar.")
        distances = np.log(np.maximum(1 - self.held_out[known].astype(float), 1e-4))
        weights = 1 / np.bincount(self.labels[known])[self.labels[known]]
        count, mean = weights.sum() ** 2 / (weights**2).sum(), np.average(distances, weights=weights)
        freedom = count - 1 + _USUAL_SPREAD_WEIGHT
        scatter = count * np.average((distances - mean) ** 2, weights=weights) + _USUAL_SPREAD_WEIGHT * _USUAL_SPREAD**2
        predicted = mean + stats.t.isf(loss, freedom) * np.sqrt(scatter / freedom * (1 + 1 / count))
        return float(
            1 - np.exp(max(predicted, np.quantile(distances, 1 - loss, weights=weights, method="inverted_cdf")))
        )


def directions_of(features: np.ndarray, blocks: Sequence[Block]) -> Tensor:
    """Unit rows in which each block has its prior share."""
    return unit_blocks(torch.from_numpy(features), blocks)
