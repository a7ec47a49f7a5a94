"""Records out to a CSV or JSON Lines file."""

import codecs
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from libfs._support.edit_check import CHECK_COLUMN, PLACEHOLDER, CheckedWriter, checked_kind
from libfs._support.outputs import OutputKind, check_output, write_output
from libfs._support.spreadsheets import path_from, to_csv
from libfs.errors import LibfsError
from libfs.model import Record

PREDICTIONS = checked_kind("predictions")
SUGGESTIONS = checked_kind("suggestions")
CORRECTIONS = checked_kind("corrections", "predictions", "suggestions")  # either of those, with a person's labels
OTHER_RECORDS = checked_kind("records")
_ANY_KIND = checked_kind("records", "predictions", "suggestions", "corrections")

_BATCH = 256


def save_records(
    records: Iterable[Record], path: str | os.PathLike[str] | None, *, jsonl: bool = False, bom: bool = False
) -> int:
    """Write records, such as predictions or suggestions, as CSV or JSON Lines.

    The file appears whole or not at all. It replaces only a file of the same kind that libfs wrote and nobody has
    edited since, which a last column, `libfs_check`, shows.

    Parameters
    ----------
    records : iterable of dict
        One row each, as `FewShotClassifier.classify` and `suggest` give them. Each key is a column, which stays empty
        where a record lacks it. `path` and `nearest` are spelled to open from the file's folder. An iterator is
        written as it comes, so the columns of its CSV file are those of its first 256 records.
    path : str, path or None
        The file to write, or None for standard output.
    jsonl : bool, default False
        Write JSON Lines. A name that ends in `.jsonl` does so too.
    bom : bool, default False
        Start a CSV file with a byte-order mark, which tells Excel that it is UTF-8.

    Returns
    -------
    int
        The number of records written.

    Raises
    ------
    LibfsError
        If there are no records, if an iterator brings a new column too late, or if `path` holds anything else than
        an unedited earlier output. An existing file then stays as it was.

    Examples
    --------
    >>> model = libfs.FewShotClassifier().fit("labelled/")
    >>> libfs.save_records(model.classify("labelled/"), "predictions.csv")
    12
    """
    if path is not None:
        check_output(path, _ANY_KIND)  # before the first records are taken, which may be long work
    remaining = iter(records)
    first_records = list(remaining if isinstance(records, Sequence) else islice(remaining, _BATCH))
    if not first_records:
        raise LibfsError(
            "there are no records to save. An iterator, such as that of `classify`, can be used only once: "
            "keep its records in a list to use them twice."
        )
    kind = _kind_of(first_records)
    as_json = jsonl or str(path).lower().endswith(".jsonl")
    to_lines = _json_lines if as_json else _CsvLines(first_records)
    to_row = _row_maker("." if path is None else str(Path(path).parent))

    count = 0
    with _destination(path, kind) as write:
        if bom and not as_json:
            write(codecs.BOM_UTF8)
        writer = CheckedWriter(write)
        for batch in _batches(chain(first_records, remaining)):
            writer.write(to_lines(map(to_row, batch)))
            count += len(batch)
            if any(map(_has_persons_label, batch)):
                kind = CORRECTIONS
        writer.finish(kind.name)
    return count


def _kind_of(records: list[Record]) -> OutputKind:
    if any(map(_has_persons_label, records)):
        return CORRECTIONS
    if "guess" in records[0]:
        return SUGGESTIONS
    if "confidence" in records[0]:
        return PREDICTIONS
    return OTHER_RECORDS


def _has_persons_label(record: Record) -> bool:
    """A suggestion that is filled in, or a prediction whose label contradicts the rest of it."""
    label = record.get("label")
    if isinstance(label, list | tuple):
        return bool(label) and "guess" in record
    if not isinstance(label, str | int) or label == "":
        return False
    return "guess" in record or label == record.get("runner_up") or label != record.get("best_guess", label)


def _batches(records: Iterator[Record]) -> Iterator[list[Record]]:
    while batch := list(islice(records, _BATCH)):
        yield batch


def _row_maker(folder: str) -> Callable[[Record], Record]:
    """A function that copies a record, with paths that open from `folder` and with the check column."""
    example_path = lru_cache(maxsize=None)(partial(path_from, folder))  # the same few examples recur

    def to_row(record: Record) -> Record:
        row = dict(record)
        row.pop(CHECK_COLUMN, None)  # a record that was read back has one, which may no longer stand last
        row[CHECK_COLUMN] = PLACEHOLDER
        if row.get("path"):
            row["path"] = path_from(folder, row["path"])
        if row.get("nearest"):
            row["nearest"] = example_path(row["nearest"])
        return row

    return to_row


def _json_lines(rows: Iterable[Record]) -> bytes:
    lines = [json.dumps(row) + "\n" for row in rows]
    return "".join(lines).encode()


class _CsvLines:
    """Turns each batch of rows into lines of CSV, with the header before the first."""

    def __init__(self, first_records: list[Record]) -> None:
        keys = dict.fromkeys(chain.from_iterable(first_records))
        self._columns = dict.fromkeys([*(key for key in keys if key != CHECK_COLUMN), CHECK_COLUMN])
        self._header = to_csv([list(self._columns)])

    def __call__(self, rows: Iterable[Record]) -> bytes:
        header, self._header = self._header, b""
        return header + to_csv(map(self._cells, rows))

    def _cells(self, row: Record) -> list[Any]:
        if not row.keys() <= self._columns.keys():
            new_column = next(key for key in row if key not in self._columns)
            raise LibfsError(
                f"a record has the key '{new_column}', which the first {_BATCH} lack, so the CSV file has no "
                "column for it. Give the records as a list, or write JSON Lines."
            )
        return list(map(row.get, self._columns))


@contextmanager
def _destination(path: str | os.PathLike[str] | None, kind: OutputKind) -> Iterator[Callable[[bytes], object]]:
    if path is not None:
        with write_output(path, kind) as file:
            yield file.write
        return
    sys.stdout.flush()  # what was printed before must come first
    if hasattr(sys.stdout, "buffer"):
        yield sys.stdout.buffer.write
    else:  # a notebook's output takes text alone
        yield lambda data: sys.stdout.write(data.decode("utf-8", "backslashreplace"))
    sys.stdout.flush()
