"""`libfs.suggest`: the images whose labels would teach the model most."""

import heapq
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from libfs.data.images import content_mark
from libfs.data.inputs import read_source
from libfs.data.tally import Tally
from libfs.errors import LibfsError
from libfs.heads.large_matrices import gram
from libfs.model import Record
from libfs.model.classifier import FewShotClassifier
from libfs.model.predictions import with_nearest

MOST_SUGGESTIONS = 2000
_CANDIDATES = 3000


class _Candidate(NamedTuple):
    doubt: float
    key: bytes
    similarity: float
    direction: Tensor
    record: Record


def suggest(model: FewShotClassifier, sources: Any, n: int = 30, *, tally: Tally | None = None) -> list[Record]:
    """Up to `n` uncertain and mutually different images, none labelled already, as records with an empty label."""
    if not 1 <= n <= MOST_SUGGESTIONS:
        raise LibfsError(f"ask for 1 to {MOST_SUGGESTIONS:,} suggestions, not {n}.")
    pool = heapq.nlargest(_CANDIDATES, _candidates(model, sources, tally), key=lambda candidate: candidate[:2])
    if not pool:
        raise LibfsError("the model was fitted on all of these images already, so there is nothing to suggest.")
    doubt, _, similarity, directions, records = zip(*pool)
    chosen = choose(torch.stack(directions).float(), torch.tensor(similarity), torch.tensor(doubt), n)
    return [records[position] for position in chosen]


def choose(directions: Tensor, covered: Tensor, doubt: Tensor, count: int) -> list[int]:
    """Greedily pick the image that brings most doubt nearer to a labelled image than it is now.

    `covered` is each image's similarity to its nearest labelled one. An image like one picked before adds little, and
    so does a lone oddity, while a cluster that no label reaches adds much.
    """
    similarity = gram(directions)
    chosen: list[int] = []
    weights = doubt.to(similarity) + 1e-6
    for _ in range(min(count, len(directions))):
        gains = (similarity - covered).relu_() @ weights
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = torch.maximum(covered, similarity[chosen[-1]])
    return chosen


def doubt_of(probabilities: np.ndarray) -> np.ndarray:
    """One less the best class's lead over the second."""
    second, best = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return 1 - (best - second)


def _candidates(model: FewShotClassifier, sources: Any, tally: Tally | None) -> Iterator[_Candidate]:
    seen, names = set(model.examples_.key_set), model.classes_.tolist()
    for part in with_nearest(model.examples_, model._scored(read_source(sources, tally=tally))):
        paths = part.rows.paths
        for row, (key, doubt) in enumerate(zip(part.rows.keys, doubt_of(part.probabilities).tolist())):
            if key not in seen:
                seen.add(key)
                best = int(part.probabilities[row].argmax())
                guess = {"guess": names[best], "guess_confidence": round(float(part.probabilities[row, best]), 3)}
                record = {"path": paths[row], "label": None, **guess, "content": content_mark(key)}
                yield _Candidate(doubt, key, float(part.similarity[row]), part.directions[row].half(), record)
