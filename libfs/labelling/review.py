"""`libfs.review`: one offline page on which to confirm and correct predictions."""

import base64
import hashlib
import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from libfs._support.outputs import OutputKind, check_output, first_bytes, write_bytes
from libfs._support.progress import Progress
from libfs.data import images
from libfs.data.boxes import row_image
from libfs.data.label_files import LabelFileOptions, read_label_file
from libfs.data.table import ImageTable
from libfs.errors import LibfsError, UnreadableImageError
from libfs.labelling.answers import Entry, Place, as_text, entries_of, table_of
from libfs.labelling.page import as_jpeg, render_page
from libfs.labelling.predicted import Predicted, read_predictions

# The images share this many pixels, within these bounds for each one's longer side.
_PIXELS_IN_ALL, _LEAST_SIDE, _LARGEST_SIDE = 200e6, 320, 1000
_EXAMPLE_SIDE = 240
# Files that every browser shows as libfs sees them.
_SHOWN_BY_BROWSERS = (".jpg", ".jpeg", ".webp")


class Page(NamedTuple):
    """How many predictions the page shows, how many there are, and the images that cannot be read."""

    shown: int
    total: int
    missing: list[str]


class _Picture(NamedTuple):
    number: int
    jpeg: str | None  # in base64
    content: str


def _is_review_page(path: Path) -> bool:
    opening = first_bytes(path, 1024)
    return opening.startswith(b"<!doctype html>") and b"<title>libfs review</title>" in opening


REVIEW_PAGE = OutputKind("a review page", _is_review_page)


