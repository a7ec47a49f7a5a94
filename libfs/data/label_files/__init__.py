"""A list of images with their labels as a source, in the formats and layouts that people have."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from libfs._support.spreadsheets import plain_name
from libfs.data.label_files.columns import Layout, find_layout
from libfs.data.label_files.formats import Sheet, open_sheet
from libfs.data.label_files.locating import locate_images
from libfs.data.labels import clean_label
from libfs.data.table import NO_LABEL, ImageTable, Source
from libfs.data.tally import warn
from libfs.errors import LibfsError


class LabelFileOptions(NamedTuple):
    """What settles an unclear label file. `libfs.read_source` describes each."""

    path_column: str | Sequence[str] | None = None
    label_column: str | None = None
    image_root: str | os.PathLike[str] | None = None
    encoding: str | None = None


def read_label_file(path: Path, options: LabelFileOptions) -> ImageTable:
    """Cells stay text, so `007` and `NA` are labels like any other."""
    sheet = open_sheet(path, options.encoding, options.path_column)
    table = read_sheet(sheet, options)
    if sheet.guessed_encoding:
        texts = [*table.labels, *table.images, *(cell for cells in table.columns.values() for cell in cells)]
        example = next((text for text in texts if not text.isascii()), texts[0])
        warn(f"{path} is not Unicode. Read as {sheet.guessed_encoding}, it has '{example}'. If not so, use --encoding.")
    return table


def read_sheet(sheet: Sheet, options: LabelFileOptions) -> ImageTable:
    layout = find_layout(sheet, options.path_column, options.label_column)
    left_out = Counter(sheet.left_out)
    rows = _rows_with_images(sheet, layout, left_out)
    if not rows:
        raise LibfsError(f"{sheet.name} lists no images below its header.")
    lines = [line for line, _ in rows]
    columns = [list(column) for column in zip(*(cells for _, cells in rows))]
    located = locate_images(sheet, layout, columns, options.image_root)
    labels = [NO_LABEL] * len(rows) if layout.label is None else [_label_in(cell) for cell in columns[layout.label]]
    if layout.box_like:
        left_out[f"columns that look like boxes, {', '.join(layout.box_like)}"] += len(layout.box_like)
    source = Source(
        sheet.name,
        "label file",
        holds_predictions=layout.holds_predictions,
        to_be_filled=layout.label is not None and set(labels) == {NO_LABEL} and not layout.holds_predictions,
        label_problem=layout.label_problem,
        image_problem=located.problem,
        left_out=left_out,
    )
    others = {plain_name(sheet.header[position]): columns[position] for position in layout.others}
    table = ImageTable.of(source, located.images, labels, lines, columns=others)
    table = table.take(_first_mentions(table))
    if layout.holds_predictions:
        table.columns["label"] = list(table.labels)
        table.labels[:] = [NO_LABEL] * len(table)
    return table


def _rows_with_images(sheet: Sheet, layout: Layout, left_out: Counter[str]) -> list[tuple[int, list[Any]]]:
    """Rows as wide as the header, without empty ones and repeats of the header."""
    width, name_column = len(sheet.header), layout.path[-1]
    rows = []
    for line, cells in sheet.rows:
        if not all(map(_is_blank, cells[width:])):
            raise LibfsError(
                f"{sheet.name}, line {line} has more cells than the header's {width}. "
                "Put quotes around any path or label that holds the separator."
            )
        cells = (cells + [""] * width)[:width]
        name = cells[name_column]
        if not _is_blank(name):
            if not (isinstance(name, str) and name == sheet.header[name_column]):
                rows.append((line, cells))
        elif layout.label is not None and not _is_blank(cells[layout.label]):
            raise LibfsError(f"{sheet.name}, line {line} has the label '{cells[layout.label]}' but no path.")
        elif not all(map(_is_blank, cells)):
            left_out["rows that name no image"] += 1
    return rows


def _first_mentions(table: ImageTable) -> list[int]:
    """One row for each image: its first that has a label. Rows that contradict each other are refused."""
    marks = table.column("content") or [""] * len(table)
    chosen: dict[Any, int] = {}
    for row, (image, label, mark) in enumerate(zip(table.images, table.labels, marks)):
        identity = (os.path.abspath(image), str(mark)) if isinstance(image, str) else row
        earlier = chosen.setdefault(identity, row)
        if table.labels[earlier] == NO_LABEL:
            chosen[identity] = row
        elif label not in (NO_LABEL, table.labels[earlier]):
            raise LibfsError(
                f"{table.name} gives {image} two labels: '{table.labels[earlier]}' on line {table.lines[earlier]} "
                f"and '{label}' on line {table.lines[row]}."
            )
    return list(chosen.values())


def _label_in(cell: Any) -> Any:
    return clean_label(cell) if isinstance(cell, str) else cell


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell
