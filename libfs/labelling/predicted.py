"""Predictions read back, from a file or from records, for a person to review."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from libfs.data.label_files import LabelFileOptions, read_label_file
from libfs.data.label_files.locating import Finder
from libfs.errors import LibfsError
from libfs.labelling.answers import Place, box_in, whole_path
from libfs.model import Record
from libfs.model.doubtful import DOUBTFUL

_COLUMNS = ("confidence", "best_guess", "runner_up", "nearest", "nearest_label", "reason")


class Predicted(NamedTuple):
    """An empty `guess` is none of the classes. The class that was rejected for it is then the `runner_up`."""

    place: Place
    confidence: float
    guess: tuple[str, ...]
    runner_up: tuple[str, ...]
    nearest: Place | None
    nearest_label: str
    classes: tuple[str, ...]  # all that the record names


def read_predictions(predictions: str | os.PathLike[str] | Iterable[Record]) -> tuple[list[Predicted], bool]:
    """With whether an image may have several tags."""
    records = _records_in(Path(predictions)) if isinstance(predictions, str | os.PathLike) else predictions
    return [_predicted(record) for record in records], False


def _records_in(path: Path) -> list[Record]:
    if not path.is_file():
        raise LibfsError(f"there is no predictions file at {path}. Write one with `libfs predict -o`.")
    table = read_label_file(path, LabelFileOptions()).trusted()
    columns = {"path": table.images, "label": table.labels}
    for name in _COLUMNS:
        columns[name] = table.column(name) or [""] * len(table)
    finder = Finder()
    examples = {
        name: name and (finder.find(path.parent, name) or str(path.parent / name)) for name in set(columns["nearest"])
    }
    columns["nearest"] = [examples[name] for name in columns["nearest"]]
    return [dict(zip(columns, cells)) | table.box_columns(row) for row, cells in enumerate(zip(*columns.values()))]


def _predicted(record: Record) -> Predicted:
    def text(key: str) -> str:
        return "" if record.get(key) is None else str(record[key])

    def labels(*keys: str) -> tuple[str, ...]:
        return tuple(text(key) for key in keys if text(key))

    if text("reason") == DOUBTFUL and not text("label"):  # unlike an unknown image's, its guess stands
        record = record | {"label": record.get("best_guess")}
    return Predicted(
        place=Place(whole_path(text("path")), box_in(record)),
        confidence=_confidence(text("confidence"), text("path")),
        guess=labels("label"),
        runner_up=labels("runner_up" if text("label") else "best_guess"),
        nearest=Place(whole_path(text("nearest"))) if text("nearest") else None,
        nearest_label=text("nearest_label"),
        classes=labels("label", "best_guess", "runner_up", "nearest_label"),
    )


def _confidence(cell: str, path: str) -> float:
    number = cell.replace(",", ".")  # a spreadsheet may have saved decimal commas, or percentages
    try:
        confidence = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
    except ValueError:
        confidence = math.nan
    if not 0 <= confidence <= 1:
        raise LibfsError(f"{path} has the confidence '{cell}', not 0 to 1. Give a file from `libfs predict`.")
    return confidence
