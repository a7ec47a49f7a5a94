"""A labelling session: takes answers, chooses images, and keeps extraction and learning going behind both."""

import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from libfs.errors import LibfsError
from libfs.labelling.answers import Answer, as_text
from libfs.labelling.choosing import choose_by_doubt
from libfs.labelling.live.learner import Guesser, Learner
from libfs.labelling.live.ledger import Decision, Ledger
from libfs.labelling.live.quality import Quality, RandomCheck

ROUND_IMAGES = 12
CHECK_IMAGES = 30
FOUND_IMAGES = 48
MOST_LISTED = 500
# The random sample that is scored after each answer has this many images, or fewer if they have more features in all.
_SAMPLE_IMAGES, _SAMPLE_FEATURES = 3000, 2**25
# Extraction reports back about this often, and the first round chooses among what this much time has given.
_STEP_SECONDS, _FIRST_CHOICE_SECONDS = 3.0, 8.0
_ENOUGH_TO_CHOOSE = 20 * ROUND_IMAGES
_FIRST_STEP, _LARGEST_STEP = 8, 1024
_LONGEST_WAIT_SECONDS = 3.0


class Found(NamedTuple):
    """Images for the page. If there are none, `message` says why, and `is_waiting` whether some may still come."""

    images: list[int]
    message: str = ""
    is_waiting: bool = False


