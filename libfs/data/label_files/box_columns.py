"""The boxes in a label file's columns."""

import math
import re
from typing import Any

from libfs.data.boxes import GivenBox, look_like_shares
from libfs.data.label_files.columns import Layout
from libfs.data.label_files.sheet import Row, Sheet
from libfs.errors import LibfsError

_THOUSANDS_OR_DECIMALS = re.compile(r"-?[1-9]\d?[.,]\d{3}")
# No image has a side this long, and Python could not round much larger numbers.
_FARTHEST = 1e9


def given_boxes(sheet: Sheet, layout: Layout, rows: list[Row]) -> list[GivenBox | None]:
    """A row whose four cells are empty stands for the whole image."""
    in_shares = sheet.boxes_in_shares
    unclear = _unclear_numbers([cells[position] for _, cells in rows for position in layout.box])
    numbers = [_numbers_in(sheet, layout, row, unclear if in_shares is None else set()) for row in rows]
    if in_shares is None:
        in_shares = look_like_shares([number for four in numbers for number in four])
    return [
        GivenBox(edges_of(four, layout.box_form), in_shares, sheet.stated_sizes.get(line)) if four else None
        for four, (line, _) in zip(numbers, rows)
    ]


def edges_of(numbers: list[float], form: str) -> tuple[float, ...]:
    """Left, top, right and bottom. `form` is as in `names.BOX_COLUMNS`."""
    if form == "edges":
        return tuple(numbers)
    x, y, width, height = numbers
    left, top = (x - width / 2, y - height / 2) if form == "centre" else (x, y)
    return left, top, left + width, top + height


def _unclear_numbers(cells: list[Any]) -> set[str]:
    """Those such as 1,250 and 1.250, unless another cell shows that their mark is the decimal one."""
    texts = {cell for cell in cells if isinstance(cell, str)}
    doubtful = set(filter(_THOUSANDS_OR_DECIMALS.fullmatch, texts))
    decimal_marks = set("".join(texts - doubtful)) & {".", ","}
    return {text for text in doubtful if not decimal_marks & set(text)}


def _numbers_in(sheet: Sheet, layout: Layout, row: Row, unclear: set[str]) -> list[float]:
    line, cells = row
    if all(cells[position] == "" for position in layout.box):
        return []
    numbers = [_number(str(cells[position]), unclear) for position in layout.box]
    for position, number in zip(layout.box, numbers):
        if not abs(number) < _FARTHEST:
            raise LibfsError(
                f"{sheet.name}, {sheet.row_word} {line}: {sheet.header[position]} is '{cells[position]}'. "
                "A box needs four plain numbers, such as 1250 or 12.5, with no mark for thousands."
            )
    return numbers


def _number(text: str, unclear: set[str]) -> float:
    """NaN for what is no number, or may be either of two."""
    try:
        return math.nan if text in unclear else float(text.replace(",", "."))
    except ValueError:
        return math.nan
