"""`libfs.compare`: single backbones against their ensembles and the full library. Chowdhury et al., ICCV 2021."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from libfs._support.progress import Progress
from libfs._support.tables import Table
from libfs.blocks import Block, block_slices, by_backbone
from libfs.data.table import ImageTable
from libfs.data.tally import Tally, warn
from libfs.episodes.labelled import Examples, LabelledFeatures, gather_sets, select_sets
from libfs.episodes.protocol import Protocol
from libfs.episodes.results import Estimate, Report, Result
from libfs.episodes.samplers import Episodes
from libfs.episodes.scoring import accuracies, predict_batched
from libfs.episodes.selection import ClassNames
from libfs.errors import LibfsError, unknown_name
from libfs.experiments.contenders import Contender, check_same_images, name_heads, result_of
from libfs.experiments.learners import (
    LearnerRun,
    Learners,
    check_learners,
    describe_learners,
    gather_for_learners,
    plan_learners,
)
from libfs.extractors.backbone import Backbone
from libfs.extractors.naming import BackboneNames, describe
from libfs.features.planning import choose_backbones
from libfs.features.settings import Settings, connected
from libfs.heads import Ensemble, Head
from libfs.heads.ensemble import combine

_USUAL_WAYS = (5, 20, 40)
WORST, BEST, HARD, SOFT, FULL = "worst single", "best single", "hard ensemble", "soft ensemble", "full library"


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Report):
    """A report whose results are named after backbones, ensembles and libraries."""

    def groups(self) -> list[list[Result]]:
        """The full library comes first, so that differences are taken from it."""
        return [sorted(group, key=lambda result: result.head != FULL) for group in super().groups()]

    def table(self) -> Table:
        """A column per task, and a block of rows per source."""
        tasks = list(dict.fromkeys(result.task for result in self))
        cells: dict[tuple[str, str], dict[str, str]] = {}
        for group in super().groups():
            named = {result.head: result for result in group}
            texts = {result.marked_name: f"{Estimate.of(result.scores)}" for result in group}
            texts[f"full minus {BEST}"] = f"{named[FULL].minus(named[BEST]):+}"
            for row, text in texts.items():
                cells.setdefault((group[0].protocol["source"], row), {})[group[0].task] = text
        rows = [[source, row, *(by_task.get(task, "") for task in tasks)] for (source, row), by_task in cells.items()]
        return Table(["source", "features", *tasks], rows)


def compare(
    features: Any,
    labels: Any = None,
    head: str | Head = "mlp",
    *,
    head_params: Mapping[str, Any] | None = None,
    ways: int | Sequence[int] | None = None,
    shots: int | Sequence[int] = (1, 5),
    queries: int = 15,
    episodes: int = 600,
    seed: int = 0,
    blocks: Sequence[Block] | None = None,
    classes: ClassNames | None = None,
    library: BackboneNames | None = None,
    against: str | Sequence[str] | Mapping[str, BackboneNames] = (),
    learner: Learners | None = None,
    tally: Tally | None = None,
    **settings: Any,
) -> Comparison:
    """Score each backbone, the worst and best of them, both ensembles and the full library on the same episodes.

    Parameters
    ----------
    features
        An array of features, or images in any form that `libfs.read_source` takes. A list of folders or files, or
        a dict by name, is several data sets.
    labels : sequence, optional
        One label per row or image, unless the images bring their labels.
    head : str or Head, default "mlp"
    ways : int or list of int, optional
        By default 5, 20 and 40, as far as every data set has classes.
    library : str or list, optional
        The backbones to compare. By default, those of a feature file or of `blocks`, or else "default".
    against : str, list or dict, optional
        Other libraries or backbones, each scored whole. A dict gives lists of backbones by a name of yours.
    learner : optional
        Trained learners, each scored with its own backbone and head, at the ways that it takes.
    head_params, shots, queries, episodes, seed, blocks, classes, tally, **settings
        As for `libfs.benchmark`.

    Returns
    -------
    Comparison
        A `Report` whose results are named after backbones, ensembles and libraries.

    Examples
    --------
    >>> report = libfs.compare("labelled/", head="ridge", shots=1, queries=2, episodes=10)
    >>> report.find("full library").ways
    3
    """
    how = Settings.from_keywords(settings)
    sets = select_sets(features, labels, blocks=blocks, classes=classes, tally=tally)
    protocol = Protocol(_default_ways(sets) if ways is None else ways, shots, queries, episodes, seed)
    (made,) = name_heads([head], seed, head_params).values()
    if not isinstance(made, Head):
        raise LibfsError(f"compare needs one of libfs's heads, not {type(made).__name__}.")
    runs = plan_learners(learner, protocol, how)
    for examples in sets.values():
        check_learners(runs, examples)
    rivals = against if isinstance(against, Mapping) else {name: name for name in _listed(against)}
    libraries = {FULL: library} | {f"library {name}": members for name, members in rivals.items()}
    members, backbones = _members_of(libraries, list(sets.values()))

    results: list[Result] = []
    descriptions = []
    with connected(how) as how:
        for examples, data in zip(sets.values(), gather_sets(sets, backbones, how, protocol.check)):
            contenders = [Contender(name, clone(made), _subset(data, names)) for name, names in members.items()]
            for contender in contenders:
                contender.head.blocks = contender.data.blocks
            trained = dict(zip(runs, gather_for_learners(runs, examples, protocol, how)))
            results += _score(contenders, trained, protocol, how)
            description = data.describe(how.device) | describe_learners(runs)
            descriptions.append(description | {"head": type(made).__name__, "libraries": members})
    return Comparison(results, {"sources": descriptions})


def _default_ways(sets: Mapping[str, Examples]) -> list[int]:
    fewest = min(len(set(examples.labels)) for examples in sets.values())
    return [ways for ways in _USUAL_WAYS if ways <= fewest] or [max(2, fewest)]


def _listed(names: Any) -> list[Any]:
    return list(names) if isinstance(names, list | tuple) else [names]


def _members_of(
    libraries: Mapping[str, BackboneNames | None], sets: Sequence[Examples]
) -> tuple[dict[str, list[str]], list[Backbone]]:
    """The names of each library's backbones, and all the backbones to extract. An array's go by its blocks."""
    if isinstance(first := sets[0], LabelledFeatures):
        held = list(by_backbone(first.blocks))
        return {title: held if names is None else _listed(names) for title, names in libraries.items()}, []
    tables = [examples for examples in sets if isinstance(examples, ImageTable)]
    chosen = {title: choose_backbones(names, tables) for title, names in libraries.items()}
    members = {title: [backbone.name for backbone in backbones] for title, backbones in chosen.items()}
    return members, list(describe([backbone for backbones in chosen.values() for backbone in backbones]))


def _score(
    libraries: list[Contender], trained: dict[LearnerRun, LabelledFeatures], protocol: Protocol, settings: Settings
) -> Iterator[Result]:
    """The first of `libraries` is the full one, whose backbones are also scored singly."""
    for record, drawn in protocol.draw(libraries[0].data):
        task = f"{record['ways']}-way {record['shots']}-shot"
        contenders = list(libraries)
        for run, data in trained.items():
            if run.learner.takes_ways(record["ways"]):
                contenders.append(Contender(f"learner {run.name}", run.head, data))
            else:
                warn(f"{run.name} sits out {task}: MAML keeps its way.")
        check_same_images(contenders)
        with Progress(task, protocol.episodes * (1 + len(contenders)), "episodes", settings.progress) as bar:
            yield from _singles_and_ensembles(libraries[0], settings.device, record, drawn, bar)
            for contender in contenders:
                yield contender.score(record, drawn, settings.device, bar)


def _singles_and_ensembles(
    full: Contender, device: str, record: dict[str, Any], episodes: list[Episodes], progress: Progress
) -> list[Result]:
    """Each backbone is fitted once, and serves both ensembles. All these results report that shared time."""
    ensemble, started = Ensemble(full.head, blocks=full.data.blocks), time.perf_counter()

    def solver(support: Tensor, targets: Tensor, query: Tensor) -> Tensor:
        logits = ensemble.member_logits(ensemble.solve(support, targets), query)
        return torch.cat([logits, combine(logits, "hard")[None], combine(logits, "soft")[None]])

    predictions = predict_batched(ensemble, full.data.on(device), episodes, progress, solver)
    *singles, hard, soft = accuracies(predictions, episodes)
    named = dict(zip(by_backbone(full.data.blocks), singles))
    named |= {WORST: min(singles, key=np.mean), BEST: max(singles, key=np.mean), HARD: hard, SOFT: soft}
    return [result_of(name, full.head, record, episodes, scores, started) for name, scores in named.items()]


def _subset(data: LabelledFeatures, backbones: Sequence[str]) -> LabelledFeatures:
    held = by_backbone(data.blocks)
    if missing := next((name for name in backbones if name not in held), None):
        raise unknown_name("backbone", missing, held)
    if set(backbones) == set(held):
        return data
    kept = [(block, part) for block, part in zip(data.blocks, block_slices(data.blocks)) if block.backbone in backbones]
    features = torch.cat([data.features[:, part] for _, part in kept], 1)
    return replace(data, features=features, blocks=tuple(block for block, _ in kept))
