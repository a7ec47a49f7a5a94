"""CSV, Excel and JSON files as a header and rows of text."""

import csv
import io
import json
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from libfs._support.spreadsheets import plain_name, read_text, unprotect
from libfs.data.label_files import coco, megadetector
from libfs.data.label_files.names import ID_COLUMNS, LABEL_COLUMNS, PATH_COLUMNS, names_image
from libfs.data.label_files.sheet import Row, Sheet
from libfs.data.label_files.yolo import YAML_SUFFIXES, read_yolo
from libfs.errors import LibfsError

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".json", ".jsonl", *YAML_SUFFIXES)
_HEADER_SEARCH_ROWS = 30


def open_sheet(path: Path, encoding: str | None, path_column: str | Sequence[str] | None) -> Sheet:
    asked = [path_column] if isinstance(path_column, str) else list(path_column or ())
    if path.is_dir() or path.suffix.lower() in YAML_SUFFIXES:
        return read_yolo(path, encoding)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _from_workbook(path, asked)
    text, guessed_encoding = read_text(path, encoding)
    is_json = path.suffix.lower() in (".json", ".jsonl") or text.startswith('{"')
    sheet = _from_json(path, text) if is_json else _from_csv(path, text, asked)
    if guessed_encoding and not _restore_odd_names(sheet, guessed_encoding):
        sheet.guessed_encoding = guessed_encoding
    return sheet


def _find_header(rows: Iterable[Row], asked: list[str]) -> tuple[tuple[int, ...], Row] | None:
    """The row that is most like a header, which may stand below a title, with its rank: the lower the better."""
    top = [row for row in islice(rows, _HEADER_SEARCH_ROWS) if any(row[1])]
    wanted = set(map(plain_name, asked)) or set(PATH_COLUMNS)
    candidates = []
    for (line, cells), (_, below) in zip(top, [*top[1:], (0, [])]):
        if any(map(names_image, cells)):
            break
        names = set(map(plain_name, cells))
        has_labels = bool(names & set(LABEL_COLUMNS))
        stands_above_images = len(cells) >= len(below) > 1 and any(map(names_image, below))
        if names & wanted:
            candidates.append(((0, not has_labels, line, -len(cells)), (line, cells)))
        elif len(cells) > 1 and (has_labels or stands_above_images or names & set(ID_COLUMNS)):
            candidates.append(((1, not has_labels, line, -len(cells)), (line, cells)))
    return min(candidates, default=None)


def _no_header(path: Path, first_row: Sequence[str]) -> LibfsError:
    found = f"it starts with {', '.join(first_row[:12])}" if any(first_row) else "it is empty"
    return LibfsError(
        f"{path} has no header with a `path` column: {found}. "
        "Start it with the line `path,label`, or name the column of images with --path-column."
    )


def _from_csv(path: Path, text: str, asked: list[str]) -> Sheet:
    readings = [(_find_header(_csv_rows(path, text, delimiter), asked), delimiter) for delimiter in ",;\t"]
    found = [(*header, delimiter) for header, delimiter in readings if header]
    if not found:
        raise _no_header(path, next(_csv_rows(path, text, ","), (0, []))[1])
    _, (header_line, header), delimiter = min(found)
    rows = [(line, cells) for line, cells in _csv_rows(path, text, delimiter) if line > header_line]
    for line, cells in [(header_line, header), *rows]:
        if any("\n" in cell and _swallows_rows(cell, delimiter, len(header)) for cell in cells):
            raise LibfsError(f"{path}, line {line}: a cell runs over the rows below it. Look for an unclosed quote.")
    return Sheet(str(path), path.parent, header, rows)


