"""Which image has which answer, and which classes there are."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from libfs.data.labels import clean_label
from libfs.data.tags import NO_TAG
from libfs.errors import LibfsError
from libfs.labelling.answers import TAG_SEPARATOR, Answer, Entry
from libfs.labelling.live.labels_file import LabelsFile
from libfs.labelling.live.pool import Pool
from libfs.labelling.live.sources import Material
from libfs.model.fitting import MAX_CLASSES

_LONGEST_NAME = 200


class Decision(NamedTuple):
    """No answer clears the image's."""

    answer: Answer | None
    chosen: str


class Ledger:
    """The sources' answers, overridden by those of the labels file. Threads must take turns.

    An answer belongs to an image's content: copies share it, it follows a file that has moved, and it does not pass
    to another photo that has taken over the file's name.
    """

    def __init__(self, material: Material, file: LabelsFile, pool: Pool, classes: Mapping[str, str | None]) -> None:
        self.material, self.file, self.pool = material, file, pool
        self.classes: dict[str, str | None] = {}  # in the order of their keys on the page
        self.entries: dict[int, Entry] = {}
        self.answers: dict[int, Answer] = {}
        self._by_place = {place: image for image, place in enumerate(material.places)}
        for name, description in classes.items():
            self.add_class(name, description)
        self.settle()

    def settle(self) -> None:
        """Match answers with images again, after the file or the pool has changed."""
        entries = {}
        for entry in (*self.material.entries, *self.file.entries):
            if entry.answer and (image := self._image_of(entry)) is not None:
                entries[image] = entry
        self.entries = entries
        self.answers = {image: entry.answer for image, entry in entries.items() if entry.answer}
        for answer in self.answers.values():
            for name in answer.labels:
                self.classes.setdefault(name)

    def counts(self) -> dict[str, int]:
        found = Counter(name for answer in self.answers.values() for name in answer.labels)
        return {name: found[name] for name in self.classes}

    def add_class(self, name: str, description: str | None = None) -> None:
        if len(self.classes) >= MAX_CLASSES:
            raise LibfsError(f"there cannot be more than {MAX_CLASSES:,} classes.")
        self.classes.setdefault(self._checked(name), description)

    def check(self, image: int, answer: Answer | None) -> None:
        if image not in self.pool.marks or image >= self.material.source_count:
            raise LibfsError("that is none of the images that have been read.")
        status, labels = answer or ("skip", ())
        if (status == "label") != bool(labels) or (len(labels) > 1 and not self.file.multi_label):
            raise LibfsError("an answer is one class, none of them, or a skip.")
        if unknown := [name for name in labels if name not in self.classes]:
            raise LibfsError(f"there is no class '{unknown[0]}', or not any more.")

    def record(self, decisions: Mapping[int, Decision]) -> None:
        """The decisions are on disk when this returns."""
        changes = {
            self.pool.original_of(image): Entry(self.material.places[image], answer, self.pool.marks[image], chosen)
            for image, (answer, chosen) in decisions.items()
        }
        self.file.update(changes, self._image_of)
        self.settle()

    def rename(self, name: str, new_name: str | None) -> None:
        """A name that is taken merges the two classes. Without a new name, a class that has no labels is removed."""
        if name not in self.classes:
            raise LibfsError(f"there is no class '{name}', or not any more.")
        if new_name is None:
            if self.counts()[name]:
                raise LibfsError(f"'{name}' has labels. Change those first, or merge it into another class.")
            del self.classes[name]
            return
        new_name = self._checked(new_name)
        # A source's labels are overridden in the labels file, since libfs writes to no source.
        renamed = {
            image: self.entries[image]._replace(answer=answer.renamed({name: new_name}))
            for image, answer in self.answers.items()
            if name in answer.labels
        }
        if renamed:
            self.file.update(renamed, self._image_of, {name: new_name})
        if new_name not in self.classes:
            self.classes = {new_name if old == name else old: text for old, text in self.classes.items()}
        elif new_name != name:
            del self.classes[name]
        self.settle()

    def _image_of(self, entry: Entry) -> int | None:
        if (image := self.pool.originals.get((entry.content, entry.place.box))) is not None:
            return image
        image = self._by_place.get(entry.place)
        if image not in self.pool.marks:
            return image  # until it has been read, its path must do
        return None if entry.content else self.pool.original_of(image)

    def _checked(self, name: str) -> str:
        name = clean_label(name)
        if not 0 < len(name) <= _LONGEST_NAME or any(letter < " " for letter in name):
            raise LibfsError(f"a class needs a name of one line, with 1 to {_LONGEST_NAME} characters.")
        if self.file.multi_label and name == NO_TAG:
            raise LibfsError(f"'{NO_TAG}' stands for no tag, so it cannot be one.")
        if self.file.multi_label and TAG_SEPARATOR in name:
            raise LibfsError(f"'{TAG_SEPARATOR}' separates an image's tags, so '{name}' cannot be one.")
        return name
