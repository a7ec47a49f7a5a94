"""Which images are most worth labelling next. `libfs.suggest` and the labelling page both choose here."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from libfs.blocks import Block
from libfs.heads.geometry import inner, lengths, unit_blocks
from libfs.heads.large_matrices import gram

SKETCH_WIDTH = 512
# The choice compares every candidate with every other, so it takes no more than this many.
MOST_CANDIDATES = 3000
_ROWS_AT_ONCE = 256
_LEAST_DOUBT = 1e-6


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
    directions: np.ndarray, labelled: ArrayLike | None, probabilities: np.ndarray | None, count: int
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
    """
    doubt = np.ones(len(directions)) if probabilities is None else doubt_of(probabilities)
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
    weights = torch.from_numpy(doubt[candidates]).float()
    picks = _cover(rows[candidates].float(), torch.from_numpy(known).float(), weights, count)
    return candidates[picks].tolist()


def doubt_of(probabilities: np.ndarray) -> np.ndarray:
    """One less the best class's lead over the second. A single column is the probability of one class."""
    if probabilities.shape[1] == 1:
        probabilities = np.hstack([probabilities, 1 - probabilities])
    second, best = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return np.maximum(1 - (best - second), _LEAST_DOUBT)


def _shortlist(positions: np.ndarray, doubt: np.ndarray) -> np.ndarray:
    """A sample in which doubtful images are likelier."""
    if len(positions) <= MOST_CANDIDATES:
        return positions
    priorities = doubt / np.random.default_rng(0).exponential(size=len(positions))
    return np.sort(positions[np.argpartition(-priorities, MOST_CANDIDATES)[:MOST_CANDIDATES]])


def _cover(rows: Tensor, labelled: Tensor, weights: Tensor, count: int) -> list[int]:
    """Greedily raise the weighted sum of each row's similarity to its nearest labelled or picked row."""
    similarity = gram(rows)
    covered = inner(rows, labelled).amax(1) if len(labelled) else similarity.amin(1)
    gains = (weights @ (similarity - covered[:, None]).relu_()).double()
    picks: list[int] = []
    for _ in range(min(count, len(rows))):
        picks.append(int(gains.argmax()))
        rise = similarity[picks[-1]] - covered
        nearer = (rise > 0).nonzero()[:, 0]  # only these rows' part in the gains changes
        spent = (similarity[nearer] - covered[nearer, None]).relu_().clamp_(max=rise[nearer, None])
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
