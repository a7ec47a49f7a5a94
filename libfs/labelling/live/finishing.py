"""The end of a session: the model, the predictions and the sorted copies."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from libfs._support.outputs import check_output
from libfs.data.tally import silent_tally
from libfs.errors import LibfsError
from libfs.extractors.parts import Box
from libfs.labelling.answers import Answer, box_in
from libfs.labelling.live.session import Session
from libfs.labelling.records import PREDICTIONS, save_records
from libfs.labelling.sorting import check_sorting_folder, sorting
from libfs.model import Record
from libfs.model.classifier import FewShotClassifier
from libfs.model.file import MODEL_FILE


class Outputs(NamedTuple):
    """`sort` says whether copies are wanted unless the person says otherwise. They may not go into `sources`."""

    model: Path
    predictions: Path
    copy_to: Path
    sort: bool = False
    sources: tuple[str, ...] = ()

    def check(self) -> None:
        check_output(self.model, MODEL_FILE.output_kind)
        check_output(self.predictions, PREDICTIONS)
        if self.sort:
            check_sorting_folder(self.copy_to, self.sources)


class Finisher:
    """Brings the page's request to the thread that waits for it, where Ctrl-C can end the long work."""

    def __init__(self, session: Session, outputs: Outputs) -> None:
        self.session, self.outputs = session, outputs
        self.progress: dict[str, Any] | None = None
        self._requests: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._outcome: Future[list[str]] | None = None
        self._lock = threading.Lock()

    def request(self, *, sort: bool) -> list[str]:
        """Returns or raises as `finish` does. A second request joins the one that is under way."""
        with self._lock:
            if self._outcome is None:
                self._outcome = Future()
                self._requests.put(sort)
            outcome = self._outcome
        return outcome.result()

    def wait(self) -> list[str]:
        """Serve requests until one succeeds. After a failure, the labelling goes on."""
        while True:
            try:
                sort = self._requests.get(timeout=0.5)  # Windows lets no Ctrl-C into an endless wait
            except queue.Empty:
                if self._outcome and self._outcome.done():
                    return self._outcome.result()  # closed from another thread
                continue
            assert self._outcome
            self.session.stop()
            try:
                lines = finish(self.session, self.outputs._replace(sort=sort), self._show_progress)
            except (LibfsError, OSError) as error:
                self.progress = None
                self.session.start()
                with self._lock:
                    self._outcome.set_exception(LibfsError(str(error)))
                    self._outcome = None
            else:
                self._outcome.set_result(lines)
                return lines

    def close(self) -> None:
        """Refuse the request that is waiting, and any later one."""
        with self._lock:
            self._outcome = self._outcome or Future()
            if not self._outcome.done():
                self._outcome.set_exception(LibfsError("libfs was stopped. Your answers are saved."))

    def _show_progress(self, done: int) -> None:
        self.progress = {"step": f"Labelling the images: {done:,} of {self.session.source_count:,}", "done": done}


def finish(session: Session, outputs: Outputs, on_progress: Callable[[int], None]) -> list[str]:
    """Write the outputs of a session that is stopped, and say what was written."""
    outputs.check()
    ledger, pool = session.settled(), session.pool
    pool.extract([image for image in ledger.answers if image not in pool.tried])
    ledger = session.settled()
    if not ledger.classes:
        raise LibfsError("there are no classes yet. Add some, and label an image of each.")
    entries = {image: entry for image, entry in ledger.entries.items() if image in pool.marks}
    by_content = {(pool.marks[image], entry.place.box): ledger.answers[image] for image, entry in entries.items()}
    model = session.learner.final(entries, ledger.classes)
    model.save(outputs.model)

    examples = model.examples_
    # It takes labelled images that differ to show what is unfamiliar.
    leaves_unknown = bool(len(examples.strangers) and np.isfinite(examples.held_out).any())
    images = replace(pool.table.take(range(session.source_count)), tally=silent_tally())
    records = model.classify(images, unknown=leaves_unknown)
    records = _with_answers(records, by_content, model, on_progress)
    if outputs.sort:
        records = sorting(records, outputs.copy_to, link=False)
    count = save_records(records, outputs.predictions)

    labelled = sum(answer.status == "label" for answer in by_content.values())
    classes = f"{len(model.classes_):,} classes" if len(model.classes_) > 1 else "one class"
    lines = [
        f"Wrote {outputs.model}: {classes}, learned from {labelled:,} labels.",
        f"Wrote {outputs.predictions}: {count:,} images, with your own answer where you gave one.",
    ]
    if outputs.sort:
        lines.append(f"Copied the images into {outputs.copy_to}, a folder per class.")
    if count < session.source_count:
        lines.append(f"Left out {session.source_count - count:,} files that cannot be read.")
    return lines


def _with_answers(
    records: Iterable[Record],
    answers: Mapping[tuple[str, Box | None], Answer],
    model: FewShotClassifier,
    on_progress: Callable[[int], None],
) -> Iterator[Record]:
    """The model may disagree with a person, whose answer then stands."""
    for count, record in enumerate(records, 1):
        answer = answers.get((record["content"], box_in(record)))
        if answer and answer.status != "skip":
            label = list(answer.labels) if model.multi_label else next(iter(answer.labels), None)
            # With one class, the confidence is how typical of it an image is.
            is_outsider = label is None and len(model.classes_) == 1
            certain = {"label": label, "confidence": 0.0 if is_outsider else 1.0, "best_guess": label}
            certain |= {"runner_up": None, "runner_up_confidence": None}
            record |= {key: value for key, value in certain.items() if key in record}
        on_progress(count)
        yield record
