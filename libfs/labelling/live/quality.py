"""How good the model is, which classes need labels, and whether more labels still help."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from libfs.labelling.answers import Answer
from libfs.labelling.live.learner import Guess, Guesser
from libfs.model.estimation import AccuracyEstimate, exact_interval

# With fewer labels per class, the model's confidence is not calibrated yet.
_ENOUGH_LABELS = 3
# A class is weak if the guesses of it are this much less sure than guesses are on average.
_WEAK_BY = 0.15
_LEAST_IMAGES_TO_JUDGE = 5
# Labels have stopped helping when a run of them, two per class but no fewer than this, changes few guesses.
_LEAST_RUN, _FEW_CHANGES = 24, 0.02
_MOST_NAMED = 4


class _Stage(NamedTuple):
    labels: int
    guesses: dict[int, tuple[str, ...]]


@dataclass
class Quality:
    """What the latest fit shows on a random sample of the images that have no answer."""

    estimate: AccuracyEstimate | None = None
    weak: frozenset[str] = frozenset()
    run: int = 0  # the number of recent labels, and
    changed: float | None = None  # the share of guesses that they changed
    has_settled: bool = False
    _stages: list[_Stage] = field(default_factory=list)

    def after(self, guesser: Guesser | None, sample: Sequence[int], answers: Mapping[int, Answer]) -> "Quality":
        guesses = guesser.guesses(sample) if guesser else {}
        if not guesser or not guesses:
            return Quality()
        now = _Stage(guesser.labels, {image: guess.labels for image, guess in guesses.items()})

        run = max(_LEAST_RUN, 2 * len(guesser.classes))
        earlier = [stage for stage in self._stages if stage.labels < now.labels]
        before_run = [stage for stage in earlier if stage.labels <= now.labels - run][-1:]
        stages = [*before_run, *(stage for stage in earlier if stage.labels > now.labels - run), now]
        quality = Quality(guesser.estimate(sample), _weak_classes(list(guesses.values())), _stages=stages)
        # A correction counts as a change too. In a small folder, that is much of what a label achieves.
        latest = now.guesses | {image: answer.labels for image, answer in answers.items() if answer.status != "skip"}
        if before_run and (common := latest.keys() & stages[0].guesses.keys()):
            quality.run = now.labels - stages[0].labels
            changes = sum(latest[image] != stages[0].guesses[image] for image in common)
            quality.changed = changes / len(common)
            quality.has_settled = changes <= max(1, _FEW_CHANGES * len(common))
        return quality

    def accuracy(self, counts: Mapping[str, int]) -> dict[str, Any] | None:
        if self.estimate is None:
            return None
        is_rough = min(counts.values(), default=0) < _ENOUGH_LABELS
        figures = {name: getattr(self.estimate, name) for name in ("accuracy", "low", "high")}
        return figures | {"isRough": is_rough}

    def needy(self, counts: Mapping[str, int]) -> list[str]:
        """The classes that need labels, those with fewest first."""
        names = [name for name, count in counts.items() if count < _ENOUGH_LABELS or name in self.weak]
        return sorted(names, key=counts.__getitem__)

    def advice(self, counts: Mapping[str, int]) -> str:
        if not counts:
            return "Add your classes, then label an image of each."
        if not self._stages and sum(map(bool, counts.values())) < 2:
            return "Label an image of each class, and the guesses start."
        sentences = []
        needy = self.needy(counts)
        if not any(counts.values()):
            sentences.append("So far the guesses rest on the classes' names alone.")
        elif needy:
            others = f" and {len(needy) - _MOST_NAMED} more" if len(needy) > _MOST_NAMED else ""
            sentences.append(f"More labels needed for {', '.join(needy[:_MOST_NAMED])}{others}.")
        if self.changed is not None:
            verdict = "Labels still help"
            if self.has_settled:
                verdict = "Other labels have stopped helping" if needy else "More labels have stopped helping"
            sentences.append(f"{verdict}: the last {self.run} changed {self.changed:.0%} of the guesses.")
        return " ".join(sentences)


def _weak_classes(guesses: Sequence[Guess]) -> frozenset[str]:
    confidences: dict[str, list[float]] = {}
    for guess in guesses:
        for name in guess.labels:
            confidences.setdefault(name, []).append(guess.confidence)
    floor = np.mean([guess.confidence for guess in guesses]) - _WEAK_BY
    judged = [name for name in confidences if len(confidences[name]) >= _LEAST_IMAGES_TO_JUDGE]
    return frozenset(name for name in judged if np.mean(confidences[name]) < floor)


@dataclass
class RandomCheck:
    """Random images, with the guesses of a model that had `labels` labels and had seen none of their answers."""

    guesses: dict[int, tuple[str, ...]]
    labels: int

    def is_done(self, answers: Mapping[int, Answer]) -> bool:
        return self.guesses.keys() <= answers.keys()

    def result(self, answers: Mapping[int, Answer]) -> dict[str, Any] | None:
        """None until every image has an answer: the easy ones may be answered first."""
        if not self.is_done(answers):
            return None
        outcomes = Counter(
            "skipped" if answers[image].status == "skip" else answers[image].labels == guess
            for image, guess in self.guesses.items()
        )
        right, total = outcomes[True], outcomes[True] + outcomes[False]
        if not total:
            return None
        _, low, high = exact_interval(right, total)
        counts = {"labels": self.labels, "right": right, "total": total, "skipped": outcomes["skipped"]}
        return counts | {"low": low, "high": high}

    def rename(self, name: str, new_name: str) -> None:
        for image, guess in self.guesses.items():
            self.guesses[image] = Answer("label", guess).renamed({name: new_name}).labels
