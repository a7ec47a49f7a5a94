"""The labelled images that a model remembers: to name an image's nearest one, and to tell the unfamiliar."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from libfs.blocks import Block
from libfs.cache.shards import key_array
from libfs.errors import LibfsError
from libfs.heads.geometry import inner, lengths, unit_blocks
from libfs.heads.large_matrices import gram

_ROWS_AT_ONCE = 256
# How much the logarithm of the nearest distance varies, and for how many images that prior counts. At one shot the
# distances are to other classes, so they err on the long side already.
_USUAL_DEVIATION, _ONE_SHOT_DEVIATION, _PRIOR_IMAGES = 0.15, 0.06, 4
# Two measures largely reject the same known images, so their shares of the loss add up to more than one.
_SHARES_OF_LOSS = {1: [1.0], 2: [0.6, 1.0]}


@dataclass(frozen=True)
class LabelledImages:
    blocks: Sequence[Block]
    paths: list[str]  # "" for an image that is no file
    labels: np.ndarray  # [n], positions in the model's classes
    keys: np.ndarray  # [n, 32] uint8, the content keys
    directions: np.ndarray  # [n, d] float16, as `directions_of` gives them
    held_out: np.ndarray  # [n, measures], each one's similarity to the nearest outside its group, or NaN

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
        directions = np.empty(features.shape, np.float16)
        for part in (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(features), _ROWS_AT_ONCE)):
            directions[part] = directions_of(features[part], blocks).half().numpy()
        held_out = _nearest_elsewhere(torch.from_numpy(directions).float(), blocks, labels, units)
        return cls(blocks, paths, labels, key_array(keys), directions, held_out)

    @cached_property
    def key_set(self) -> frozenset[bytes]:
        return frozenset(map(bytes, self.keys))

    def nearest(self, directions: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the cosine to its nearest example, and that example's position."""
        similarity, position = self._products(directions).max(1)
        return similarity.clamp(max=1).numpy(), position.numpy()

    def unfamiliar(self, directions: Tensor, floors: np.ndarray) -> np.ndarray:
        """Whether each row falls below the floor of any measure."""
        nearest = [self._products(directions * factors).amax(1) for factors in _measures(self.blocks)]
        return np.asarray((torch.stack(nearest).numpy() < floors[:, None]).any(0))

    def floors(self, loss: float) -> np.ndarray:
        """The similarities below which a share `loss` of new images of the known classes is expected to fall."""
        if not 0 < loss < 1:
            raise LibfsError(f"the share of known images to lose must lie between 0 and 1, not {loss}.")
        known = np.isfinite(self.held_out[:, 0])
        if not known.any():
            raise LibfsError("all labelled images are copies or of one group, so nothing shows what is unfamiliar.")
        distances = np.log(np.maximum(1 - self.held_out[known].T.astype(float), 1e-7))
        shares = _SHARES_OF_LOSS[len(distances)]
        return 1 - np.exp([_bound(own, self.labels[known], loss * share) for own, share in zip(distances, shares)])

    def _products(self, rows: Tensor) -> Tensor:
        """With each example, [rows, examples]. Widening a few at a time spares a float32 copy of a large model."""
        parts = torch.from_numpy(self.directions).split(_ROWS_AT_ONCE)
        return torch.cat([inner(rows, wide) / lengths(wide).mT for wide in map(Tensor.float, parts)], 1)


def directions_of(features: np.ndarray, blocks: Sequence[Block]) -> Tensor:
    """Unit rows in which each block has its prior share."""
    return unit_blocks(torch.from_numpy(features), blocks)


def _nearest_elsewhere(rows: Tensor, blocks: Sequence[Block], labels: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Similarities [n, measures] to the nearest row that is neither of the same unit nor a near copy."""
    rows /= lengths(rows)  # rounding changed their lengths
    measures = _measures(blocks)
    nearest, copies = torch.empty(len(rows), len(measures)), {}
    for number, factors in enumerate(measures):
        rows *= factors.sqrt()  # in place, which is right because the first measure's factors are all 1
        for start, panel in zip(range(0, len(rows), _ROWS_AT_ONCE), _product_panels(rows)):
            related, same_class = (torch.from_numpy(of[start:][: len(panel), None] == of) for of in (units, labels))
            if start not in copies:  # the first measure decides
                copies[start] = _near_copies(1 - panel, same_class, related).nonzero(as_tuple=True)
            related[copies[start]] = True
            nearest[start:][: len(panel), number] = panel.masked_fill_(related, -torch.inf).amax(1)
        del panel  # it may be a view of the whole table
    return nearest.nan_to_num(neginf=np.nan).numpy()


def _product_panels(rows: Tensor) -> Iterable[Tensor]:
    """The whole symmetric table takes half the time, and is used if it is not much larger than the rows."""
    if len(rows) < 1.5 * rows.shape[1]:
        return gram(rows).split(_ROWS_AT_ONCE)
    return (inner(part, rows) for part in rows.split(_ROWS_AT_ONCE))


def _near_copies(distances: Tensor, same_class: Tensor, related: Tensor) -> Tensor:
    """Frames of one burst, which say nothing of how far a new image lies: far closer than the class, or any other."""
    peers = same_class & ~related
    within = (distances * peers).sum(1, keepdim=True) / peers.sum(1, keepdim=True).clamp(min=1)
    between = distances.masked_fill(same_class, torch.inf).amin(1, keepdim=True).nan_to_num(posinf=0)
    return same_class & (distances < torch.maximum(within / 3, between / 10))


def _measures(blocks: Sequence[Block]) -> list[Tensor]:
    """Factors per column that turn the product of two directions into a weighted mean of the blocks' cosines.

    The prior weights judge an image's content. Where the blocks state their usual spread, a second measure counts each
    in units of that spread. It judges appearance, and so catches another kind of image that shows a known thing.
    """
    weights = torch.tensor([float(block.weight) for block in blocks])
    factors = [torch.ones(len(blocks))]
    if len(blocks) > 1 and all(block.spread for block in blocks):
        equalised = 1 / torch.tensor([block.spread for block in blocks])
        factors.append((equalised / equalised.sum()) / (weights / weights.sum()))
    return [own.repeat_interleave(torch.tensor([block.width for block in blocks])) for own in factors]


def _bound(values: np.ndarray, labels: np.ndarray, loss: float) -> float:
    """What a new value exceeds with probability `loss`, with classes weighted equally.

    It is the looser of the values' own quantile and a normal prediction, which allows for having few of them.
    """
    weights = 1 / np.bincount(labels)[labels]
    count, mean = weights.sum() ** 2 / (weights**2).sum(), np.average(values, weights=weights)
    one_shot = bool((weights == 1).all())
    count = count if one_shot else max(1, count / 2)  # neighbours are often each other's, and so repeat a distance
    freedom, usual = count - 1 + _PRIOR_IMAGES, _ONE_SHOT_DEVIATION if one_shot else _USUAL_DEVIATION
    deviation = np.sqrt(
        (count * np.average((values - mean) ** 2, weights=weights) + _PRIOR_IMAGES * usual**2) / freedom
    )
    if one_shot:
        return float(mean + stats.norm.isf(loss) * deviation)
    predicted = mean + stats.t.isf(loss, freedom) * deviation * np.sqrt(1 + 1 / count)
    return float(max(predicted, np.quantile(values, 1 - loss, weights=weights, method="inverted_cdf")))
