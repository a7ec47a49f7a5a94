"""The labelled images that a model remembers: to name an image's nearest one, and to tell the unfamiliar."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from libfs.blocks import Block
from libfs.cache.shards import key_array
from libfs.heads import Auto
from libfs.heads.geometry import inner, lengths, unit_blocks

_ROWS_AT_ONCE = 256
_MOST_MEASURED = 2000
# What a class's lead counts in the rule for unknown images, in units of the regression's scores.
_LEAD_WEIGHT = 1.8
# A class of more images than this that are all alike is taken for a uniform one, such as sound parts.
_LONGEST_BURST = 8


@dataclass(frozen=True)
class LabelledImages:
    blocks: Sequence[Block]
    paths: list[str]  # "" for an image that is no file
    labels: np.ndarray  # [n], positions in the model's classes, or zeros if it has tags
    keys: np.ndarray  # [n, 32] uint8, the content keys
    directions: np.ndarray  # [n, d] float16, as `directions_of` gives them
    held_out: np.ndarray  # [n, measures], each one's similarity to the nearest outside its unit, or NaN
    leads: np.ndarray  # [n], `lead_of` each one's held-out answer, or NaN
    lead_weight: np.ndarray  # [1], what a lead counts against the logarithm of a distance
    strangers: np.ndarray  # [m, d] float16, the directions of the images marked "none of these"
    held_out_strangers: np.ndarray  # [n], each one's similarity to the nearest of those
    tags: np.ndarray  # [n, tags] bool, with no columns if the model has classes

    @classmethod
    def of(
        cls,
        features: np.ndarray,
        blocks: Sequence[Block],
        labels: np.ndarray,
        units: np.ndarray,
        paths: list[str],
        keys: list[bytes],
        strangers: np.ndarray | None = None,
    ) -> "LabelledImages":
        directions = _half_directions(features, blocks)
        rows = torch.from_numpy(directions).float()
        held_out, in_burst = _nearest_elsewhere(rows, blocks, labels, units, _measured(labels, keys))
        examples = cls(blocks, paths, labels, key_array(keys), directions, held_out, **blank_extras(directions))
        examples = replace(examples, leads=np.where(in_burst, np.nan, 0))  # a near copy gives its label away
        if strangers is None or not len(strangers):
            return examples
        examples = replace(examples, strangers=_half_directions(strangers, blocks))
        parts = [examples.to_strangers(part.float()) for part in torch.from_numpy(directions).split(_ROWS_AT_ONCE)]
        return replace(examples, held_out_strangers=torch.cat(parts).numpy())

    def with_leads_of(self, head: Auto) -> "LabelledImages":
        """With how clearly a calibrated head answers for each example when it is held out."""
        leads = np.where(np.isnan(self.leads), np.nan, head.leads_)
        logits_per_score = float(head.sharpness_ * head.state_.temperature)
        return replace(self, leads=leads, lead_weight=np.full(1, _LEAD_WEIGHT / logits_per_score))

    @cached_property
    def key_set(self) -> frozenset[bytes]:
        return frozenset(map(bytes, self.keys))

    def nearest(self, directions: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the cosine to its nearest example, and that example's position. With none, 0 and -1."""
        if not len(self.labels):
            return np.zeros(len(directions), np.float32), np.full(len(directions), -1)
        similarity, position = _cosines(directions, self.directions).max(1)
        return similarity.clamp(max=1).numpy(), position.numpy()

    def similarities(self, directions: Tensor) -> Tensor:
        """To the nearest example by each measure, [n, measures]."""
        measures = _measures(self.blocks)
        return torch.stack([_cosines(directions * factors, self.directions).amax(1) for factors in measures], 1)

    def to_strangers(self, directions: Tensor) -> Tensor:
        """The similarity [n] to the nearest image marked "none of these"."""
        return _cosines(directions, self.strangers).amax(1)


def blank_extras(directions: np.ndarray) -> dict[str, np.ndarray]:
    """The fields of examples that have no leads, no strangers and no tags."""
    unmeasured = np.full(len(directions), np.nan, np.float32)
    return {
        "leads": unmeasured,
        "lead_weight": np.zeros(1),
        "strangers": np.empty((0, directions.shape[1]), np.float16),
        "held_out_strangers": unmeasured,
        "tags": np.empty((len(directions), 0), bool),
    }


