"""A model's answers for a stream of images, and the records that describe them."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from libfs.data.images import content_mark
from libfs.features.rows import Rows
from libfs.heads import Head
from libfs.heads.auto.tags import TAG_THRESHOLD
from libfs.model import Record
from libfs.model.examples import LabelledImages, directions_of, logits_of
from libfs.model.unknowns import Rule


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
    rule: Rule | None,
    top_k: int,
    all_probabilities: bool,
) -> Iterator[Record]:
    """One dict per image. One that the `rule` finds unfamiliar has the label None."""
    has_tags = examples.tags.shape[1] > 0
    for part in answers:
        probabilities = part.probabilities.round(6)
        labelled = _tagged(classes, part.probabilities) if has_tags else _ranked(classes, part.probabilities, top_k)
        rejected = None if rule is None else rule(part.directions, rule_logits(examples, part.probabilities)).tolist()
        for row, (path, labels) in enumerate(zip(part.rows.paths, labelled)):
            record: Record = {"path": path, **labels}
            if rejected is not None:
                record["best_guess"] = record["label"]
                record["label"] = None if rejected[row] else record["label"]
            if (nearest := part.nearest[row]) >= 0:
                record["nearest"] = examples.paths[nearest]
                record["nearest_label"] = _label_of_example(classes, examples, nearest)
                record["similarity"] = round(float(part.similarity[row]), 4)
            if all_probabilities or has_tags:
                record |= {f"p:{name}": value for name, value in zip(classes, probabilities[row].tolist())}
            record |= part.rows.box_columns(row)
            record["content"] = content_mark(part.rows.keys[row])
            yield record


def rule_logits(examples: LabelledImages, probabilities: np.ndarray) -> Tensor:
    """What the rule for unknown images takes. It counts all images of a model with tags as one class."""
    return logits_of(probabilities[:, :1] if examples.tags.shape[1] else probabilities)


def tags_of(classes: Sequence[Any], present: np.ndarray) -> list[Any]:
    return [classes[column] for column in np.flatnonzero(present).tolist()]


def _ranked(classes: Sequence[Any], probabilities: np.ndarray, top_k: int) -> Iterator[Record]:
    columns = [rank_columns(rank) for rank in range(1, min(top_k, len(classes)) + 1)]
    rankings = np.argsort(-probabilities, axis=1, kind="stable")[:, : len(columns)].tolist()
    for ranking, rounded in zip(rankings, probabilities.round(6)):
        record: Record = {}
        for (label_column, confidence_column), position in zip(columns, ranking):
            record[label_column] = classes[position]
            record[confidence_column] = float(rounded[position])
        yield record


def _tagged(classes: Sequence[Any], probabilities: np.ndarray) -> Iterator[Record]:
    """The confidence is that in the least certain of an image's decisions."""
    confidences = np.maximum(probabilities, 1 - probabilities).min(1).round(6).tolist()
    for present, confidence in zip(probabilities >= TAG_THRESHOLD, confidences):
        yield {"label": tags_of(classes, present), "confidence": confidence}


def _label_of_example(classes: Sequence[Any], examples: LabelledImages, position: int) -> Any:
    return tags_of(classes, examples.tags[position]) if examples.tags.shape[1] else classes[examples.labels[position]]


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
