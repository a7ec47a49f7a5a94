"""A MegaDetector file written back, with a model's answers as its `classifications`."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

from libfs import __version__
from libfs._support.edit_check import CHECK_COLUMN, EDITED
from libfs._support.outputs import OutputKind, check_output, refusal, write_bytes
from libfs._support.spreadsheets import read_text
from libfs.data.inputs import read_source
from libfs.data.label_files import megadetector
from libfs.data.table import ImageTable
from libfs.data.tally import silent_tally
from libfs.errors import LibfsError
from libfs.extractors.parts import Box
from libfs.model import Record
from libfs.model.predictions import rank_columns

_Detections = dict[tuple[Any, ...], list[dict[str, Any]]]


def _is_unedited(path: Path) -> bool:
    try:
        document = json.loads(path.read_bytes())
        check = document["info"].pop(CHECK_COLUMN)
    except (ValueError, TypeError, KeyError, AttributeError):
        return False
    if check != _digest(document):
        raise refusal(path, EDITED)
    return True


CLASSIFIED_DETECTIONS = OutputKind("classified detections", _is_unedited)


def is_detector_file(table: ImageTable) -> bool:
    """Whether the table is that of one MegaDetector file."""
    return [source.row_word for source in table.sources] == [megadetector.ROW_WORD]


def save_detections(records: Iterable[Record], detections: Any, path: str | os.PathLike[str]) -> int:
    """Write a copy of a MegaDetector file with its `classifications` filled in, which camera-trap tools read.

    Classifications that the file had are replaced. A detection stays without any if it has no record, or if its
    record has no label, as an unknown animal's has.

    Parameters
    ----------
    records : iterable of dict
        What `FewShotClassifier.classify` gives for `detections`. Their `top_k` classes are written.
    detections : path or ImageTable
        The MegaDetector file, or what `libfs.read_source` made of it.
    path : path
        The file to write. It replaces only an unedited earlier output of this function.

    Returns
    -------
    int
        The number of records.

    Examples
    --------
    >>> import json, pathlib
    >>> image = {"file": "unsorted/0.png", "detections": [{"category": "1", "conf": 0.9, "bbox": [0, 0, 0.5, 0.5]}]}
    >>> found = {"detection_categories": {"1": "animal"}, "images": [image]}
    >>> _ = pathlib.Path("found.json").write_text(json.dumps(found))
    >>> model = libfs.FewShotClassifier().fit("labelled/")
    >>> libfs.save_detections(model.classify("found.json"), "found.json", "species.json")
    1
    """
    check_output(path, CLASSIFIED_DETECTIONS)
    table = read_source(detections, tally=silent_tally())
    if not is_detector_file(table):
        raise LibfsError(f"{table.name} is not one MegaDetector file, so there is none to write back.")
    document = json.loads(read_text(Path(table.name))[0])
    waiting = _detections_by_box(document, table)
    numbers: dict[str, int] = defaultdict(count().__next__)
    total = 0
    for total, record in enumerate(records, 1):
        place = (os.path.abspath(record["path"]), *map(record.get, Box._fields))
        if place not in waiting:
            raise LibfsError(f"record {total}, of {record['path']}, is of no detection in {table.name}.")
        if answers := [[str(numbers[str(label)]), confidence] for label, confidence in _answers_in(record)]:
            for detection in waiting[place]:
                detection["classifications"] = answers
    if not total:
        raise LibfsError(
            "there are no records to save. An iterator, such as that of `classify`, can be used only once."
        )
    document.pop("classification_category_descriptions", None)
    document["classification_categories"] = {str(number): label for label, number in numbers.items()}
    kept = {key: value for key, value in (document.get("info") or {}).items() if not key.startswith("classifi")}
    kept.pop(CHECK_COLUMN, None)
    document["info"] = kept | {"classifier": f"libfs {__version__}"}
    document["info"][CHECK_COLUMN] = _digest(document)
    write_bytes(path, CLASSIFIED_DETECTIONS, json.dumps(document, indent=1).encode() + b"\n")
    return total


def _detections_by_box(document: dict[str, Any], table: ImageTable) -> _Detections:
    """The file's detections, cleared of classifications, by the path and the box of their row in the table."""
    twins: _Detections = defaultdict(list)  # a detection that the file repeats has one row
    twins_by_number = {}
    for number, (image, detection) in megadetector.numbered_detections(document):
        detection.pop("classifications", None)
        twins_by_number[number] = twins[image["file"], detection["category"], *detection["bbox"]]
        twins_by_number[number].append(detection)
    by_box: _Detections = defaultdict(list)
    for row, number in enumerate(table.lines.tolist()):
        by_box[os.path.abspath(table.path_of(row)), *table.box_columns(row).values()] += twins_by_number[number]
    return by_box


def _answers_in(record: Record) -> Iterator[tuple[Any, float]]:
    """Labels with their confidence, the likeliest first."""
    if isinstance(record["label"], list | tuple):
        raise LibfsError("a MegaDetector file takes one class per box, not several tags. Write a CSV file.")
    for label_column, confidence_column in map(rank_columns, count(1)):
        if record.get(label_column) is None:
            return
        yield record[label_column], record[confidence_column]


def _digest(document: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:12]
