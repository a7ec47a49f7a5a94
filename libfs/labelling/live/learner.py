"""The quick model behind the page's guesses, and the final one. No other part of `live` knows how libfs learns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from libfs import heads
from libfs.data.table import NO_LABEL, ImageTable, Source
from libfs.features.settings import SETTING_NAMES
from libfs.labelling.answers import Answer, Entry
from libfs.labelling.live.pool import Pool
from libfs.model.classifier import FewShotClassifier

# The quick model learns "none of these" like a class, so that it can guess it too. The final model does not.
NONE_OF_THESE = ""
_ROWS_AT_ONCE = 128

Classes = Mapping[str, str | None]  # each name with its description


class Guess(NamedTuple):
    """No labels means "none of these"."""

    labels: tuple[str, ...]
    confidence: float
    runner_up: tuple[str, ...] | None


@dataclass(eq=False)
class Guesser:
    """One fit. It remembers its answers, and never changes them."""

    head: heads.Head
    pool: Pool
    labelled: list[int]  # how many images of each class it learned from
    _known: dict[int, np.ndarray] = field(default_factory=dict)

    @property
    def classes(self) -> list[str]:
        return self.head.classes_.tolist()

    def probabilities(self, images: Sequence[int]) -> dict[int, np.ndarray]:
        new = [image for image in images if image not in self._known]
        for start in range(0, len(new), _ROWS_AT_ONCE):
            if rows := self.pool.features(new[start : start + _ROWS_AT_ONCE]):
                self._known.update(zip(rows, self.head.predict_proba(np.stack(list(rows.values())))))
        return {image: self._known[image] for image in images if image in self._known}

    def guesses(self, images: Sequence[int]) -> dict[int, Guess]:
        return {image: self._guess(row) for image, row in self.probabilities(images).items()}

    def _guess(self, probabilities: np.ndarray) -> Guess:
        best, second = (self.classes[position] for position in np.argsort(-probabilities)[:2])
        return Guess(_labels_for(best), float(probabilities.max()), _labels_for(second))


class Learner:
    def __init__(self, pool: Pool) -> None:
        self.pool = pool

    def quick(self, answers: Mapping[int, Answer], classes: Classes) -> Guesser | None:
        """A fit on the answers of extracted images, or None while there is too little to guess from."""
        rows = self.pool.features(image for image, answer in answers.items() if answer.status != "skip")
        labels = [next(iter(answers[image].labels), NONE_OF_THESE) for image in rows]
        if len(set(labels)) < 2:
            return None
        head = heads.Auto(blocks=self.pool.blocks).fit(np.stack(list(rows.values())), labels)
        return Guesser(head, self.pool, [labels.count(name) for name in head.classes_])

    def final(self, entries: Mapping[int, Entry], classes: Classes) -> FewShotClassifier:
        """The model that `libfs fit` makes of these answers."""
        settings = {name: getattr(self.pool.settings, name) for name in SETTING_NAMES}
        return FewShotClassifier(self.pool.backbones, **settings).fit(self._table_of(entries))

    def _table_of(self, entries: Mapping[int, Entry]) -> ImageTable:
        answers = {image: own.answer for image, own in sorted(entries.items()) if own.answer and own.answer.labels}
        table = self.pool.table.take(answers)
        columns: dict[str, list[Any]] = {
            "status": [answer.status for answer in answers.values()],
            "chosen": [entries[image].chosen for image in answers],
            "content": [entries[image].content for image in answers],
        }
        labels = [next(iter(answer.labels), NO_LABEL) for answer in answers.values()]
        sources = tuple(Source(source.name, "list", source.stored) for source in table.sources)
        return replace(table, sources=sources, labels=labels, columns=columns)


def _labels_for(name: str) -> tuple[str, ...]:
    return () if name == NONE_OF_THESE else (name,)
