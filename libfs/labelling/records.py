"""Records out to a CSV or JSON Lines file."""

import codecs
import json
import os
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from itertools import islice
from pathlib import Path

from libfs._support.atomic import atomic_write
from libfs._support.overwriting import check_replaceable
from libfs._support.spreadsheets import path_from, to_csv
from libfs.model import Record

_PATH_COLUMNS = ("path", "nearest")


def save_records(
    records: Iterable[Record], path: str | os.PathLike[str] | None, *, jsonl: bool = False, bom: bool = False
) -> int:
    """Write CSV, or JSON Lines if `jsonl` or the name ends in .jsonl, and return the number of rows.

    Image paths are spelled to open from the file's folder. With `path=None`, they go to standard output.
    """
    if path is not None:
        check_replaceable(path)
    folder = "." if path is None else str(Path(path).parent)
    jsonl = jsonl or str(path).lower().endswith(".jsonl")
    rows = (
        record | {key: path_from(folder, record[key]) for key in _PATH_COLUMNS if record.get(key)} for record in records
    )
    written = 0
    with nullcontext(sys.stdout.buffer) if path is None else atomic_write(path) as file:
        while batch := list(islice(rows, 256)):
            if jsonl:
                file.write("".join(json.dumps(row) + "\n" for row in batch).encode())
            else:
                header = b"" if written else (codecs.BOM_UTF8 if bom else b"") + to_csv([list(batch[0])])
                file.write(header + to_csv(list(row.values()) for row in batch))
            written += len(batch)
        file.flush()
    return written
