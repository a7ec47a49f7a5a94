"""A list of images with their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from libfs._support.spreadsheets import plain_name
from libfs.cache.feature_file import FeatureFile
from libfs.data.images import ImageInput, name_of
from libfs.errors import LibfsError

_SPLIT_FOLDERS = {"train", "training", "val", "valid", "validation", "test", "testing"}


@dataclass(frozen=True)
class Source:
    """An image without a label has the label "". `rows` are line numbers in a CSV, or rows of `stored`.

    `columns` holds a CSV's other columns. A predictions file has `guesses`, and no labels until it is `trusted`.
    """

    name: str
    kind: str
    images: list[ImageInput]
    labels: list[str]
    rows: Sequence[int] | None = None
    stored: FeatureFile | None = None
    columns: dict[str, list[str]] = field(default_factory=dict)
    guesses: list[str] | None = None
    to_be_filled: bool = False  # a CSV whose label column is still empty

    def column(self, name: str) -> list[str] | None:
        return self.columns.get(plain_name(name))

    def trusted(self) -> Self:
        """With a model's guesses taken as labels."""
        return self if self.guesses is None else replace(self, labels=self.guesses, guesses=None)

    def path_of(self, position: int) -> str:
        return name_of(self.images[position], position)

    def place_of(self, position: int) -> str:
        """The image's name for a message."""
        if self.kind == "CSV file" and self.rows:
            return f"{self.path_of(position)} ({self.name}, line {self.rows[position]})"
        return self.path_of(position)

    def take(self, positions: Sequence[int]) -> Self:
        rows = self.rows or range(len(self.images))
        return replace(
            self,
            images=[self.images[i] for i in positions],
            labels=[self.labels[i] for i in positions],
            rows=[rows[i] for i in positions],
            columns={name: [values[i] for i in positions] for name, values in self.columns.items()},
            guesses=self.guesses and [self.guesses[i] for i in positions],
        )

    def labelled(self) -> Self:
        """The images that have a label, once it is clear that the labels are meant as classes."""
        if self.guesses is not None:
            raise LibfsError(
                f"{self.name} holds a model's predictions, not checked labels. Save corrections from `libfs review`, "
                "or, if you have checked every row, add --trust-predictions."
            )
        loose = [i for i, label in enumerate(self.labels) if not label]
        if len(loose) == len(self.labels):
            advice = "Fill in a `label` column" if self.kind == "CSV file" else "Put each class in its own subfolder"
            raise LibfsError(f"the {self.kind} {self.name} has {len(loose)} images but no labels. {advice}.")
        if loose and self.kind == "folder":
            raise LibfsError(
                f"{self.name} has {len(loose)} images beside its class folders, such as {self.path_of(loose[0])}. "
                "Move them into a class folder or out of the way."
            )
        splits = _split_folders(set(self.labels))
        if splits and self.kind != "CSV file":
            raise LibfsError(
                f"{self.name} holds {' and '.join(f'{split}/' for split in splits)}, which look like splits and not "
                "classes. Give one of them as the source, or list the labels in a CSV file."
            )
        return self.take([i for i, label in enumerate(self.labels) if label]) if loose else self


def _split_folders(labels: set[str]) -> list[str]:
    """Sibling folders, at any depth, of which two or more have the names of splits."""
    siblings: dict[str, set[str]] = {}
    for parts in (label.split("/") for label in labels):
        for depth, name in enumerate(parts):
            if name.lower() in _SPLIT_FOLDERS:
                siblings.setdefault("/".join(parts[:depth]), set()).add("/".join(parts[: depth + 1]))
    return min((sorted(own) for own in siblings.values() if len(own) > 1), default=[])
