"""Predictions for streams of rows, and the CSV file that they are written to."""

import codecs
import tempfile
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
from torch import Tensor

from libfs.cache.feature_file import Rows
from libfs.features import widen
from libfs.heads import Head
from libfs.spreadsheets import path_from, to_csv

COLUMNS = ("path", "label", "confidence", "runner_up", "runner_up_confidence")


class Predictions(NamedTuple):
    paths: list[str]
    classes: np.ndarray  # [n, 2], the positions of the best and the second class
    confidences: np.ndarray  # [n, 2]


def predict_rows(head: Head, batches: Iterable[Rows]) -> Iterator[Predictions]:
    if head.transductive:
        yield _predict_together(head, batches)
        return
    for rows in batches:
        for numbers, logits in head.score_in_chunks(len(rows.paths), widen(rows.features).__getitem__):
            yield Predictions([rows.paths[i] for i in numbers], *_best_two(logits))


def write_csv(file: BinaryIO, batches: Iterable[Predictions], classes: np.ndarray, *, folder: str, bom: bool) -> int:
    """Paths are written so that they open from `folder`. Returns the number of rows."""
    names, count = [str(name) for name in classes], 0
    for batch in batches:
        if not count:
            file.write((codecs.BOM_UTF8 if bom else b"") + to_csv([COLUMNS]))
        rows = zip(batch.paths, batch.classes.tolist(), batch.confidences.round(6).tolist())
        file.write(to_csv((path_from(folder, path), names[c[0]], p[0], names[c[1]], p[1]) for path, c, p in rows))
        count += len(batch.paths)
    return count


def _best_two(logits: Tensor) -> tuple[np.ndarray, np.ndarray]:
    order = logits.argsort(dim=1, descending=True, stable=True)[:, :2]
    return order.numpy(), logits.softmax(1).gather(1, order).numpy()


def _predict_together(head: Head, batches: Iterable[Rows]) -> Predictions:
    """The rows wait in a temporary file, since any of them may be grouped with any other."""
    paths: list[str] = []
    with tempfile.TemporaryFile() as spool:
        dtypes: list[np.dtype] = []
        offsets: list[int] = []
        for rows in batches:
            paths += rows.paths
            dtypes += [rows.features.dtype] * len(rows.paths)
            offsets += range(spool.tell(), spool.tell() + rows.features.nbytes, rows.features[0].nbytes)
            spool.write(rows.features.tobytes())

        def fetch(numbers: np.ndarray) -> np.ndarray:
            features = np.empty((len(numbers), head.n_features_in_), np.float32)
            for row, number in zip(features, numbers):
                spool.seek(offsets[number])
                stored = np.empty(len(row), dtypes[number])
                spool.readinto(stored.data)
                widen(stored, out=row)
            return features

        whole = Predictions(paths, np.empty((len(paths), 2), int), np.empty((len(paths), 2)))
        for numbers, logits in head.score_in_chunks(len(paths), fetch):
            whole.classes[numbers], whole.confidences[numbers] = _best_two(logits)
    return whole
