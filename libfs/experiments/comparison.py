"""`libfs.compare`: single backbones against their ensembles and the full library. Chowdhury et al., ICCV 2021."""

import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from libfs._support.progress import Progress
from libfs._support.tables import Table
from libfs.blocks import Block, block_slices, by_backbone
from libfs.data.tally import Tally
from libfs.episodes.data import Data, gather, select
from libfs.episodes.protocol import Protocol
from libfs.episodes.results import Estimate, Report, Result
from libfs.episodes.samplers import Episodes
from libfs.episodes.scoring import accuracies, predict_batched
from libfs.episodes.selection import ClassNames
from libfs.errors import LibfsError, LibfsWarning, unknown_name
from libfs.experiments.benchmarking import check_same_images, name_heads, result_of
from libfs.experiments.learners import Entrants, Learners
from libfs.extractors.naming import BackboneNames
from libfs.features.passes import Settings
from libfs.heads import Ensemble, Head
from libfs.heads.ensemble import combine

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

    def __add__(self, other: "Comparison") -> "Comparison":
        return Comparison([*self, *other], {"sources": self.settings["sources"] + other.settings["sources"]})


def compare(
    features: Any,
    labels: Any = None,
    head: str | Head = "mlp",
    *,
    ways: int | Sequence[int] = (5, 20, 40),
    shots: int | Sequence[int] = (1, 5),
    queries: int = 15,
    episodes: int = 600,
    seed: int = 0,
    blocks: Sequence[Block] | None = None,
    classes: ClassNames | None = None,
    library: BackboneNames | None = None,
    rivals: Mapping[str, Sequence[str]] | None = None,
    members: Sequence[str] | None = None,
    learner: Learners | None = None,
    settings: Settings | None = None,
    tally: Tally | None = None,
) -> Comparison:
    """Score each backbone, the worst and best of them, both ensembles and the full library on the same episodes.

    `members` names the library's backbones among the features (default: all). `rivals` names other libraries,
    each a list of backbones among the features, which are scored whole. Each `learner` is scored with its own
    backbone and head, at the ways that it takes. The rest is as for `benchmark`.
    """
    protocol, settings = Protocol(ways, shots, queries, episodes, seed), settings or Settings()
    (made,) = name_heads([head], seed).values()
    if not isinstance(made, Head):
        raise LibfsError(f"compare needs one of libfs's heads, not {type(made).__name__}.")
    opened = select(features, labels, blocks, classes)
    entrants = Entrants(learner, opened, protocol, settings)
    data = gather(opened, None, protocol.check, library=library, settings=settings, tally=tally)
    libraries = {FULL: _subset(data, members or list(by_backbone(data.blocks)))}
    libraries |= {f"library {name}": _subset(data, own) for name, own in (rivals or {}).items()}
    trained = entrants.gather(tally)
    results: list[Result] = []
    for record, drawn in protocol.draw(data):
        title = f"{record['ways']}-way {record['shots']}-shot"
        contenders = [(name, replace(made, blocks=own.blocks), own) for name, own in libraries.items()]
        for entrant, own in trained:
            check_same_images(data, own)
            if entrant.learner.takes_ways(record["ways"]):
                contenders.append((f"learner {entrant.name}", entrant.head, own))
            else:
                warnings.warn(f"{entrant.name} sits out {title}: MAML keeps its way.", LibfsWarning, stacklevel=2)
        with Progress(title, episodes * (1 + len(contenders)), "episodes", settings.progress) as bar:
            results += _singles_and_ensembles(made, libraries[FULL], settings.device, record, drawn, bar)
            for name, scored, own in contenders:
                started = time.perf_counter()
                predictions = predict_batched(scored, own.on(settings.device), drawn, bar)
                results.append(result_of(name, scored, record, drawn, accuracies(predictions, drawn), started))
    run = data.describe(settings.device) | entrants.describe()
    run |= {"head": type(made).__name__, "libraries": {n: list(by_backbone(d.blocks)) for n, d in libraries.items()}}
    return Comparison(results, {"sources": [run]})


def _singles_and_ensembles(
    head: Head, data: Data, device: str, record: dict[str, Any], episodes: list[Episodes], progress: Progress
) -> Iterator[Result]:
    """Each backbone is fitted once, and serves both ensembles. All these results report that shared time."""
    ensemble, started = Ensemble(head, blocks=data.blocks), time.perf_counter()

    def solver(support: Tensor, targets: Tensor, query: Tensor) -> Tensor:
        logits = ensemble.member_logits(ensemble.solve(support, targets), query)
        return torch.cat([logits, combine(logits, "hard")[None], combine(logits, "soft")[None]])

    *singles, hard, soft = accuracies(predict_batched(ensemble, data.on(device), episodes, progress, solver), episodes)
    named = dict(zip(by_backbone(data.blocks), singles))
    named |= {WORST: min(singles, key=np.mean), BEST: max(singles, key=np.mean), HARD: hard, SOFT: soft}
    return (result_of(name, head, record, episodes, scores, started) for name, scores in named.items())


def _subset(data: Data, backbones: Sequence[str]) -> Data:
    held = by_backbone(data.blocks)
    if missing := next((name for name in backbones if name not in held), None):
        raise unknown_name("backbone", missing, held)
    if set(backbones) == set(held):
        return data
    kept = [(block, part) for block, part in zip(data.blocks, block_slices(data.blocks)) if block.backbone in backbones]
    features = torch.cat([data.features[:, part] for _, part in kept], 1)
    return replace(data, features=features, blocks=tuple(block for block, _ in kept))
