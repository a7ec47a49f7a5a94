"""A list of images with their labels as a source, in the formats and layouts that people have."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from libfs._support.spreadsheets import plain_name
from libfs.data.boxes import GivenBox, place_boxes
from libfs.data.label_files.box_columns import given_boxes
from libfs.data.label_files.columns import Layout, find_layout
from libfs.data.label_files.formats import open_sheet
from libfs.data.label_files.locating import locate_images
from libfs.data.label_files.sheet import Sheet
from libfs.data.label_files.tag_columns import read_tag_columns
from libfs.data.labels import clean_label
from libfs.data.table import KNOWN_TAGS, NO_LABEL, USE_TAGS, ImageTable, Source, as_tuple
from libfs.data.tally import list_counts, warn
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
    table, bad_boxes = read_sheet(sheet, options)
    if sheet.guessed_encoding:
        cells = [*table.labels, *table.images, *(cell for cells in table.columns.values() for cell in cells)]
        texts = list(map(str, cells))
        example = next((text for text in texts if not text.isascii()), texts[0])
        warn(f"{path} is not Unicode. Read as {sheet.guessed_encoding}, it has '{example}'. If not so, use --encoding.")
    return _without(table, bad_boxes) if bad_boxes else table


def read_sheet(sheet: Sheet, options: LabelFileOptions) -> tuple[ImageTable, dict[int, str]]:
    """The table, and the reason for each of its rows whose box is of no use."""
    layout = find_layout(sheet, options.path_column, options.label_column)
    left_out = Counter(sheet.left_out)
    rows = _rows_with_images(sheet, layout, left_out)
    if not rows and sheet.row_word != "line":
        kinds = list_counts(left_out)
        raise LibfsError(f"{sheet.name} has no box to classify." + (f" Left out: {kinds}." if kinds else ""))
    if not rows:
        raise LibfsError(f"{sheet.name} lists no images below its header.")
    lines = [line for line, _ in rows]
    columns = [list(column) for column in zip(*(cells for _, cells in rows))]
    located = locate_images(sheet, layout, columns, options.image_root)
    labels = [NO_LABEL] * len(rows) if layout.label is None else [_label_in(cell) for cell in columns[layout.label]]
    if layout.box_like:
        unclear = ", ".join(layout.box_like)
        kind = f"columns that look like boxes, {unclear}; boxes are read from xmin, ymin, xmax, ymax"
        left_out[kind] += len(layout.box_like)
    source = Source(
        sheet.name,
        "label file",
        holds_predictions=layout.holds_predictions,
        to_be_filled=layout.label is not None and set(labels) == {NO_LABEL} and not layout.holds_predictions,
        label_problem=layout.label_problem,
        image_problem=located.problem,
        left_out=left_out,
        row_word=sheet.row_word,
    )
    others = {plain_name(sheet.header[position]): columns[position] for position in layout.others}
    if by_columns := read_tag_columns(sheet, layout, columns):
        others[KNOWN_TAGS] = by_columns.tags
        problem = source.label_problem and f"{source.label_problem} {USE_TAGS}"
        titles, unused = tuple(by_columns.titles), tuple(by_columns.unused)
        source = replace(source, tag_columns=titles, unused_columns=unused, label_problem=problem)
    boxes = given_boxes(sheet, layout, rows)
    table, kept = _one_row_each(ImageTable.of(source, located.images, labels, lines, columns=others), boxes)
    if layout.holds_predictions:
        table.columns["label"] = list(table.labels)
        table.labels[:] = [NO_LABEL] * len(table)
    return place_boxes(table, [boxes[row] for row in kept])


def _without(table: ImageTable, bad_boxes: dict[int, str]) -> ImageTable:
    skipped = [(table.place_of(row), reason) for row, reason in bad_boxes.items()]
    if len(skipped) == len(table):
        raise LibfsError(f"no box in {table.name} can be used. The first is {skipped[0][0]}: {skipped[0][1]}.")
    table = replace(table, sources=(replace(table.sources[0], skipped=skipped),))
    return table.take(row for row in range(len(table)) if row not in bad_boxes)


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


def _one_row_each(table: ImageTable, boxes: list[GivenBox | None]) -> tuple[ImageTable, list[int]]:
    """One row for each image or box, its first that has a label, and where those rows were.

    Rows that give different labels become a tuple of them all, which only a reader of tags accepts.
    """
    (source,) = table.sources
    marks = table.cells("content")
    mentions: dict[Any, list[int]] = {}
    for row, (image, mark, box) in enumerate(zip(table.images, marks, boxes)):
        identity = (os.path.abspath(image), str(mark), box) if isinstance(image, str) else row
        mentions.setdefault(identity, []).append(row)
    kept = []
    for rows in mentions.values():
        first_row_of = {table.labels[row]: row for row in reversed(rows) if table.labels[row] != NO_LABEL}
        first, *others = sorted(first_row_of.values()) or rows[:1]
        kept.append(first)
        if others:
            source = replace(source, label_problem=source.label_problem or _two_labels(table, first, others[0]))
            table.labels[first] = tuple(tag for row in (first, *others) for tag in as_tuple(table.labels[row]))
        if len(rows) > 1 and (known := table.columns.get(KNOWN_TAGS)) and any(known[row] != NO_LABEL for row in rows):
            known[first] = tuple(tag for row in rows for tag in known[row])
    return replace(table, sources=(source,)).take(kept), kept


def _two_labels(table: ImageTable, first: int, second: int) -> str:
    word = table.sources[0].row_word
    return (
        f"{table.name} gives {table.path_of(first)} two labels: '{table.labels[first]}' on {word} {table.lines[first]} "
        f"and '{table.labels[second]}' on {word} {table.lines[second]}. {USE_TAGS}"
    )


def _label_in(cell: Any) -> Any:
    return clean_label(cell) if isinstance(cell, str) else cell


def _is_blank(cell: Any) -> bool:
    return isinstance(cell, str) and not cell
