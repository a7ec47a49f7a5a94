"""A model's answers for a stream of images, and the records that describe them."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from libfs.cache.feature_file import Rows
from libfs.errors import LibfsError
from libfs.features.rows import widen
from libfs.heads import Head
from libfs.model import Record
from libfs.model.examples import LabelledImages, directions_of

UNKNOWN_LOSS = 0.05


class Answers(NamedTuple):
    rows: Rows
    probabilities: np.ndarray  # [n, classes]
    directions: Tensor  # [n, d]
    similarity: np.ndarray  # [n], to the nearest labelled image
    nearest: np.ndarray  # [n], its position


def answer(head: Any, examples: LabelledImages, batches: Iterable[Rows]) -> Iterator[Answers]:
    for rows, probabilities in probabilities_for(head, batches):
        directions = directions_of(rows.features, examples.blocks)
        yield Answers(rows, probabilities, directions, *examples.nearest(directions))


def probabilities_for(head: Any, batches: Iterable[Rows]) -> Iterator[tuple[Rows, np.ndarray]]:
    """Each batch, its features now float32, with its probabilities."""
    if isinstance(head, Head) and head.transductive:
        yield from _all_together(head, batches)
        return
    for rows in batches:
        rows = rows._replace(features=widen(rows.features))
        yield rows, head.predict_proba(rows.features)


def records(
    head: Any,
    examples: LabelledImages,
    batches: Iterable[Rows],
    *,
    unknown: float | None,
    top_k: int,
    all_probabilities: bool,
) -> Iterator[Record]:
    """One dict per image. With `unknown`, the share of known images to lose, an unfamiliar one has the label None."""
    if top_k < 1:
        raise LibfsError(f"top_k must be 1 or more, not {top_k}.")
    floors = None if unknown is None else examples.floors(unknown)
    names = head.classes_.tolist()
    ranked = [("label", "confidence"), ("runner_up", "runner_up_confidence")]
    ranked = [*ranked, *((f"label_{k}", f"confidence_{k}") for k in range(3, min(top_k, len(names)) + 1))][:top_k]
    for part in answer(head, examples, batches):
        order = np.argsort(-part.probabilities, axis=1, kind="stable")[:, : len(ranked)].tolist()
        columns = zip(
            part.rows.paths, order, part.probabilities.round(6), part.similarity.tolist(), part.nearest.tolist()
        )
        rejected = None if floors is None else examples.unfamiliar(part.directions, floors)
        for row, (path, best, probabilities, similarity, nearest) in enumerate(columns):
            record: Record = {"path": path}
            for (label_key, confidence_key), position in zip(ranked, best):
                record[label_key], record[confidence_key] = names[position], float(probabilities[position])
            if rejected is not None:
                record["best_guess"] = record["label"]
                record["label"] = None if rejected[row] else record["label"]
            record["nearest"], record["nearest_label"] = examples.paths[nearest], names[examples.labels[nearest]]
            record["similarity"] = round(similarity, 4)
            if all_probabilities:
                record |= {f"p:{name}": value for name, value in zip(names, probabilities.tolist())}
            yield record


def _all_together(head: Head, batches: Iterable[Rows]) -> Iterator[tuple[Rows, np.ndarray]]:
    """The features wait in a temporary file, since any image may be grouped with any other."""
    with tempfile.TemporaryFile() as spool:
        seen: list[Rows] = []
        places: list[tuple[int, np.dtype]] = []
        for rows in batches:
            start, size = spool.tell(), rows.features[0].nbytes
            places += [(start + size * i, rows.features.dtype) for i in range(len(rows.paths))]
            spool.write(np.ascontiguousarray(rows.features).data)
            seen.append(rows._replace(features=np.empty(0)))

        def fetch(numbers: Any) -> np.ndarray:
            features = np.empty((len(numbers), head.n_features_in_), np.float32)
            for row, number in zip(features, numbers):
                spool.seek(places[number][0])
                stored = np.empty(len(row), places[number][1])
                spool.readinto(stored.data)
                widen(stored, out=row)
            return features

        probabilities = np.empty((len(places), len(head.classes_)))
        for numbers, logits in head.score_in_chunks(len(places), fetch):
            probabilities[numbers] = head.probabilities(logits)
        start = 0
        for rows in seen:
            stop = start + len(rows.paths)
            yield rows._replace(features=fetch(range(start, stop))), probabilities[start:stop]
            start = stop