def _csv_rows(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, [unprotect(cell.strip()) for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise LibfsError(f"{path}, line {line}: {error}. Look for an unclosed quote.") from error


def _swallows_rows(cell: str, delimiter: str, width: int) -> bool:
    """A note may have several lines, but none of them is a row of the table."""
    for line in cell.split("\n")[1:]:
        parts = [part.strip(' "') for part in line.split(delimiter)]
        is_prose = f"{delimiter} " in line
        if (len(parts) == width and not is_prose) or (len(parts) > 1 and any(map(names_image, parts))):
            return True
    return False


def _restore_odd_names(sheet: Sheet, encoding: str) -> bool:
    """Say whether the file is UTF-8 after all, but for file names that are not, and if so mend its cells.

    libfs writes such names with their own bytes, which makes the whole file look like another encoding.
    """

    def as_utf8(cell: str) -> str:
        return cell.encode(encoding, "surrogateescape").decode("utf-8", "surrogateescape")

    def is_valid(cell: str) -> bool:
        return re.search("[\udc80-\udcff]", cell) is None

    with suppress(UnicodeError, AttributeError):  # a JSON list is no text
        cells = [as_utf8(cell) for _, row in sheet.rows for cell in row if not cell.isascii()]
        odd = [cell for cell in cells if not is_valid(cell)]
        if odd and all(os.path.exists(sheet.folder / cell) for cell in odd):
            sheet.rows = [(line, [as_utf8(cell) for cell in row]) for line, row in sheet.rows]
            return True
    return False


def _from_workbook(path: Path, asked: list[str]) -> Sheet:
    """The first worksheet that lists images."""
    import openpyxl

    pages: dict[str, list[Row]] = {}
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            closing(openpyxl.load_workbook(path, True, data_only=True)) as book,
        ):
            for page in book.worksheets:
                page.reset_dimensions()  # some programs state a wrong size, which would cut the rows short
                pages[page.title] = [(line, list(map(_cell_text, row))) for line, row in enumerate(page.rows, 1)]
    except Exception as error:  # zip and XML readers have no common error type
        raise LibfsError(
            f"{path} is no Excel workbook, or is damaged or protected. Save it again, or as CSV."
        ) from error
    headers = {title: found for title, rows in pages.items() if (found := _find_header(rows, asked))}
    if not headers:
        raise _no_header(path, next((rows[0][1] for rows in pages.values() if rows), []))
    title = min(headers, key=lambda title: headers[title][0][:2])
    header_line, header = headers[title][1]
    rows = pages[title][header_line:]
    header = header + [""] * (max((len(cells) for _, cells in rows), default=0) - len(header))
    others = Counter({f"rows of the worksheet '{other}'": len(pages[other]) for other in pages if other != title})
    return Sheet(str(path), path.parent, header, rows, left_out=+others)


def _cell_text(cell: Any) -> str:
    """As the spreadsheet shows it: 14, not 14.0, and 00014 where the format says so."""
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        digits = len(cell.number_format) if set(cell.number_format) == {"0"} else 1
        return f"{int(value):0{digits}d}"
    return "" if value is None else unprotect(str(value).strip())


def _from_json(path: Path, text: str) -> Sheet:
    """COCO, MegaDetector, a list of objects, or one object per line. Their number stands in for the line's."""
    try:
        document = _parse_json(text)
    except (ValueError, RecursionError) as error:
        raise LibfsError(f"{path} is not valid JSON, or is cut short ({error}).") from error
    if megadetector.is_megadetector(document):
        return megadetector.read_megadetector(path, document)
    if coco.is_coco(document):
        return coco.read_coco(path, document)
    return _from_records(path, document if isinstance(document, list) else [document])


def _parse_json(text: str) -> Any:
    """One value, or the list of those on each line."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
    return [json.loads(line) for line in text.split("\n") if line.strip()]


def _from_records(path: Path, records: list[Any]) -> Sheet:
    try:
        left_out: Counter[str] = Counter()
        records = [_from_label_studio(record, left_out) if "data" in record else record for record in records]
        header = list(dict.fromkeys(key for record in records for key in record))
        rows = [(number, [_json_text(record.get(key)) for key in header]) for number, record in enumerate(records, 1)]
    except LibfsError as error:
        raise LibfsError(f"{path}: {error}") from error
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        raise LibfsError(
            f"{path} is not COCO, MegaDetector or Label Studio JSON, nor JSON with an object per image ({error})."
        ) from error
    return Sheet(str(path), path.parent, header, rows, left_out=left_out)


def _from_label_studio(task: dict[str, Any], left_out: Counter[str]) -> dict[str, Any]:
    """A task's data, with the choice that its annotations agree on. Predictions are no labels."""
    choices = set()
    for annotation in task.get("annotations", ()):
        results = [] if annotation.get("was_cancelled") else annotation["result"]
        chosen = [choice for result in results for choice in result["value"].get("choices", ())]
        left_out.update(f"{result['type']} annotations" for result in results if "choices" not in result["value"])
        if chosen:
            choices.add(tuple(sorted(chosen)))
    if len(choices) > 1:
        raise LibfsError(f"the annotations of task {task.get('id')} disagree. Keep one of them, and export again.")
    return task["data"] | {"label": list(choices.pop()) if choices else None}


def _json_text(value: Any) -> Any:
    """Text or, for a list of several values, a tuple of texts."""
    if isinstance(value, dict) and "choices" in value:
        value = value["choices"]
    if isinstance(value, list):
        texts = tuple(str(item) for item in value)
        return texts if len(texts) > 1 else "".join(texts)
    return "" if value is None else str(value)
