"""`libfs.review`: one offline page on which to confirm and correct predictions."""

import base64
import hashlib
import io
import json
import math
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2

from libfs._support.outputs import OutputKind, check_output, first_bytes, write_bytes
from libfs._support.progress import Progress
from libfs.data import images
from libfs.data.label_files import LabelFileOptions, read_label_file
from libfs.data.label_files.locating import Finder
from libfs.errors import LibfsError, UnreadableImageError
from libfs.extractors.decoding import decode

_THUMBNAIL_SIDE = 224


class _Row(NamedTuple):
    """An empty label means unknown."""

    confidence: float
    path: str
    label: str
    guess: str
    runner_up: str
    nearest: str
    nearest_label: str


class Page(NamedTuple):
    shown: int
    total: int
    missing: list[str]


def _is_review_page(path: Path) -> bool:
    opening = first_bytes(path, 1024)
    return opening.startswith(b"<!doctype html>") and b"<title>libfs review</title>" in opening


REVIEW_PAGE = OutputKind("a review page", _is_review_page)


def review(
    predictions: str | os.PathLike[str] | Iterable[dict[str, Any]],
    output: str | os.PathLike[str],
    *,
    limit: int = 1500,
    progress: bool | None = None,
) -> Page:
    """Write the page for a file from `libfs predict`, or for the records of `model.classify`.

    Past `limit` images, it shows the least confident and a sample of each class.
    """
    check_output(output, REVIEW_PAGE)
    if limit < 1:
        raise LibfsError(f"the limit must be 1 or more, not {limit}.")
    rows = [
        _row(record)
        for record in (_read(Path(predictions)) if isinstance(predictions, str | os.PathLike) else predictions)
    ]
    classes: dict[str, list[_Row]] = {}
    for row in sorted(rows):
        classes.setdefault(row.label, []).append(row)
    chosen = _choose(classes, limit)
    paths = list(dict.fromkeys(path for row in sorted(chosen) for path in (row.path, row.nearest) if path))
    thumbnails, marks = {}, {}
    with (
        ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool,
        Progress("Thumbnails", len(paths), "images", progress) as bar,
    ):
        for path, found in zip(paths, pool.map(_thumbnail, paths)):
            thumbnails[path], marks[path] = found
            bar.advance(1)
    if not any(thumbnails[row.path] for row in chosen):
        raise LibfsError(
            f"none of the predicted images can be read{f', such as {rows[0].path}' if rows else ''}. "
            "Paths start from the folder of the predictions file."
        )
    numbers = {path: number for number, path in enumerate(paths)}
    sections = [
        {
            "label": label,
            "total": len(own),
            "rows": [
                row._asdict()
                | {
                    "path": _as_text(row.path),
                    "image": numbers[row.path],
                    "example": numbers.get(row.nearest),
                    "content": marks[row.path],
                }
                for row in own
                if row in chosen
            ],
        }
        for label, own in classes.items()
    ]
    names = sorted({name for row in rows for name in (row.label, row.guess, row.runner_up, row.nearest_label) if name})
    identity = hashlib.sha256(json.dumps(sections).encode()).hexdigest()[:16]
    data = {
        "id": identity,
        "total": len(rows),
        "classes": names,
        "sections": sections,
        "thumbnails": list(thumbnails.values()),
    }
    assets = {
        kind: (files(__package__) / "review_page" / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    }
    write_bytes(
        output, REVIEW_PAGE, jinja2.Template(assets["html"], autoescape=True).render(data=data, **assets).encode()
    )
    return Page(len(chosen), len(rows), [path for path, thumbnail in thumbnails.items() if not thumbnail])


def _read(path: Path) -> list[dict[str, Any]]:
    if not path.is_file():
        raise LibfsError(f"there is no predictions file at {path}. Write one with `libfs predict -o`.")
    table = read_label_file(path, LabelFileOptions()).trusted()
    columns = {"path": table.images, "label": table.labels}
    for name in ("confidence", "best_guess", "runner_up", "nearest", "nearest_label"):
        columns[name] = table.column(name) or [""] * len(table)
    finder = Finder()
    examples = {
        name: name and (finder.find(path.parent, name) or str(path.parent / name)) for name in columns["nearest"]
    }
    columns["nearest"] = [examples[name] for name in columns["nearest"]]
    return [dict(zip(columns, values)) for values in zip(*columns.values())]


def _row(record: dict[str, Any]) -> _Row:
    def text(key: str) -> str:
        return "" if record.get(key) is None else str(record[key])

    number = text("confidence").replace(",", ".")  # a spreadsheet may have saved decimal commas, or percentages
    try:
        confidence = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
    except ValueError:
        confidence = math.nan
    if not 0 <= confidence <= 1:
        raise LibfsError(
            f"{text('path')} has the confidence '{text('confidence')}', not 0 to 1. Give a file from `libfs predict`."
        )
    # Whole paths, because the browser saves the corrections in a folder of its own choosing.
    path, nearest = (
        os.path.realpath(os.path.dirname(p)) + os.sep + os.path.basename(p) if p else ""
        for p in (text("path"), text("nearest"))
    )
    return _Row(
        confidence,
        path,
        text("label"),
        text("best_guess") or text("label"),
        text("runner_up"),
        nearest,
        text("nearest_label"),
    )


def _as_text(path: str) -> str:
    """A browser saves only Unicode, so a name that is not UTF-8 is percent-encoded. `locate` undoes that."""
    return quote(os.fsencode(path)) if any("\udc80" <= character <= "\udcff" for character in path) else path


def _choose(classes: dict[str, list[_Row]], limit: int) -> set[_Row]:
    """A third of the room goes to even samples across each class's confidence, and the rest to the least confident."""
    each = max(1, limit // (3 * max(1, len(classes))))
    chosen = {row for own in classes.values() for row in _spaced(own, each)}
    rest = sorted(row for own in classes.values() for row in own if row not in chosen)
    return chosen | set(rest[: max(0, limit - len(chosen))])


def _spaced(rows: Sequence[_Row], count: int) -> list[_Row]:
    return [rows[place * (len(rows) - 1) // max(1, count - 1)] for place in range(count)]


def _thumbnail(path: str) -> tuple[str | None, str]:
    """With the mark of the content that it shows."""
    try:
        key, content = images.read(path)
        image = decode(content, _THUMBNAIL_SIDE)
    except UnreadableImageError:
        return None, ""
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.info.clear()  # a page may be passed on, and a photo's comments should not go with it
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=70)
    return base64.b64encode(buffer.getvalue()).decode(), images.content_mark(key)
