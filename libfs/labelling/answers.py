"""What a person says of an image, in the terms of the labels file and of the pages."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from libfs.data.images import is_content_mark
from libfs.data.labels import clean_label
from libfs.data.table import NO_LABEL, ImageTable, Source
from libfs.data.tags import NO_TAG
from libfs.extractors.parts import Box

TAG_SEPARATOR = ";"

Status = Literal["label", "none", "skip"]


class Answer(NamedTuple):
    """Only the status "label" has labels, and several only where images may have several tags."""

    status: Status
    labels: tuple[str, ...] = ()

    def renamed(self, renaming: Mapping[str, str]) -> "Answer":
        return Answer(self.status, tuple(sorted({renaming.get(label, label) for label in self.labels})))


class Place(NamedTuple):
    """Where an image is: a whole path, and perhaps a box in that file."""

    path: str
    box: Box | None = None


class Entry(NamedTuple):
    """An answer with its image. `content` marks what the file held, and `chosen` says who picked it; both may be ""."""

    place: Place
    answer: Answer | None
    content: str = ""
    chosen: str = ""


def answer_from(label: Any, status: str, multi_label: bool) -> Answer | None:
    """A label outranks the status, since a person who fills one in may leave the status as it was."""
    if isinstance(label, tuple | list):
        parts = list(label)
    else:
        parts = str(label).split(TAG_SEPARATOR) if multi_label else [label]
    labels = {clean_label(str(part)) for part in parts} - {""}
    if label == () or (multi_label and labels == {NO_TAG}):  # as `with_tags` and as people spell "no tag"
        return Answer("none")
    if labels:
        return Answer("label", tuple(sorted(labels)))
    return {"none": Answer("none"), "skip": Answer("skip")}.get(status.lower())


def entries_of(table: ImageTable, multi_label: bool) -> Iterator[Entry]:
    """One for each row of a table of files."""
    statuses, marks, choosers = map(table.cells, ("status", "content", "chosen"))
    for row in range(len(table)):
        answer = answer_from(table.labels[row], str(statuses[row]), multi_label)
        place = Place(whole_path(table.images[row]), table.box_of(row))
        yield Entry(place, answer, marks[row] if is_content_mark(marks[row]) else "", str(choosers[row]))


def table_of(places: Sequence[Place], name: str) -> ImageTable:
    boxes = [place.box for place in places]
    paths = [place.path for place in places]
    return ImageTable.of(Source(name, "list"), paths, [NO_LABEL] * len(paths), boxes=boxes if any(boxes) else None)


def box_in(record: Mapping[str, Any]) -> Box | None:
    return None if record.get("xmin") in (None, "") else Box(*(int(record[name]) for name in Box._fields))


def whole_path(path: str) -> str:
    """The same for every route to a file's folder. The file itself may stay a link."""
    folder, name = os.path.split(path)
    return os.path.join(_real_folder(os.getcwd(), folder), name)


def as_text(path: str) -> str:
    """Percent-encodes a path that a browser or a CSV reader would change. Reading a label file undoes that."""
    return quote(os.fsencode(path)) if re.search(r"[\x00-\x1f\udc80-\udcff]|\s$", path) else path


@lru_cache(maxsize=4096)
def _real_folder(_working_folder: str, folder: str) -> str:
    return os.path.realpath(folder)
