"""A list of images with their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from libfs.cache.feature_file import FeatureFile
from libfs.errors import LibfsError
from libfs.images import ImageInput, name_of

_SPLIT_FOLDERS = {"train", "training", "val", "valid", "validation", "test", "testing"}


@dataclass(frozen=True)
class Source:
    """An image without a label has the label "". `rows` are line numbers in a CSV, or rows of `stored`."""

    name: str
    kind: str
    images: list[ImageInput]
    labels: list[str]
    rows: Sequence[int] | None = None
    stored: FeatureFile | None = None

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
        )

    def labelled(self) -> Self:
        """The images that have a label, once it is clear that the labels are meant as classes."""
        loose = [i for i, label in enumerate(self.labels) if not label]
        if len(loose) == len(self.labels):
            advice = "Fill in a `label` column" if self.kind == "CSV file" else "Put each class in its own subfolder"
            raise LibfsError(f"the {self.kind} {self.name} has {len(loose)} images but no labels. {advice}.")
        if loose and self.kind == "folder":
            raise LibfsError(
                f"{self.name} has {len(loose)} images beside its class folders, such as {self.path_of(loose[0])}. "
                "Move them into a class folder or out of the way."
            )
        splits = sorted({top for label in self.labels if (top := label.partition("/")[0]).lower() in _SPLIT_FOLDERS})
        if len(splits) > 1 and self.kind != "CSV file":
            raise LibfsError(
                f"{self.name} holds {' and '.join(f'{split}/' for split in splits)}, which look like splits and not "
                "classes. Give one of them as the source, or list the labels in a CSV file."
            )
        return self.take([i for i, label in enumerate(self.labels) if label]) if loose else self