def logits_of(probabilities: np.ndarray) -> Tensor:
    return torch.from_numpy(probabilities).double().clamp(min=torch.finfo(torch.float64).tiny).log()


def _cosines(rows: Tensor, stored: np.ndarray) -> Tensor:
    """[rows, stored]. Widening a few at a time spares a float32 copy of a large model."""
    parts = torch.from_numpy(stored).split(_ROWS_AT_ONCE)
    return torch.cat([inner(rows, wide) / lengths(wide).mT for wide in map(Tensor.float, parts)], 1)


def _half_directions(features: np.ndarray, blocks: Sequence[Block]) -> np.ndarray:
    directions = np.empty(features.shape, np.float16)
    for start in range(0, len(features), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        directions[part] = directions_of(features[part], blocks).half().numpy()
    return directions


def directions_of(features: np.ndarray, blocks: Sequence[Block]) -> Tensor:
    """Unit rows in which each block has its prior share."""
    return unit_blocks(torch.from_numpy(features), blocks)


def _measured(labels: np.ndarray, keys: list[bytes]) -> np.ndarray:
    """The rows whose held-out similarity is worth computing: of many, a few from each class in turn, by content."""
    seen: Counter[int] = Counter()
    turns = {}
    for row in sorted(range(len(keys)), key=keys.__getitem__):
        turns[row] = seen[labels[row]]
        seen[labels[row]] += 1
    return np.array(sorted(turns, key=turns.__getitem__)[: max(_MOST_MEASURED, 2 * len(seen))], int)


def _nearest_elsewhere(
    rows: Tensor, blocks: Sequence[Block], labels: np.ndarray, units: np.ndarray, measured: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Similarities [n, measures] to the nearest row of another unit that is no near copy, and which rows have one."""
    rows /= lengths(rows)  # rounding changed their lengths
    measures = _measures(blocks)
    nearest = torch.full((len(rows), len(measures)), torch.nan)
    has_copy = np.zeros(len(rows), bool)
    for start in range(0, len(measured), _ROWS_AT_ONCE):
        part = measured[start : start + _ROWS_AT_ONCE]
        similarities = torch.stack([inner(rows[part] * factors, rows) for factors in measures], -1)
        related = torch.from_numpy(units[part, None] == units)
        same_class = torch.from_numpy(labels[part, None] == labels)
        is_copy = _near_copies(1 - similarities[..., 0], same_class, related) & ~related
        has_copy[part] = is_copy.any(1).numpy()
        nearest[part] = similarities.masked_fill_((related | is_copy)[..., None], -torch.inf).amax(1)
    return nearest.nan_to_num(nan=np.nan, neginf=np.nan).numpy(), has_copy


def _near_copies(distances: Tensor, same_class: Tensor, related: Tensor) -> Tensor:
    """Frames of one burst, which say nothing of how far a new image lies: far closer than the class, or any other."""
    peers = same_class & ~related
    within = (distances * peers).sum(1, keepdim=True) / peers.sum(1, keepdim=True).clamp(min=1)
    between = distances.masked_fill(same_class, torch.inf).amin(1, keepdim=True).nan_to_num(posinf=0)
    between = between * (same_class.sum(1, keepdim=True) <= _LONGEST_BURST)
    return same_class & (distances < torch.maximum(within / 3, between / 10))


def _measures(blocks: Sequence[Block]) -> list[Tensor]:
    """Factors per column that turn the product of two directions into a weighted mean of the blocks' cosines.

    The prior weights judge an image's content. Where the blocks state their usual spread, a second measure counts each
    in units of that spread. It judges appearance, and so catches another kind of image that shows a known thing.
    """
    weights = np.array([block.weight for block in blocks], float)
    factors = [np.ones(len(blocks))]
    if len(blocks) > 1 and all(block.spread for block in blocks):
        equalised = 1 / np.array([block.spread for block in blocks], float)
        factors.append((equalised / equalised.sum()) / (weights / weights.sum()))
    widths = [block.width for block in blocks]
    return [torch.from_numpy(np.repeat(by_block, widths)).float() for by_block in factors]
