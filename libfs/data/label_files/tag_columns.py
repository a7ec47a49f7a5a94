"""A label file that has one column for each tag."""

from typing import Any, NamedTuple

from libfs._support.spreadsheets import plain_name
from libfs.data.label_files import names
from libfs.data.label_files.columns import Layout
from libfs.data.label_files.sheet import Sheet
from libfs.data.labels import clean_label
from libfs.data.table import NO_LABEL

_YES = {"1", "1.0", "1,0", "true", "yes", "y", "x"}
_NO = {"0", "0.0", "0,0", "false", "no", "n"}
_NEVER_TAGS = (*names.OTHER_COLUMNS, *names.ID_COLUMNS)


class TagColumns(NamedTuple):
    titles: list[str]
    tags: list[Any]  # each row's tags, or "" for one that nobody has filled in
    unused: list[str]  # the titles of the columns that are left


def read_tag_columns(sheet: Sheet, layout: Layout, columns: list[list[Any]]) -> TagColumns | None:
    """None if no column says yes or no, or if one is plainly meant to hold the labels."""
    if layout.label_is_named:
        return None
    guessed = [] if layout.label is None else [layout.label]
    free = sorted({*layout.others, *guessed} - {layout.folder})
    answers = {position: _answers_in(columns[position]) for position in free}
    taken = [position for position in free if answers[position]]
    taken = [position for position in taken if plain_name(sheet.header[position]) not in _NEVER_TAGS]
    if not taken or (len(taken) == 1 and guessed and guessed != taken):
        return None
    titles = [clean_label(sheet.header[position]) for position in taken]
    rows = list(zip(*(answers[position] for position in taken)))
    # Where people write only the yeses, a row without any is one without tags.
    says_no = any(answer in _NO for row in rows for answer in row)
    tags = [
        NO_LABEL if says_no and not any(row) else tuple(title for title, answer in zip(titles, row) if answer in _YES)
        for row in rows
    ]
    return TagColumns(titles, tags, [sheet.header[position] for position in free if position not in taken])


def _answers_in(cells: list[Any]) -> list[str]:
    """The cells in lower case, or nothing unless each is a yes, a no or empty."""
    answers = [str(cell).lower() if isinstance(cell, str | int | float) else "?" for cell in cells]
    return answers if any(answers) and set(answers) <= {"", *_YES, *_NO} else []
