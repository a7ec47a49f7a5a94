"""The one table that every kind of input becomes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Literal, Self

import numpy as np

from libfs._support.spreadsheets import plain_name
from libfs.cache.feature_file import FeatureFile
from libfs.data.images import ImageInput, name_of
from libfs.data.tally import Tally, warn
from libfs.errors import LibfsError, UnreadableImageError
from libfs.extractors.parts import Box, Part

NO_LABEL = ""
# The column of each row's tags, where a source has them apart from its labels. No file's column has a space.
KNOWN_TAGS = "known tags"
USE_TAGS = "If an image can have several tags, use --multi-label (multi_label=True)."
# The values that become black and white, for each kind of deep image: "integer" and "float".
PixelRanges = Mapping[str, tuple[float, float]]

_SPLIT_FOLDERS = {"train", "training", "val", "valid", "validation", "test", "testing"}
# What the labelling page notes of an image that a person has looked at and given no class.
_ANSWERS_WITHOUT_LABEL = ("none", "skip")
_OPTIONAL_COLUMNS = ("groups", "boxes", "views")


@dataclass(frozen=True, eq=False)
class Source:
    """One thing that a user handed over.

    A reader cannot know whether its labels or images will be needed. So it notes in `label_problem` and
    `image_problem` why they cannot be used, and whoever needs them raises that.
    """

    name: str
    kind: Literal["folder", "partly labelled folder", "label file", "feature file", "data set", "list"]
    stored: FeatureFile | None = None
    holds_predictions: bool = False
    to_be_filled: bool = False  # its label column is still empty
    label_problem: str = ""
    image_problem: str = ""
    left_out: Counter[str] = field(default_factory=Counter)
    skipped: list[tuple[str, str]] = field(default_factory=list)  # the place and the reason of each useless box
    row_word: str = "line"  # what a label file's `lines` count
    tag_columns: tuple[Any, ...] | None = None  # set if its rows' tags are in the column `KNOWN_TAGS`
    unused_columns: tuple[str, ...] = ()  # those beside the `tag_columns`
    tags: tuple[Any, ...] | None = None  # set once its labels are read as tags: those that have a column


@dataclass(frozen=True, eq=False, repr=False)
class ImageTable:
    """Images with their labels, a row each. Every function that takes images takes one of these too.

    Attributes
    ----------
    images : list
        Paths, or images in memory.
    labels : list
        Each image's label, or "" where it has none.
    columns : dict of str to list
        The other columns of a label file or DataFrame. `column` looks one up.
    boxes : list or None
        Each row's ``(xmin, ymin, xmax, ymax)``, or None for a whole image. It is None itself if no row has a box.

    Examples
    --------
    >>> table = libfs.read_source("labelled/")
    >>> len(table), table.images[0], table.labels[0]
    (12, 'labelled/blue/0.png', 'blue')
    """

    sources: tuple[Source, ...]
    origins: np.ndarray  # each row's position in `sources`
    lines: np.ndarray  # each row's line in its label file, or its number in any other source
    images: list[ImageInput]
    labels: list[Any]
    columns: dict[str, list[Any]] = field(default_factory=dict)
    groups: list[Any] | None = None  # rows of one group stay on one side of every split
    boxes: list[Box | None] | None = None
    views: list[str] | None = None  # the name of the extra view that each row stands for
    ranges: PixelRanges = field(default_factory=dict)
    tally: Tally | None = None

    @classmethod
    def of(
        cls,
        source: Source,
        images: Sequence[ImageInput],
        labels: Sequence[Any],
        lines: Sequence[int] | None = None,
        **more: Any,
    ) -> Self:
        """The table of a single source."""
        numbers = np.arange(len(images)) if lines is None else np.asarray(lines, int)
        return cls((source,), np.zeros(len(images), int), numbers, list(images), list(labels), **more)

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        classes = set(self.labels) - {NO_LABEL}
        return f"<ImageTable of {self.name}: {len(self):,} images, {len(classes):,} classes>"

    @property
    def name(self) -> str:
        return ", ".join(dict.fromkeys(source.name for source in self.sources))

    @property
    def feature_files(self) -> list[FeatureFile]:
        return [source.stored for source in self.sources if source.stored]

    def column(self, name: str) -> list[Any] | None:
        """The column of that name, whatever its case, spaces and punctuation, or None."""
        return self.columns.get(plain_name(name))

    def cells(self, name: str) -> list[Any]:
        """As `column`, but one that is missing gives "" for each row."""
        return self.column(name) or [""] * len(self)

    def path_of(self, position: int) -> str:
        """The path of the image in that row, or a name for it if it is no file."""
        return name_of(self.images[position], position)

    def box_of(self, position: int) -> Box | None:
        return self.boxes[position] if self.boxes else None

    def part_of(self, position: int) -> Part:
        return Part(self.box_of(position), self.views[position] if self.views else "")

    def box_columns(self, position: int) -> dict[str, int | None]:
        """The row's box for a record: nothing if the table has no boxes, and else four cells, which may be None."""
        if not self.boxes:
            return {}
        box = self.boxes[position]
        return box._asdict() if box else dict.fromkeys(Box._fields)

    def name_of(self, position: int) -> str:
        """The row's path, with its box if it has one."""
        box = self.box_of(position)
        return f"{self.path_of(position)}, {box}" if box and any(box) else self.path_of(position)

    def place_of(self, position: int) -> str:
        """The row's name for a message, with where it is listed."""
        source = self.sources[self.origins[position]]
        if source.kind == "label file":
            return f"{self.name_of(position)} ({source.name}, {source.row_word} {self.lines[position]})"
        return self.name_of(position)

    def skip(self, position: int, reason: str) -> None:
        """The one way in which a bad image is dealt with: it is counted if there is a tally, and raised if not."""
        if self.tally is None:
            raise UnreadableImageError(f"cannot read {self.place_of(position)}: {reason}.")
        self.tally.skip(self.place_of(position), reason)

    def take(self, positions: Any) -> Self:
        """The table of the rows at `positions`, in that order."""
        rows = np.fromiter(positions, int).tolist()

        def pick(values: list[Any]) -> list[Any]:
            return [values[row] for row in rows]

        filled = [name for name in _OPTIONAL_COLUMNS if getattr(self, name) is not None]
        picked: dict[str, Any] = {name: pick(getattr(self, name)) for name in ("images", "labels", *filled)}
        columns = {name: pick(values) for name, values in self.columns.items()}
        return replace(self, origins=self.origins[rows], lines=self.lines[rows], columns=columns, **picked)

    def trusted(self) -> Self:
        """The table with the guesses of any predictions file taken as labels."""
        if not any(source.holds_predictions for source in self.sources):
            return self
        rows = zip(self.origins, self.labels, self.columns["label"])
        labels = [guess if self.sources[origin].holds_predictions else label for origin, label, guess in rows]
        sources = tuple(replace(source, holds_predictions=False) for source in self.sources)
        return replace(self, sources=sources, labels=labels)

    def labelled(self) -> Self:
        """The table of the images that have a label, once it is clear that the labels are meant as classes."""
        has_label = np.array([label != NO_LABEL for label in self.labels], bool)
        statuses = self.cells("status")
        for number, source in enumerate(self.sources):
            rows = np.flatnonzero(self.origins == number)
            unlabelled = rows[~has_label[rows]]
            # A list of suggestions that nobody has filled in is no reason to stop, if other sources have labels.
            if len(rows) and not (source.to_be_filled and has_label.any()):
                self._check_labels(source, rows, unlabelled)
            if waiting := sum(statuses[row] not in _ANSWERS_WITHOUT_LABEL for row in unlabelled):
                warn(f"{source.name}: left out {waiting:,} images that have no label yet.")
        return self if has_label.all() else self.take(np.flatnonzero(has_label))

    def _check_labels(self, source: Source, rows: np.ndarray, unlabelled: np.ndarray) -> None:
        if source.holds_predictions:
            raise LibfsError(
                f"{source.name} holds a model's predictions, not checked labels. Save corrections from "
                "`libfs review`, or, if you have checked every row, add --trust-predictions."
            )
        if source.label_problem:
            raise LibfsError(source.label_problem)
        several = next((row for row in rows if isinstance(self.labels[row], tuple)), None)
        if several is not None and source.tags is None:
            raise LibfsError(f"{self.place_of(several)} has the labels {list(self.labels[several])}. {USE_TAGS}")
        if len(unlabelled) == len(rows):
            advice = {"label file": "Fill in a `label` column", "list": "Give their labels too"}
            raise LibfsError(
                f"the {source.kind} {source.name} has {len(rows):,} images but no labels. "
                f"{advice.get(source.kind, 'Put each class in its own subfolder')}."
            )
        if len(unlabelled) and source.kind == "folder":
            raise LibfsError(
                f"{source.name} has {len(unlabelled):,} images beside its class folders, such as "
                f"{self.path_of(unlabelled[0])}. Move them into a class folder or out of the way."
            )
        if source.kind in ("folder", "feature file") and (splits := _split_folders({self.labels[row] for row in rows})):
            raise LibfsError(
                f"{source.name} holds {' and '.join(f'{split}/' for split in splits)}, which look like splits and "
                "not classes. Give one of them as the source, or list the labels in a CSV file."
            )


