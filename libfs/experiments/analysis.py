"""`libfs.analyze`: which features and backbones matter. Chowdhury et al., ICCV 2021, section 5."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from libfs import __version__
from libfs._support.progress import Progress
from libfs._support.streams import cpu_streams, stream_count
from libfs._support.tables import Table
from libfs.blocks import Block, by_backbone
from libfs.data.tally import Tally
from libfs.episodes.labelled import LabelledFeatures, gather_sets, select_sets
from libfs.episodes.samplers import Classes, check_count
from libfs.episodes.selection import ClassNames
from libfs.episodes.separation import davies_bouldin
from libfs.errors import LibfsError
from libfs.experiments.linear_layer import fit_linear
from libfs.extractors.naming import BackboneNames
from libfs.features.settings import Settings, connected
from libfs.heads.geometry import balance_blocks

_USUAL_WAYS = 40


class _Plan(NamedTuple):
    ways: int
    problems: int
    epochs: int
    seed: int


class Importance(NamedTuple):
    """For one data set: each feature's summed absolute weight, [d], and the Davies-Bouldin index by backbone."""

    one_shot: np.ndarray
    all_data: np.ndarray
    davies_bouldin: dict[str, float]

    @property
    def correlation(self) -> float:
        return float(np.corrcoef(self.one_shot, self.all_data)[0, 1])

    @property
    def top(self) -> np.ndarray:
        """A mask of the fifth of the features that matter most with all data."""
        return (-self.all_data).argsort(kind="stable").argsort() < max(1, len(self.all_data) // 5)


@dataclass(frozen=True, eq=False)
class Analysis:
    """What `libfs.analyze` found. Print it to see its tables.

    Attributes
    ----------
    sources : dict of str to Importance
        For each data set, by name, how much each feature matters.
    blocks : tuple of Block
        Which backbone each feature comes from.
    settings : dict
        The ways, problems, epochs, seed and sources.

    Examples
    --------
    >>> analysis = libfs.analyze("labelled/", problems=2, epochs=5)
    >>> list(analysis.sources)
    ['labelled']
    """

    sources: dict[str, Importance]
    blocks: tuple[Block, ...]
    settings: dict[str, Any]

    def jaccard(self, first: str, second: str) -> float:
        """The overlap of two sources' top features. Chance is 1/9."""
        a, b = self.sources[first].top, self.sources[second].top
        return float((a & b).sum() / (a | b).sum())

    def shares(self, source: str) -> dict[str, float]:
        """The percentage of each backbone's own features that are in the top fifth."""
        top = self.sources[source].top
        return {name: 100 * float(top[columns].mean()) for name, (_, columns) in by_backbone(self.blocks).items()}

    def tables(self) -> dict[str, Table]:
        """The four tables, by title."""
        names, backbones = list(self.sources), list(by_backbone(self.blocks))
        return {
            "Correlation of 1-shot and all-data weights": Table(
                ["source", "Pearson r"],
                [[name, f"{importance.correlation:.3f}"] for name, importance in self.sources.items()],
            ),
            "Jaccard index of the top 20% (chance: 0.111)": Table(
                ["source", *names], [[a, *(f"{self.jaccard(a, b):.3f}" for b in names)] for a in names]
            ),
            "Share of each backbone in the top 20% (%)": Table(
                ["source", *backbones], [[name, *(f"{v:.1f}" for v in self.shares(name).values())] for name in names]
            ),
            "Davies-Bouldin index (lower is tighter)": Table(
                ["source", *backbones, "full library"],
                [
                    [name, *(f"{v:.2f}" for v in importance.davies_bouldin.values())]
                    for name, importance in self.sources.items()
                ],
            ),
        }

    def to_markdown(self) -> str:
        """The tables as Markdown."""
        return "\n".join(f"{title}\n\n{table.to_markdown()}" for title, table in self.tables().items())

    def to_json(self) -> str:
        """Every figure and each feature's importance, as JSON."""
        sources = {
            name: {
                "correlation": importance.correlation,
                "jaccard": {other: self.jaccard(name, other) for other in self.sources},
                "shares": self.shares(name),
                "davies_bouldin": importance.davies_bouldin,
                "one_shot": importance.one_shot.tolist(),
                "all_data": importance.all_data.tolist(),
            }
            for name, importance in self.sources.items()
        }
        return json.dumps({"libfs_version": __version__, "settings": self.settings, "sources": sources}) + "\n"

    def __repr__(self) -> str:
        return "\n\n".join(f"{title}\n{table.to_text()}" for title, table in self.tables().items())


def analyze(
    sources: Any,
    labels: Any = None,
    *,
    ways: int | None = None,
    problems: int = 50,
    epochs: int = 200,
    seed: int = 0,
    blocks: Sequence[Block] | None = None,
    classes: ClassNames | None = None,
    library: BackboneNames | None = None,
    tally: Tally | None = None,
    **settings: Any,
) -> Analysis:
    """Find which features and backbones matter, by fitting unpenalised linear layers to random problems.

    Each problem is fitted once with one image per class, and once with all of them. Once a layer classes all its
    images rightly, gradients serve for several epochs, which changes its weights far less than another seed does.

    Parameters
    ----------
    sources
        An array of features, or images in any form that `libfs.read_source` takes. A list of folders or files is
        several data sets, and so is a dict by name, whose values may be pairs of features and labels.
    labels : sequence, optional
        One label per row or image, unless the images bring their labels.
    ways : int, optional
        Classes per problem. By default 40, or as many as there are.
    problems : int, default 50
        Random problems to average over.
    epochs : int, default 200
        Epochs of each linear layer.
    seed, blocks, classes, library, tally, **settings
        As for `libfs.benchmark`.

    Returns
    -------
    Analysis
        Print it, or call `to_json` or `to_markdown`.

    Examples
    --------
    >>> analysis = libfs.analyze("labelled/", problems=2, epochs=5)
    >>> analysis.jaccard("labelled", "labelled")
    1.0
    """
    how = Settings.from_keywords(settings)
    sets = select_sets(sources, labels, blocks=blocks, classes=classes, tally=tally)
    fewest = min(len(set(examples.labels)) for examples in sets.values())
    plan = _Plan(max(2, min(_USUAL_WAYS, fewest)) if ways is None else ways, problems, epochs, seed)
    for name, least in (("ways", 2), ("problems", 1), ("epochs", 1), ("seed", 0)):
        check_count(name, getattr(plan, name), least)
    with connected(how) as how:
        gathered = gather_sets(sets, library, how, lambda found: found.require_ways(plan.ways))
    if len({data.blocks for data in gathered}) != 1:
        raise LibfsError("analyze needs the same backbones in all its sources. Name them with --library.")
    found = {}
    for data in gathered:
        rows = balance_blocks(data.on(how.device), data.blocks)
        with Progress(data.name, 2 * problems, "problems", how.progress) as bar:
            one_shot = _importance(rows, Classes(data.labels), plan, bar, one_shot=True)
            all_data = _importance(rows, Classes(data.labels), plan, bar, one_shot=False)
        found[data.name] = Importance(one_shot, all_data, _tightness(data, rows))
    return Analysis(found, gathered[0].blocks, plan._asdict() | {"sources": [data.origin for data in gathered]})


def _importance(features: Tensor, classes: Classes, plan: _Plan, progress: Progress, *, one_shot: bool) -> np.ndarray:
    members = classes.members()

    def solve(problem: int) -> np.ndarray:
        random = np.random.default_rng((plan.seed, 0 if one_shot else 1, problem))
        chosen = [members[i] for i in random.choice(len(members), plan.ways, replace=False)]
        chosen = [random.choice(rows, 1) for rows in chosen] if one_shot else chosen
        labels = torch.from_numpy(np.repeat(np.arange(plan.ways), [len(rows) for rows in chosen]))
        generator = torch.Generator().manual_seed(int(random.integers(2**31)))
        weights = fit_linear(features[np.concatenate(chosen)], labels, plan.epochs, generator)
        return weights.abs().sum(0).cpu().numpy()

    total = np.zeros(features.shape[1])
    with cpu_streams(stream_count(plan.problems) if features.device.type == "cpu" else 1) as pool:
        for importance in pool.map(solve, range(plan.problems)):
            total += importance
            progress.advance(1)
    return total / plan.problems


def _tightness(data: LabelledFeatures, rows: Tensor) -> dict[str, float]:
    parts = {name: columns for name, (_, columns) in by_backbone(data.blocks).items()} | {"full library": slice(None)}
    classes = Classes(data.labels)
    return {name: davies_bouldin(rows[:, columns], classes) for name, columns in parts.items()}
