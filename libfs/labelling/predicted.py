"""Predictions read back, from a file or from records, for a person to review."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from libfs.data.label_files import LabelFileOptions, read_label_file
from libfs.data.label_files.formats import open_sheet
from libfs.data.label_files.locating import Finder
from libfs.errors import LibfsError
from libfs.labelling.answers import Place, answer_from, box_in, whole_path
from libfs.model import Record
from libfs.model.doubtful import DOUBTFUL

_COLUMNS = ("confidence", "best_guess", "runner_up", "nearest", "nearest_label", "reason")
_PROBABILITY = "p:"


class Predicted(NamedTuple):
    """An empty `guess` is none of the classes. The class that was rejected for it is then the `runner_up`."""

    place: Place
    confidence: float
    guess: tuple[str, ...]
    runner_up: tuple[str, ...]
    nearest: Place | None
    nearest_label: str


class Predictions(NamedTuple):
    rows: list[Predicted]
    classes: list[str]
    multi_label: bool


def read_predictions(predictions: str | os.PathLike[str] | Iterable[Record]) -> Predictions:
    records = _records_in(Path(predictions)) if isinstance(predictions, str | os.PathLike) else list(predictions)
    listed = [key for key in (records[0] if records else ()) if key.startswith(_PROBABILITY)]
    multi_label = bool(listed) and any(_has_tags(record, listed) for record in records)
    rows = [_predicted(record, multi_label) for record in records]
    classes = {key.removeprefix(_PROBABILITY) for key in listed}
    for row in () if listed else rows:
        classes.update(row.guess, row.runner_up, filter(None, [row.nearest_label]))
    return Predictions(rows, sorted(classes), multi_label)


def _has_tags(record: Record, probability_keys: list[str]) -> bool:
    """A model with tags lists each one's probability and ranks none, and those need not sum to 1."""
    if isinstance(record.get("label"), list | tuple):
        return True
    if record.get("runner_up") or record.get("runner_up_confidence"):
        return False
    total = sum(_share(record.get(key)) for key in probability_keys)
    # The only probability of a model of one class is its confidence.
    total_for_classes = 1 if len(probability_keys) > 1 else _share(record.get("confidence"))
    return abs(total - total_for_classes) > 0.01


def _records_in(path: Path) -> list[Record]:
    if not path.is_file():
        raise LibfsError(f"there is no predictions file at {path}. Write one with `libfs predict -o`.")
    table = read_label_file(path, LabelFileOptions()).trusted()
    columns = {"path": table.images, "label": table.labels}
    for name in _COLUMNS:
        columns[name] = table.cells(name)
    if not any(columns["runner_up"]):
        columns |= _probability_columns(path, table.lines.tolist())
    finder = Finder()
    examples = {name: finder.locate(path.parent, name) for name in set(columns["nearest"]) if name}
    columns["nearest"] = [examples.get(name) for name in columns["nearest"]]
    return [dict(zip(columns, cells)) | table.box_columns(row) for row, cells in enumerate(zip(*columns.values()))]


def _probability_columns(path: Path, lines: list[int]) -> dict[str, list[Any]]:
    """From the file itself, since a table's columns have lost the spelling of the classes."""
    sheet = open_sheet(path, None, None)
    rows = {line: dict(zip(sheet.header, cells)) for line, cells in sheet.rows}
    titles = [title for title in sheet.header if title.startswith(_PROBABILITY)]
    return {title: [rows[line].get(title) for line in lines] for title in titles}


def _predicted(record: Record, multi_label: bool) -> Predicted:
    def labels(key: str) -> tuple[str, ...]:
        answer = None if record.get(key) is None else answer_from(record[key], "", multi_label)
        return answer.labels if answer else ()

    path, confidence = str(record.get("path") or ""), _share(record.get("confidence"))
    if not 0 <= confidence <= 1:
        cell = record.get("confidence", "")
        raise LibfsError(f"{path} has the confidence '{cell}', not 0 to 1. Give a file from `libfs predict`.")
    is_doubtful = record.get("reason") == DOUBTFUL  # unlike an unknown image's, its best guess stands
    guess = labels("label") or (labels("best_guess") if is_doubtful else ())
    return Predicted(
        place=Place(whole_path(path), box_in(record)),
        confidence=confidence,
        guess=guess,
        runner_up=labels("runner_up" if guess else "best_guess"),
        nearest=Place(whole_path(str(record["nearest"]))) if record.get("nearest") else None,
        nearest_label=" + ".join(labels("nearest_label")),
    )


def _share(cell: object) -> float:
    """NaN for what is no number. A spreadsheet may have saved decimal commas, or percentages."""
    number = str(cell).replace(",", ".")
    try:
        return float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
    except ValueError:
        return math.nan