class Session:
    """Any thread may call it between `start` and `stop`. Slow work is done outside the lock."""

    def __init__(self, ledger: Ledger, learner: Learner, report: Callable[[str], None]) -> None:
        self.ledger, self.pool, self.report = ledger, ledger.pool, report
        self.learner = learner
        self.source_count = ledger.material.source_count
        self._changed = threading.Condition()
        self._threads: list[threading.Thread] = []
        self._is_running = False
        self._problems: dict[str, str] = {}
        self._first_rows_at: float | None = None

        self._guesser: Guesser | None = None
        self._learned_from: object = None
        self._quality = Quality()
        self._round: list[int] = []
        self._offered: set[int] = set()
        self._passed_over: set[int] = set()
        self._shown: Sequence[int] = ()
        self._check: RandomCheck | None = None

    def start(self) -> None:
        self._is_running = True
        self._threads = [threading.Thread(target=self._guarded, args=[work]) for work in (self._extract, self._learn)]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        with self._changed:
            self._is_running = False
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    # Answers and classes

    def record(self, answers: Mapping[int, Answer | None], new_classes: Iterable[str] = ()) -> str:
        """Save the answers that make sense, and give the reason for any other. Raises if they cannot be saved."""
        refusal, decisions = "", {}
        with self._changed:
            self._refresh()
            for name in new_classes:
                try:
                    self.ledger.add_class(name)
                except LibfsError as error:
                    refusal = f"Not added: {error}"
            for image, answer in answers.items():
                try:
                    self.ledger.check(image, answer)
                    decisions[image] = Decision(answer, self._chooser_of(image))
                except LibfsError as error:
                    refusal = f"Not saved: {error}"
            if decisions:
                self.ledger.record(decisions)
            self._changed.notify_all()
        return refusal

    def rename(self, name: str, new_name: str | None) -> None:
        with self._changed:
            self._refresh()
            self.ledger.rename(name, new_name)
            if self._check and new_name:
                self._check.rename(name, new_name)
            self._guesser, self._learned_from, self._quality = None, None, Quality()  # they speak of the old name
            self._changed.notify_all()

    def settled(self) -> Ledger:
        """The ledger, once it has all that the labels file and the pool hold."""
        with self._changed:
            self.ledger.file.refresh()
            self.ledger.settle()
            return self.ledger

    def _refresh(self) -> None:
        if self.ledger.file.refresh():
            self.ledger.settle()

    def _chooser_of(self, image: int) -> str:
        if self._check and image in self._check.guesses:
            return "random"
        return "libfs" if image in self._offered else "user"

    # What the page shows

    def describe(self, images: Sequence[int]) -> list[dict[str, Any]]:
        """The items of `page.js`."""
        with self._changed:
            answers, guesser = self.ledger.answers, self._guesser
            hidden = self._check.guesses if self._check else {}
            self._shown = images = [image for image in images if 0 <= image < self.source_count]
        open_images = [image for image in images if image not in answers and image not in hidden]
        guesses = guesser.guesses(open_images) if guesser else {}
        items = []
        for image in images:
            path, box = self.ledger.material.places[image]
            answer = answers[image]._asdict() if image in answers else None
            guess = dict(zip(("guess", "confidence", "runnerUp"), guesses.get(image, (None, None, None))))
            items.append({"id": image, "path": as_text(path), "box": box, "answer": answer, **guess})
        return items

    def state(self) -> dict[str, Any]:
        with self._changed:
            answers, counts = self.ledger.answers, self.ledger.counts()
            needy = set(self._quality.needy(counts))
            statuses = [answer.status for image, answer in answers.items() if image < self.source_count]
            unread = len(self.pool.table) - len(self.pool.tried)
            total = min(self.source_count, unread + sum(image < self.source_count for image in self.pool.ready))
            return {
                "total": total,  # less the copies and the unreadable files that have been found
                "read": max(0, total - unread),
                "answered": len(statuses),
                "none": statuses.count("none"),
                "skipped": statuses.count("skip"),
                "classes": [{"name": name, "count": count, "needy": name in needy} for name, count in counts.items()],
                "estimate": self._quality.accuracy(counts),
                "advice": self._quality.advice(counts),
                "check": self._check and self._check.result(answers),
                "canCheck": self._guesser is not None,
                "canSearch": self.pool.search is not None,
                "isLearning": not self._has_learned(),
                "problem": " ".join(self._problems.copy().values()),
            }

    def round(self, *, fresh: bool = False) -> Found:
        """The images most worth labelling. They stay the same, for every tab, until all have an answer."""
        with self._changed:
            if fresh:
                self._passed_over.update(self._round)
                self._round = []
            if self._is_open(self._round):
                return Found(self._round)
            self._changed.wait_for(self._has_learned, _LONGEST_WAIT_SECONDS)
            sample, guesser = self._sample(), self._guesser
            if self._is_too_early(len(sample)):
                return Found([], "Loading the backbones and reading the first images…", is_waiting=True)
            if self._passed_over.issuperset(sample):
                self._passed_over.clear()
            candidates = [image for image in sample if image not in self._passed_over]
            answered = [image for image in self.ledger.answers if image in self.pool.marks]
        picks = self._most_useful(candidates, answered, guesser)
        with self._changed:
            if not self._is_open(self._round):  # another tab may have been quicker
                self._round = picks
                self._offered.update(picks)
            return Found(self._round, "" if self._round else self._why_nothing_is_left())

    def random_check(self) -> Found:
        """The check that is under way, or else a new one."""
        with self._changed:
            if self._check and not self._check.is_done(self.ledger.answers):
                return Found(list(self._check.guesses))
            self._changed.wait_for(self._has_learned, _LONGEST_WAIT_SECONDS)
            unanswered = self._unanswered()
            if not (self._guesser and unanswered):
                return Found([], "A check needs a model, and images that have no answer.")
            drawn = random.sample(unanswered, min(CHECK_IMAGES, len(unanswered)))
            guesses = {image: guess.labels for image, guess in self._guesser.guesses(drawn).items()}
            self._check = RandomCheck(guesses, self._guesser.labels)
            return Found(list(guesses))

    def search(self, text: str) -> Found:
        if self.pool.search is None:
            raise LibfsError("none of these backbones understands words. Add --backbone siglip2-base.")
        return self._best_of(self.pool.search.scores(text, self.ledger.classes.get(text)))

    def similar_to(self, image: int) -> Found:
        if image not in self.pool.marks:
            raise LibfsError("that is none of the images that have been read.")
        scores = self.pool.sketches @ self.pool.sketches[image]
        return self._best_of(scores)

    def answered_as(self, status: str, name: str | None = None) -> Found:
        with self._changed:
            images = [
                image
                for image, answer in reversed(self.ledger.answers.items())
                if answer.status == status and name in (None, *answer.labels)
                if image < self.source_count and image in self.pool.marks
            ]
        return Found(images[:MOST_LISTED], "" if images else "There are no such images yet.")

    def _best_of(self, scores: np.ndarray) -> Found:
        with self._changed:
            unanswered = np.array(self._unanswered(), int)
        best = unanswered[np.argsort(-scores[unanswered], kind="stable")[:FOUND_IMAGES]].tolist()
        return Found(best, "" if best else self._why_nothing_is_left())

    def _most_useful(self, candidates: list[int], answered: list[int], guesser: Guesser | None) -> list[int]:
        """Those with the same guess stand together, so that a wrong one catches the eye."""
        doubts = guesser.doubts(candidates) if guesser else dict.fromkeys(candidates, 1.0)
        images, sketches = list(doubts), self.pool.sketches
        picks = choose_by_doubt(sketches[images], sketches[answered], np.array(list(doubts.values())), ROUND_IMAGES)
        chosen = [images[pick] for pick in picks]
        if guesser:
            guesses = guesser.guesses(chosen)
            chosen.sort(key=lambda image: guesses[image].labels)
        return chosen

    def _is_open(self, images: Sequence[int]) -> bool:
        return any(image not in self.ledger.answers for image in images)

    def _is_too_early(self, candidates: int) -> bool:
        if len(self.pool.tried) == len(self.pool.table):
            return False
        if self._first_rows_at is None or candidates < ROUND_IMAGES:
            return True
        return candidates < _ENOUGH_TO_CHOOSE and time.monotonic() - self._first_rows_at < _FIRST_CHOICE_SECONDS

    def _why_nothing_is_left(self) -> str:
        return "Every image has an answer. Press Finish." if self.pool.ready else "None of the images can be read."

    def _unanswered(self) -> list[int]:
        """In random order, since they were extracted so."""
        return [image for image in self.pool.ready if image < self.source_count and image not in self.ledger.answers]

    def _sample(self) -> list[int]:
        return self._unanswered()[: min(_SAMPLE_IMAGES, _SAMPLE_FEATURES // self.pool.width)]

    # The work behind the page

    def _guarded(self, work: Callable[[], None]) -> None:
        """Answers can still be saved after such a failure, so it is shown and does not end the session."""
        self._problems.pop(work.__name__, None)
        try:
            work()
        except Exception as error:
            self._problems[work.__name__] = message = f"libfs has stopped reading or learning: {error}"
            self.report(message)
            if not isinstance(error, LibfsError | OSError | MemoryError):
                raise

    def _extract(self) -> None:
        """In random order, so that what is ready is a fair sample. Answered images get half of each step."""
        shuffled = np.random.default_rng(0).permutation(self.source_count).tolist()
        outside_sources = range(self.source_count, len(self.pool.table))
        order = (image for image in [*shuffled, *outside_sources] if image not in self.pool.tried)
        size, has_given_way = _FIRST_STEP, False
        while self._is_running:
            answered = (image for image in self.ledger.answers if image not in self.pool.tried)
            step = {*islice(answered, size // 2), *islice(order, size // 2)}
            if not step:
                return
            if len(self.pool.tried) >= _ENOUGH_TO_CHOOSE and not has_given_way:
                has_given_way = True
                _give_way()
            started = time.monotonic()
            self.pool.extract(list(step))
            seconds = max(time.monotonic() - started, 1e-3)
            size = int(np.clip(size * min(4, _STEP_SECONDS / seconds), _FIRST_STEP, _LARGEST_STEP))
            with self._changed:
                self._first_rows_at = self._first_rows_at or time.monotonic()
                self.ledger.settle()
                self._changed.notify_all()

    def _lessons(self) -> tuple[dict[int, Answer], dict[str, str | None]]:
        answers = {image: answer for image, answer in self.ledger.answers.items() if image in self.pool.marks}
        return answers, dict(self.ledger.classes)

    def _has_learned(self) -> bool:
        return self._learned_from == self._lessons()

    def _learn(self) -> None:
        """New guesses come first. The sample is scored when no answer is waiting."""
        judged: object = None
        while True:
            with self._changed:
                while self._is_running and self._has_learned() and judged == (self._guesser, self._sample()):
                    self._changed.wait()
                if not self._is_running:
                    return
                lessons, guesser, sample = self._lessons(), self._guesser, self._sample()
                must_fit = not self._has_learned()
                self.pool.hold_only({*lessons[0], *sample, *self._shown})
            if must_fit:
                self._fit(*lessons)
            else:
                self._judge(guesser, sample)
                judged = (guesser, sample)

    def _fit(self, answers: dict[int, Answer], classes: dict[str, str | None]) -> None:
        try:
            guesser = self.learner.quick(answers, classes, self._guesser)
            self._problems.pop("fit", None)
        except LibfsError as error:  # the next answer or class may mend it
            guesser, self._problems["fit"] = None, f"There are no guesses: {error}"
        with self._changed:
            if classes.keys() <= self.ledger.classes.keys():  # else it would guess a class that has just been renamed
                self._guesser, self._learned_from = guesser, (answers, classes)
            self._changed.notify_all()

    def _judge(self, guesser: Guesser | None, sample: list[int]) -> None:
        quality = self._quality.after(guesser, sample, self.ledger.answers)
        with self._changed:
            if guesser is self._guesser:
                self._quality = quality


def _give_way() -> None:
    """Let this thread, and those that it starts, yield the processor to guesses and to the browser."""
    if sys.platform == "linux":  # elsewhere it would lower the whole process
        os.nice(5)
