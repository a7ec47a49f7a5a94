"""A model's answers for a stream of images, and the records that describe them."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from libfs.data.images import content_mark
from libfs.errors import LibfsError
from libfs.features.rows import Rows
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


def probabilities_for(head: Any, batches: Iterable[Rows]) -> Iterator[tuple[Rows, np.ndarray]]:
    """Each batch with its probabilities. Every answer of a model comes this way."""
    if isinstance(head, Head) and head.transductive:
        return _all_together(head, batches)
    return ((rows, head.predict_proba(rows.features)) for rows in batches)


def reported_to(
    on_batch: Callable[[Rows, np.ndarray], None], scored: Iterable[tuple[Rows, np.ndarray]]
) -> Iterator[tuple[Rows, np.ndarray]]:
    for rows, probabilities in scored:
        on_batch(rows, probabilities)
        yield rows, probabilities


def with_nearest(examples: LabelledImages, scored: Iterable[tuple[Rows, np.ndarray]]) -> Iterator[Answers]:
    for rows, probabilities in scored:
        directions = directions_of(rows.features, examples.blocks)
        yield Answers(rows, probabilities, directions, *examples.nearest(directions))


def records(
    classes: Sequence[Any],
    examples: LabelledImages,
    answers: Iterable[Answers],
    *,
    unknown: float | None,
    top_k: int,
    all_probabilities: bool,
) -> Iterator[Record]:
    """One dict per image. With `unknown`, the share of known images to lose, an unfamiliar one has the label None."""
    if top_k < 1:
        raise LibfsError(f"top_k must be 1 or more, not {top_k}.")
    floors = None if unknown is None else examples.floors(unknown)
    ranked = [rank_columns(rank) for rank in range(1, min(top_k, len(classes)) + 1)]
    for part in answers:
        rankings = np.argsort(-part.probabilities, axis=1, kind="stable")[:, : len(ranked)].tolist()
        probabilities = part.probabilities.round(6)
        rejected = None if floors is None else examples.unfamiliar(part.directions, floors)
        for row, path in enumerate(part.rows.paths):
            record: Record = {"path": path}
            for (label_column, confidence_column), position in zip(ranked, rankings[row]):
                record[label_column] = classes[position]
                record[confidence_column] = float(probabilities[row, position])
            if rejected is not None:
                record["best_guess"] = record["label"]
                record["label"] = None if rejected[row] else record["label"]
            record["nearest"] = examples.paths[part.nearest[row]]
            record["nearest_label"] = classes[examples.labels[part.nearest[row]]]
            record["similarity"] = round(float(part.similarity[row]), 4)
            if all_probabilities:
                record |= {f"p:{name}": value for name, value in zip(classes, probabilities[row].tolist())}
            record |= part.rows.box_columns(row)
            record["content"] = content_mark(part.rows.keys[row])
            yield record


def rank_columns(rank: int) -> tuple[str, str]:
    named = {1: ("label", "confidence"), 2: ("runner_up", "runner_up_confidence")}
    return named.get(rank, (f"label_{rank}", f"confidence_{rank}"))


def _all_together(head: Head, batches: Iterable[Rows]) -> Iterator[tuple[Rows, np.ndarray]]:
    """The features wait in a temporary file, since any image may be grouped with any other."""
    with tempfile.TemporaryFile() as spool:
        waiting: list[Rows] = []
        for rows in batches:
            spool.write(np.ascontiguousarray(rows.features).data)
            waiting.append(rows._replace(features=np.empty(0)))

        def fetch(numbers: Any) -> np.ndarray:
            features = np.empty((len(numbers), head.n_features_in_), np.float32)
            for row, number in zip(features, numbers):
                spool.seek(int(number) * row.nbytes)
                spool.readinto(row.data)
            return features

        keys = [key for rows in waiting for key in rows.keys]
        order = np.array(sorted(range(len(keys)), key=keys.__getitem__), int)
        probabilities = np.empty((len(keys), len(head.classes_)))
        for numbers, logits in head.score_in_chunks(order, fetch):
            probabilities[numbers] = head.probabilities(logits)
        start = 0
        for rows in waiting:
            stop = start + len(rows.keys)
            yield rows._replace(features=fetch(range(start, stop))), probabilities[start:stop]
            start = stop
