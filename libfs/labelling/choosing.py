"""Which images are most worth labelling next. `libfs.suggest` and the labelling page both choose here."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional as F

from libfs.blocks import Block
from libfs.heads.geometry import inner, lengths, unit_blocks
from libfs.heads.large_matrices import gram
from libfs.model.unknowns import UNKNOWN_LOSS

SKETCH_WIDTH = 512
# The choice compares every candidate with every other, so it takes no more than this many.
MOST_CANDIDATES = 3000
_ROWS_AT_ONCE = 256
_LEAST_DOUBT = 1e-6
# Closeness is exp(this × cosine), so that near neighbours count for much more than distant ones.
_LOCALITY = 2.0
# What an image gains by its own label, beyond what its nearest neighbour's would give, counts this much.
_SELF_SHARE = 0.3


def sketch(features: np.ndarray, blocks: Sequence[Block]) -> np.ndarray:
    """Compact unit rows, float32 [n, at most 512], whose products are close to the images' similarities.

    Each row depends on its own features [n, d] alone, so batches may be sketched as they come.
    """
    width = features.shape[1]
    columns, signs = _folding(width)
    sketched = torch.zeros(len(features), min(width, SKETCH_WIDTH))
    for start in range(0, len(features), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        rows = unit_blocks(torch.from_numpy(np.array(features[part], np.float32)), blocks)
        sketched[part].index_add_(1, columns, rows * signs)
    return sketched.div_(lengths(sketched)).numpy()


def choose(
    directions: np.ndarray,
    labelled: ArrayLike | None,
    probabilities: np.ndarray | None,
    count: int,
    *,
    multi_label: bool = False,
) -> list[int]:
    """The positions of up to `count` images to label, the most useful first.

    Each pick brings most doubt nearer to a labelled image than it is now. An image like one picked before adds
    little, and so does a lone oddity, while a cluster that no label reaches adds much.

    Parameters
    ----------
    directions : array of shape (n, d)
        The images, as `sketch` gives them. Any number will do.
    labelled : array of int, array of shape (m, d), or None
        The images that have an answer already: their positions in `directions`, which are then never picked, or
        their own directions.
    probabilities : array of shape (n, classes), or None
        A model's answers for `directions`, if there is a model.
    count : int
    multi_label : bool, default False
        Whether the probabilities are those of tags.
    """
    doubt = np.ones(len(directions)) if probabilities is None else doubt_of(probabilities, multi_label=multi_label)
    return choose_by_doubt(directions, labelled, doubt, count)


def choose_by_doubt(directions: np.ndarray, labelled: ArrayLike | None, doubt: np.ndarray, count: int) -> list[int]:
    """`choose`, given each image's doubt [n] in place of its probabilities."""
    rows = torch.as_tensor(directions)
    known = np.asarray([] if labelled is None else labelled)
    free = np.arange(len(rows))
    if known.ndim == 1:
        free = np.setdiff1d(free, known)
        known = rows[known.astype(int)].numpy()
    candidates = _shortlist(free, doubt[free])
    if not len(candidates):
        return []
    closeness, covered = _closeness(rows[candidates].float(), torch.from_numpy(known).float())
    picks = _cover(closeness, covered, torch.from_numpy(doubt[candidates]).float().sqrt(), count)
    return candidates[picks].tolist()


def doubt_of(probabilities: np.ndarray, *, multi_label: bool = False) -> np.ndarray:
    """One less the best answer's lead over the second. With tags, that is for the least certain tag."""
    if multi_label:
        lead = np.abs(2 * probabilities - 1).min(1)
    elif probabilities.shape[1] == 1:  # a model of one class gives a typicality, and decides at `UNKNOWN_LOSS`
        lead = np.abs(probabilities[:, 0] - UNKNOWN_LOSS) / (probabilities[:, 0] + UNKNOWN_LOSS)
    else:
        second, best = np.partition(probabilities, -2, axis=1)[:, -2:].T
        lead = best - second
    return np.maximum(1 - lead, _LEAST_DOUBT)


def _shortlist(positions: np.ndarray, doubt: np.ndarray) -> np.ndarray:
    """A sample in which doubtful images are likelier."""
    if len(positions) <= MOST_CANDIDATES:
        return positions
    priorities = doubt / np.random.default_rng(0).exponential(size=len(positions))
    return np.sort(positions[np.argpartition(-priorities, MOST_CANDIDATES)[:MOST_CANDIDATES]])


def _closeness(rows: Tensor, labelled: Tensor) -> tuple[Tensor, Tensor]:
    """How close the rows are to each other [n, n], and each to its nearest labelled row [n]."""
    centre = torch.cat([rows, labelled]).mean(0)  # what all the images share tells none of them apart
    rows, labelled = (F.normalize(part - centre) for part in (rows, labelled))
    closeness = gram(rows).mul_(_LOCALITY).exp_()
    covered = torch.zeros(len(rows))
    for start in range(0, len(labelled), _ROWS_AT_ONCE):
        nearest = inner(rows, labelled[start : start + _ROWS_AT_ONCE]).amax(1)
        covered = torch.maximum(covered, (_LOCALITY * nearest).exp())
    neighbour = closeness.fill_diagonal_(0).amax(1)
    closeness.diagonal().copy_(neighbour + _SELF_SHARE * (math.exp(_LOCALITY) - neighbour))
    return closeness, covered


def _cover(closeness: Tensor, covered: Tensor, weights: Tensor, count: int) -> list[int]:
    """Greedily raise `covered`, each row's closeness to a labelled or picked row, as a weighted sum."""
    gains = (weights @ (closeness - covered[:, None]).relu_()).double()
    picks: list[int] = []
    for _ in range(min(count, len(gains))):
        picks.append(int(gains.argmax()))
        rise = closeness[picks[-1]] - covered
        nearer = (rise > 0).nonzero()[:, 0]  # only these rows' part in the gains changes
        spent = (closeness[nearer] - covered[nearer, None]).relu_().clamp_(max=rise[nearer, None])
        gains -= weights[nearer] @ spent
        gains[picks[-1]] = -torch.inf
        covered[nearer] += rise[nearer]
    return picks


@lru_cache(maxsize=8)
def _folding(width: int) -> tuple[Tensor, Tensor]:
    """A count sketch: the column that each feature is added to, and its sign. `RandomState` never changes."""
    random = np.random.RandomState(0)
    columns = random.permutation(width) % SKETCH_WIDTH
    signs = random.choice(np.array([-1, 1], np.float32), width)
    return torch.from_numpy(columns), torch.from_numpy(signs)
