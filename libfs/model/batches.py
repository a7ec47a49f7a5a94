"""A model's records together with the rows and probabilities that they came from."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from libfs.data.table import ImageTable
from libfs.features.rows import Rows
from libfs.model import Record
from libfs.model.classifier import FewShotClassifier


class Batch(NamedTuple):
    rows: Rows
    probabilities: np.ndarray
    records: list[Record]


def answered_batches(model: FewShotClassifier, table: ImageTable, unknown: bool | float = False) -> Iterator[Batch]:
    waiting: list[Batch] = []

    def hold(rows: Rows, probabilities: np.ndarray) -> None:
        waiting.append(Batch(rows, probabilities, []))

    for record in model.classify(table, unknown=unknown, top_k=1, on_batch=hold):
        waiting[0].records.append(record)
        if len(waiting[0].records) == len(waiting[0].probabilities):
            yield waiting.pop(0)