def as_tuple(label: Any) -> tuple[Any, ...]:
    """A row's several labels, or its only one."""
    return label if isinstance(label, tuple) else (label,)


def join_tables(tables: Sequence[ImageTable]) -> ImageTable:
    """The rows of all tables, one after the other."""
    if len(tables) == 1:
        return tables[0]

    def join(parts: Sequence[list[Any] | None], blank: Any) -> list[Any]:
        return [value for table, part in zip(tables, parts) for value in part or [blank] * len(table)]

    first_origins = np.cumsum([0, *(len(table.sources) for table in tables)])
    column_names = dict.fromkeys(name for table in tables for name in table.columns)
    optional: dict[str, Any] = {}
    for name in _OPTIONAL_COLUMNS:
        if any(parts := [getattr(table, name) for table in tables]):
            optional[name] = join(parts, None)
    return ImageTable(
        sources=tuple(source for table in tables for source in table.sources),
        origins=np.concatenate([table.origins + first for table, first in zip(tables, first_origins)]),
        lines=np.concatenate([table.lines for table in tables]),
        images=[image for table in tables for image in table.images],
        labels=[label for table in tables for label in table.labels],
        columns={name: join([table.columns.get(name) for table in tables], "") for name in column_names},
        tally=next((table.tally for table in tables if table.tally), None),
        **optional,
    )


def _split_folders(labels: set[Any]) -> list[str]:
    """Sibling folders, at any depth, of which two or more have the names of splits."""
    siblings: dict[str, set[str]] = {}
    for label in set(chain.from_iterable(map(as_tuple, labels))):
        parts = str(label).split("/")
        for depth, name in enumerate(parts):
            if name.lower() in _SPLIT_FOLDERS:
                parent = "/".join(parts[:depth])
                siblings.setdefault(parent, set()).add("/".join(parts[: depth + 1]))
    return min((sorted(folders) for folders in siblings.values() if len(folders) > 1), default=[])
