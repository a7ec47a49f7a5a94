"""`libfs.benchmark`: heads scored on the same episodes."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from libfs import heads
from libfs._support.progress import Progress
from libfs.blocks import Block
from libfs.data.tally import Tally
from libfs.episodes.data import Data, gather, select
from libfs.episodes.protocol import Protocol
from libfs.episodes.results import Report, Result
from libfs.episodes.samplers import Episodes, Sampler
from libfs.episodes.scoring import accuracies, predict_batched, predict_with_joblib
from libfs.episodes.selection import ClassNames
from libfs.errors import LibfsError
from libfs.experiments.learners import Entrants, Learners
from libfs.extractors.naming import BackboneNames
from libfs.features.passes import Settings
from libfs.heads import Ensemble, Head


def benchmark(
    features: Any,
    labels: Any = None,
    head: Any = None,
    *,
    learner: Learners | None = None,
    adapt: bool = False,
    learner_params: Mapping[str, Any] | None = None,
    ways: int | Sequence[int] = 5,
    shots: int | Sequence[int] = 1,
    queries: int = 15,
    episodes: int = 600,
    seed: int = 0,
    dirichlet: float | None = None,
    sampler: str | Sampler | None = None,
    blocks: Sequence[Block] | None = None,
    classes: ClassNames | None = None,
    library: BackboneNames | None = None,
    device: str = "auto",
    precision: str = "auto",
    cache: bool | str | os.PathLike[str] = True,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Report:
    """Score heads on few-shot episodes, for every combination of `ways` and `shots`.

    features   An array [n, d], with `labels` and optionally `blocks`; or a folder, CSV or feature file.
    head       A name, a head or any scikit-learn classifier; or a list of them, or a dict by name.
               The default is "auto", or none if there is a learner.
    learner    A file from `libfs train`, or what `libfs.train` returns; or a list of them, or a dict by name.
    adapt      Also score the learners with further adaptation. `learner_params` are set on their heads.
    dirichlet  Draw each episode's query proportions from a Dirichlet distribution of this concentration.
    sampler    "meta-dataset" or "meta-dataset-grouped", in place of fixed ways, shots and queries.
    classes    Names of classes or of their parent folders to keep, or a text file of them.
    n_jobs     joblib workers for classifiers that are not libfs heads.

    >>> report = benchmark(features, labels, head=["protonet", "ridge"], shots=[1, 5])
    >>> report.find("ridge", shots=5).minus(report.find("protonet", shots=5))
    """
    protocol = Protocol(ways, shots, queries, episodes, seed, dirichlet, sampler)
    settings = Settings(cache=cache, device=device, precision=precision, progress=progress)
    opened = select(features, labels, blocks, classes)
    entrants = Entrants(learner, opened, protocol, settings, adapt=adapt, parameters=learner_params)
    entrants.check_ways()
    contenders = []
    if head is not None or not entrants.listed:
        named = name_heads("auto" if head is None else head, seed)
        data = gather(opened, None, protocol.check, library=library, settings=settings)
        contenders = [(name, own, data) for name, own in named.items()]
    return score(contenders, entrants, n_jobs=n_jobs)


def score(
    heads_on_data: Sequence[tuple[str, Any, Data]],
    entrants: Entrants,
    *,
    n_jobs: int | None = None,
    tally: Tally | None = None,
) -> Report:
    """Score each named head and each learner on its own rows of the same images, under the entrants' protocol."""
    protocol, settings = entrants.protocol, entrants.settings
    contenders = [*heads_on_data, *((entrant.name, entrant.head, own) for entrant, own in entrants.gather(tally))]
    first, results = contenders[0][2], []
    for _, _, data in contenders:
        check_same_images(first, data)
    for record, drawn in protocol.draw(first):
        for name, head, data in contenders:
            rows = data.on(settings.device) if isinstance(head, Head) else data.features
            started = time.perf_counter()
            with Progress(name, protocol.episodes, "episodes", settings.progress) as bar:
                if isinstance(head, Head):
                    head = head if head.blocks is not None else clone(head).set_params(blocks=data.blocks)
                    predictions = predict_batched(head, rows, drawn, bar)
                else:
                    predictions = predict_with_joblib(head, rows.numpy(), drawn, bar, protocol.seed, n_jobs)
            results.append(result_of(name, head, record, drawn, accuracies(predictions, drawn), started))
    return Report(results, first.describe(settings.device) | entrants.describe())


def check_same_images(first: Data, other: Data) -> None:
    if other is not first and other.keys != first.keys:
        raise LibfsError(f"the images of {first.name} changed while they were being read. Run this again.")


def name_heads(head: Any, seed: int) -> dict[str, Any]:
    """Checked heads by the names that the report gives them."""
    pairs = (
        head.items()
        if isinstance(head, Mapping)
        else [(None, h) for h in (head if isinstance(head, list | tuple) else [head])]
    )
    named: dict[str, Any] = {}
    for name, given in pairs:
        made = heads.make(given, random_state=seed) if isinstance(given, str) else given
        if isinstance(made, Head):
            made.check_parameters()
        elif isinstance(made, type) or not all(hasattr(made, method) for method in ("fit", "predict", "get_params")):
            raise LibfsError(f"a head is a name or a scikit-learn classifier, not {given!r}.")
        name = base = name or _default_name(made)
        for number in range(2, len(named) + 2):
            name = f"{base} #{number}" if name in named else name
        named[name] = made
    if not named:
        raise LibfsError("no head was given.")
    return named


def result_of(
    name: str, head: Any, record: dict[str, Any], episodes: Sequence[Episodes], scores: np.ndarray, started: float
) -> Result:
    parameters = {key: value for key, value in head.get_params().items() if not key.endswith("blocks")}
    parameters = {key: value for key, value in parameters.items() if not isinstance(value, bytes)}
    capped = 100 * float(np.concatenate([batch.capped for batch in episodes]).mean())
    return Result(
        name, record, scores, time.perf_counter() - started, getattr(head, "transductive", False), parameters, capped
    )


def _default_name(head: Any) -> str:
    if isinstance(head, Ensemble):
        return f"{_default_name(head.head)}, {head.voting} ensemble"
    return heads.name_of(head) or type(head).__name__
