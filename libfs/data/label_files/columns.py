"""Which column of a label file holds what."""

from collections.abc import Sequence
from typing import NamedTuple

from libfs._support.spreadsheets import plain_name
from libfs.data.boxes import Region
from libfs.data.label_files import names
from libfs.data.label_files.sheet import Sheet
from libfs.errors import LibfsError

_SAMPLE_ROWS = 50


class Layout(NamedTuple):
    """Positions in the header. The cells of `path` are joined, and `folder` may have to go before them."""

    path: list[int]
    folder: int | None
    label: int | None
    others: list[int]
    label_problem: str
    holds_predictions: bool
    label_is_named: bool  # as opposed to guessed
    box: list[int]
    box_form: str
    box_like: list[str]  # the titles of columns that may or may not be a box


def find_layout(sheet: Sheet, path_column: str | Sequence[str] | None, label_column: str | None) -> Layout:
    header = [plain_name(title) for title in sheet.header]
    if path_column:
        titles = [path_column] if isinstance(path_column, str) else path_column
        path, folder = [_asked_for(sheet, header, title) for title in titles], None
    else:
        path, folder = [_path_column(sheet, header)], _first_of(sheet, header, names.FOLDER_COLUMNS)
    box_names = next((box for box in names.BOX_COLUMNS if set(box) <= set(header)), None)
    box = [_asked_for(sheet, header, name) for name in box_names or ()]
    box_like = () if box else next((box for box in names.UNCLEAR_BOX_COLUMNS if set(box) <= set(header)), ())
    label = _asked_for(sheet, header, label_column) if label_column else _first_of(sheet, header, names.LABEL_COLUMNS)
    problem, label_is_named = sheet.label_problem, label is not None
    if label is None:
        free = [position for position, name in enumerate(header) if position not in (*path, folder, *box)]
        label = _only_plain_label(header, [position for position in free if header[position] not in box_like])
    if label is None:
        problem = f"{sheet.name} has no column `label`. {_columns_found(sheet)} Name the labels' with --label-column."
    else:
        _check_single_lines(sheet, label)
    holds_predictions = header[:3] == ["path", "label", "confidence"]
    holds_predictions |= bool({"runnerupconfidence", "nearestlabel"} & set(header))
    return Layout(
        path,
        folder,
        label,
        [position for position, name in enumerate(header) if name and position not in (*path, label, *box)],
        problem,
        holds_predictions and header[label or 0] == "label",
        label_is_named or (label is not None and header[label] in ("tag", "tags")),
        box,
        names.BOX_COLUMNS[box_names] if box_names else "",
        [sheet.header[header.index(name)] for name in box_like],
    )


def _path_column(sheet: Sheet, header: list[str]) -> int:
    """By its name, else as the only column of images, else as a column of ids."""
    if (named := _first_of(sheet, header, names.PATH_COLUMNS)) is not None:
        return named
    sample = [cells for _, cells in sheet.rows[:_SAMPLE_ROWS]]
    with_images = {position for cells in sample for position, cell in enumerate(cells) if _is_image(cell)}
    if len(with_images) == 1 and max(with_images) < len(header):
        return with_images.pop()
    if not with_images and (ids := _first_of(sheet, header, names.ID_COLUMNS)) is not None:
        return ids
    raise LibfsError(
        f"it is unclear which column of {sheet.name} names the images. {_columns_found(sheet)} "
        "Name it with --path-column."
    )


def _is_image(cell: object) -> bool:
    in_memory = isinstance(cell, bytes | Region) or hasattr(cell, "size")
    return in_memory or names.names_image(cell)


def _only_plain_label(header: list[str], free: list[int]) -> int | None:
    likely = [position for position in free if header[position] in names.LIKELY_LABEL_COLUMNS]
    unlikely = ("", *names.OTHER_COLUMNS, *names.ID_COLUMNS, *names.PATH_COLUMNS)
    candidates = likely or [position for position in free if header[position] not in unlikely]
    return candidates[0] if len(candidates) == 1 else None


def _check_single_lines(sheet: Sheet, label: int) -> None:
    for line, cells in sheet.rows:
        if label < len(cells) and isinstance(cells[label], str) and "\n" in cells[label]:
            raise LibfsError(f"{sheet.name}, line {line}: a label runs over several lines. Look for an unclosed quote.")


def _first_of(sheet: Sheet, header: list[str], preferred: Sequence[str]) -> int | None:
    name = next((name for name in preferred if name in header), None)
    if name is None:
        return None
    if header.count(name) > 1:
        raise LibfsError(f"{sheet.name} has {header.count(name)} columns named '{name}'. Keep one of them.")
    return header.index(name)


def _asked_for(sheet: Sheet, header: list[str], title: str) -> int:
    if sheet.header.count(title) == 1:
        return sheet.header.index(title)
    if (position := _first_of(sheet, header, [plain_name(title)])) is None:
        raise LibfsError(f"{sheet.name} has no column '{title}'. {_columns_found(sheet)}")
    return position


def _columns_found(sheet: Sheet) -> str:
    return f"Its columns are: {', '.join(filter(None, sheet.header))}."