def review(
    predictions: str | os.PathLike[str] | Iterable[dict[str, Any]],
    output: str | os.PathLike[str],
    *,
    limit: int = 1500,
    labels: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Page:
    """Write one HTML file on which to confirm and correct predictions. It needs no server and no network.

    The browser keeps the answers, also when the page is written again, and downloads them as ``corrections.csv``,
    which `FewShotClassifier.fit` reads.

    Parameters
    ----------
    predictions : path or iterable of dict
        A file from `libfs predict`, or the records of `FewShotClassifier.classify`.
    output : path
        The page to write. It may replace an earlier page, and nothing else.
    limit : int, default 1500
        Past about this many images, the page shows the least confident and a sample of each class.
    labels : path, optional
        An earlier ``corrections.csv``, whose answers the page starts with and saves again. This brings them to
        another browser or machine, and in Firefox to a page of another name.
    progress : bool, optional
        Whether to show progress on standard error. By default it is shown in a terminal.

    Returns
    -------
    Page
        How many predictions are `shown`, their `total`, and the paths that are `missing` a picture.

    Examples
    --------
    >>> model = libfs.FewShotClassifier().fit("labelled/")
    >>> libfs.review(model.classify("unsorted/"), "review.html")
    Page(shown=3, total=3, missing=[])
    """
    check_output(output, REVIEW_PAGE)
    if limit < 1:
        raise LibfsError(f"the limit must be 1 or more, not {limit}.")
    rows, classes, multi_label = read_predictions(predictions)
    if not rows:
        raise LibfsError("there are no predictions to review. An iterator can be used only once.")
    earlier = [] if labels is None else _earlier_answers(Path(labels), multi_label)
    by_class: dict[tuple[str, ...], list[Predicted]] = {}
    for row in sorted(rows, key=_least_confident_first):
        by_class.setdefault(row.guess, []).append(row)
    chosen = _choose(by_class, limit)
    pictures = _pictures(sorted(chosen, key=_least_confident_first), progress)
    if not any(pictures[row.place].jpeg for row in chosen):
        raise LibfsError(
            f"none of the predicted images can be read, such as {rows[0].place.path}. "
            "Paths start from the folder of the predictions file."
        )
    sections = []
    for guess, members in by_class.items():
        items = [_item(row, pictures) for row in members if row in chosen]
        sections.append({"labels": guess, "total": len(members), "items": items})
    data = {
        "multiLabel": multi_label,
        "total": len(rows),
        "project": _project(rows, classes, output),
        "earlier": [_stored_row(entry, pictures) for entry in earlier],
        "sections": sections,
        "pictures": [picture.jpeg for picture in pictures.values()],
    }
    write_bytes(output, REVIEW_PAGE, render_page("review", data).encode())
    return Page(len(chosen), len(rows), [place.path for place, picture in pictures.items() if not picture.jpeg])


def _least_confident_first(row: Predicted) -> tuple[Any, ...]:
    return row.confidence, row.place.path, row.place.box or ()


def _choose(by_class: Mapping[tuple[str, ...], list[Predicted]], limit: int) -> set[Predicted]:
    """A third of the room goes to even samples across each class's confidence, and the rest to the least confident."""
    each = max(1, limit // (3 * len(by_class)))
    chosen = {row for members in by_class.values() for row in _spaced(members, each)}
    rest = [row for members in by_class.values() for row in members if row not in chosen]
    rest.sort(key=_least_confident_first)
    return chosen | set(rest[: max(0, limit - len(chosen))])


def _spaced(rows: Sequence[Predicted], count: int) -> list[Predicted]:
    return [rows[place * (len(rows) - 1) // max(1, count - 1)] for place in range(count)]


def _pictures(rows: Sequence[Predicted], progress: bool | None) -> dict[Place, _Picture]:
    side = min(_LARGEST_SIDE, max(_LEAST_SIDE, round(math.sqrt(_PIXELS_IN_ALL / len(rows)))))
    sides = {row.place: side for row in rows}
    for row in rows:
        if row.nearest:
            sides.setdefault(row.nearest, _EXAMPLE_SIDE)
    table = table_of(list(sides), "the predictions")
    pictures = {}
    with (
        ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool,
        Progress("Pictures", len(sides), "images", progress) as bar,
    ):
        made = pool.map(_picture, [table] * len(sides), range(len(sides)), sides.values())
        for place, picture in zip(sides, made):
            pictures[place] = picture
            bar.advance(1)
    return pictures


def _picture(table: ImageTable, row: int, side: int) -> _Picture:
    try:
        key, _ = images.read(table.images[row])
        jpeg = as_jpeg(row_image(table, row, side), quality=70)
    except UnreadableImageError:
        return _Picture(row, None, "")
    return _Picture(row, base64.b64encode(jpeg).decode(), images.content_mark(key))


def _identity(place: Place, content: str) -> dict[str, Any]:
    """What names an image in the browser's storage and in the saved file.

    Paths are whole, because the browser saves that file in a folder of its own choosing.
    """
    return {"id": _digest([place, content]), "path": as_text(place.path), "box": place.box, "content": content}


def _item(row: Predicted, pictures: Mapping[Place, _Picture]) -> dict[str, Any]:
    """As `page.js` describes it."""
    picture = pictures[row.place]
    has_original = row.place.box is None and row.place.path.lower().endswith(_SHOWN_BY_BROWSERS)
    return _identity(row.place, picture.content) | {
        "guess": row.guess,
        "confidence": row.confidence if row.guess else None,
        "runnerUp": row.runner_up or None,
        "example": row.nearest and {"picture": pictures[row.nearest].number, "label": row.nearest_label},
        "picture": picture.number,
        "original": Path(row.place.path).as_uri() if has_original else None,
    }


def _earlier_answers(path: Path, multi_label: bool) -> list[Entry]:
    if not path.is_file():
        raise LibfsError(f"there is no labels file at {path}. Give one that an earlier page saved.")
    table = read_label_file(path, LabelFileOptions())
    if table.sources[0].holds_predictions:
        raise LibfsError(f"{path} holds a model's predictions, not labels. Give a file that an earlier page saved.")
    return [entry for entry in entries_of(table, multi_label) if entry.answer]


def _stored_row(entry: Entry, pictures: Mapping[Place, _Picture]) -> dict[str, Any]:
    """Its time is 0, so that whatever the browser has kept counts as newer."""
    assert entry.answer
    content = entry.content or (pictures[entry.place].content if entry.place in pictures else "")
    answer = {"answer": entry.answer._asdict(), "chosen": entry.chosen or "user", "time": 0}
    return _identity(entry.place, content) | answer


def _project(rows: Sequence[Predicted], classes: list[str], output: str | os.PathLike[str]) -> dict[str, Any]:
    """By what the browser tells the earlier pages of this work from those of another."""
    paths = {place.path for row in rows for place in (row.place, row.nearest) if place}
    folders = sorted({os.path.dirname(path) for path in paths})
    folders = [os.path.dirname(os.path.realpath(output)), *folders[:: len(folders) // 200 + 1]]
    project = {"classes": classes, "folders": list(map(_digest, folders))}
    return project | {"id": _digest(project)}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
