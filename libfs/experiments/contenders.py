"""The heads of an experiment: naming and making them, and scoring one on a set of episodes."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from libfs import heads
from libfs._support.progress import Progress
from libfs.episodes.evidence import EpisodeEvidence, predict_with_evidence
from libfs.episodes.labelled import LabelledFeatures
from libfs.episodes.results import Result
from libfs.episodes.samplers import Episodes
from libfs.episodes.scoring import accuracies, predict_batched, predict_with_joblib
from libfs.errors import LibfsError
from libfs.heads import Ensemble, Head


class Contender(NamedTuple):
    """A head or any scikit-learn classifier, with the rows that it is scored on."""

    name: str
    head: Any
    data: LabelledFeatures
    evidence: EpisodeEvidence | None = None

    def score(
        self, record: dict[str, Any], episodes: list[Episodes], device: str, bar: Progress, n_jobs: int | None = None
    ) -> Result:
        head = self.head
        rows = self.data.on(device) if isinstance(head, Head) else self.data.features
        started = time.perf_counter()
        if isinstance(head, Head):
            head = head if head.blocks is not None else clone(head).set_params(blocks=self.data.blocks)
            if self.evidence is None:
                predictions = predict_batched(head, rows, episodes, bar)
            else:
                rows = head.prepare(rows)
                predictions = [
                    predict_with_evidence(head, self.data, rows, self.evidence, batch, bar) for batch in episodes
                ]
        else:
            predictions = predict_with_joblib(head, rows.numpy(), episodes, bar, record["seed"], n_jobs)
        return result_of(self.name, head, record, episodes, accuracies(predictions, episodes), started)


def check_same_images(contenders: Sequence[Contender]) -> None:
    first = contenders[0].data
    if any(contender.data.keys != first.keys for contender in contenders):
        raise LibfsError(f"the images of {first.name} changed while they were being read. Run this again.")


def name_heads(
    head: Any, seed: int, parameters: Mapping[str, Any] | None = None, ensemble: str | None = None
) -> dict[str, Any]:
    """Checked heads by the names that the report gives them. `parameters` are for those given by name."""
    listed = list(head.values()) if isinstance(head, Mapping) else head if isinstance(head, list | tuple) else [head]
    if not listed:
        raise LibfsError("no head was given.")
    titles = list(head) if isinstance(head, Mapping) else [None] * len(listed)
    by_head = _share_out(parameters or {}, [given for given in listed if isinstance(given, str)], seed)
    named: dict[str, Any] = {}
    for title, given in zip(titles, listed):
        made = heads.make(given, **by_head[given]) if isinstance(given, str) else given
        if ensemble is not None:
            made = heads.in_ensemble(made, ensemble)
        _check(made)
        name = plain = title or _default_name(made)
        number = 1
        while name in named:
            number += 1
            name = f"{plain} #{number}"
        named[name] = made
    return named


def result_of(
    name: str, head: Any, record: dict[str, Any], episodes: Sequence[Episodes], scores: np.ndarray, started: float
) -> Result:
    parameters = {
        key: value
        for key, value in head.get_params().items()
        if not key.endswith("blocks") and not isinstance(value, bytes)
    }
    capped = 100 * float(np.concatenate([batch.capped for batch in episodes]).mean())
    seconds = time.perf_counter() - started
    return Result(name, record, scores, seconds, getattr(head, "transductive", False), parameters, capped)


def _share_out(parameters: Mapping[str, Any], names: Sequence[str], seed: int) -> dict[str, dict[str, Any]]:
    """`KEY` goes to every head that has it, and `HEAD.KEY` to that head."""
    if parameters and not names:
        raise LibfsError("head_params are for heads that are given by name. Set them on the head itself.")
    by_head: dict[str, dict[str, Any]] = {name: {"random_state": seed} for name in names}
    for setting, value in parameters.items():
        owner, _, key = setting.rpartition(".")
        if owner and owner not in by_head:
            raise LibfsError(f"the parameter {setting} is for '{owner}', which is not among the heads.")
        takers = [owner] if owner else [name for name in by_head if key in heads.make(name).get_params()]
        for name in takers or names:  # with no taker, `make` refuses the key and lists the right ones
            by_head[name][key] = value
    return by_head


def _check(head: Any) -> None:
    if isinstance(head, Head):
        head.check_parameters()
    elif isinstance(head, type) or not all(hasattr(head, method) for method in ("fit", "predict", "get_params")):
        raise LibfsError(f"a head is a name or a scikit-learn classifier, not {head!r}.")


def _default_name(head: Any) -> str:
    if isinstance(head, Ensemble):
        return f"{_default_name(head.head)}, {head.voting} ensemble"
    return heads.name_of(head) or type(head).__name__
