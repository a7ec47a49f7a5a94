"""The quick model behind the page's guesses, and the final one. No other part of `live` knows how libfs learns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from libfs.data.table import NO_LABEL, ImageTable, Source
from libfs.features.names import Descriptions, name_embeddings, text_backbone
from libfs.features.settings import SETTING_NAMES
from libfs.heads import Auto
from libfs.heads.auto.kernel import Tuning
from libfs.heads.auto.tags import TAG_THRESHOLD, AutoTags
from libfs.labelling.answers import Answer, Entry
from libfs.labelling.choosing import doubt_of
from libfs.labelling.live.pool import Pool
from libfs.model.classifier import FewShotClassifier
from libfs.model.estimation import AccuracyEstimate, estimate_from
from libfs.model.predictions import tags_of

# The quick model learns "none of these" like a class, so that it can guess it too. The final model does not.
_NONE_OF_THESE = ""
_ROWS_AT_ONCE = 128
# Tuning is most of a large fit, and one more label hardly moves it. So from this many labels on, it is repeated only
# when their number has changed by this share.
_ALWAYS_TUNED, _RETUNING_SHARE = 100, 0.2


class Guess(NamedTuple):
    """No labels means "none of these"."""

    labels: tuple[str, ...]
    confidence: float
    runner_up: tuple[str, ...] | None


class _QuickAuto(Auto):
    """Can take over the tuning of an earlier fit."""

    tuning: tuple[Tuning, Tensor] | None = None

    def _tuned(self, *evidence: Any) -> tuple[Tuning, Tensor]:
        self.tuning = self.tuning or super()._tuned(*evidence)
        return self.tuning


class _QuickTags(_QuickAuto, AutoTags):
    pass


@dataclass(eq=False)
class Guesser:
    """One fit, on this many `labels`. It remembers its answers, and never changes them."""

    head: _QuickAuto
    pool: Pool
    counts: dict[str, int]  # of each class's labels, in the order of the head's columns
    labels: int
    tuned_at: int
    _known: dict[int, np.ndarray] = field(default_factory=dict)

    @property
    def classes(self) -> list[str]:
        return list(self.counts)

    def guesses(self, images: Sequence[int]) -> dict[int, Guess]:
        """Those images are left out whose file has gone."""
        return {image: self._guess(row) for image, row in self._probabilities(images).items()}

    def doubts(self, images: Sequence[int]) -> dict[int, float]:
        if not (rows := self._probabilities(images)):
            return {}
        doubts = doubt_of(np.stack(list(rows.values())), multi_label=isinstance(self.head, AutoTags))
        return dict(zip(rows, doubts.tolist()))

    def estimate(self, images: Sequence[int]) -> AccuracyEstimate | None:
        """Tags have no such estimate."""
        if isinstance(self.head, AutoTags) or not (rows := self._probabilities(images)):
            return None
        return estimate_from(np.stack(list(rows.values())), self.classes, list(self.counts.values()))

    def _probabilities(self, images: Sequence[int]) -> dict[int, np.ndarray]:
        new = [image for image in images if image not in self._known]
        for start in range(0, len(new), _ROWS_AT_ONCE):
            if rows := self.pool.features(new[start : start + _ROWS_AT_ONCE]):
                self._known.update(zip(rows, self.head.predict_proba(np.stack(list(rows.values())))))
        return {image: self._known[image] for image in images if image in self._known}

    def _guess(self, probabilities: np.ndarray) -> Guess:
        classes = self.classes
        if isinstance(self.head, AutoTags):
            least_sure = float(np.maximum(probabilities, 1 - probabilities).min())
            return Guess(tuple(tags_of(classes, probabilities >= TAG_THRESHOLD)), least_sure, None)
        best, second = (classes[position] for position in np.argsort(-probabilities)[:2])
        return Guess(_labels_for(best), float(probabilities.max()), _labels_for(second))


class Learner:
    def __init__(self, pool: Pool, *, multi_label: bool, use_names: bool) -> None:
        self.pool, self.multi_label = pool, multi_label
        self.use_names = use_names and text_backbone(pool.backbones) is not None

    def quick(self, answers: Mapping[int, Answer], classes: Descriptions, last: Guesser | None) -> Guesser | None:
        """A fit without views on the answers of extracted images, or None while there is too little to guess from."""
        rows = self.pool.features(image for image, answer in answers.items() if answer.status != "skip")
        labels = [answers[image].labels or (() if self.multi_label else (_NONE_OF_THESE,)) for image in rows]
        found = Counter(chain.from_iterable(labels))
        counts = {name: found[name] for name in sorted({*found, *(classes if self.use_names else ())})}
        if len(counts) < (1 if self.multi_label else 2):
            return None

        head = (_QuickTags if self.multi_label else _QuickAuto)(blocks=self.pool.blocks)
        guesser = Guesser(head, self.pool, counts, len(rows), tuned_at=len(rows))
        if last and _may_share_tuning(last, guesser):
            head.tuning, guesser.tuned_at = last.head.tuning, last.tuned_at
        features = np.stack(list(rows.values())) if rows else np.empty((0, self.pool.width), np.float32)
        names = self._names(classes, list(counts))
        if self.multi_label:
            matrix = np.array([[tag in tags for tag in counts] for tags in labels], bool).reshape(-1, len(counts))
            head.fit(features, matrix, names=dict(enumerate(names.values())) if names else None)
        else:
            head.fit(features, np.array([name for (name,) in labels], str), names=names)
        return guesser

    def final(self, entries: Mapping[int, Entry], classes: Descriptions) -> FewShotClassifier:
        """The model that `libfs fit` makes of these answers. Without names, a class needs a label to be in it."""
        used = {name for entry in entries.values() if entry.answer for name in entry.answer.labels}
        model = FewShotClassifier(
            self.pool.backbones,
            class_names={name: text for name, text in classes.items() if self.use_names or name in used},
            use_names=self.use_names,
            multi_label=self.multi_label,
            **{name: getattr(self.pool.settings, name) for name in SETTING_NAMES},
        )
        return model.fit(self._table_of(entries) if used else None)

    def _names(self, classes: Descriptions, wanted: list[str]) -> dict[str, np.ndarray] | None:
        """The class for "none of these" has no name to go by, so it gets the mean of the others."""
        embeddings = name_embeddings(self.pool.backbones, classes, self.pool.settings) if self.use_names else None
        if not embeddings:
            return None
        neutral: np.ndarray = np.mean(list(embeddings.values()), axis=0)
        return {name: embeddings.get(name, neutral) for name in wanted}

    def _table_of(self, entries: Mapping[int, Entry]) -> ImageTable:
        answers = {image: entry.answer for image, entry in sorted(entries.items()) if entry.answer}
        answers = {image: answer for image, answer in answers.items() if answer.status != "skip"}
        table = self.pool.table.take(answers)
        columns: dict[str, list[Any]] = {
            "status": [answer.status for answer in answers.values()],
            "chosen": [entries[image].chosen for image in answers],
            "content": [entries[image].content for image in answers],
        }
        labels: list[Any] = [answer.labels for answer in answers.values()]
        if not self.multi_label:
            labels = [names[0] if names else NO_LABEL for names in labels]
        sources = tuple(Source(source.name, "list", source.stored) for source in table.sources)
        return replace(table, sources=sources, labels=labels, columns=columns)


def _may_share_tuning(last: Guesser, new: Guesser) -> bool:
    is_about_as_large = abs(new.labels - last.tuned_at) < _RETUNING_SHARE * last.tuned_at
    return new.labels >= _ALWAYS_TUNED and is_about_as_large and new.classes == last.classes


def _labels_for(name: str) -> tuple[str, ...]:
    return () if name == _NONE_OF_THESE else (name,)
