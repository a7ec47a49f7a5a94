"""`libfs.analyze`: which features and backbones matter. Chowdhury et al., ICCV 2021, section 5."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from libfs import __version__
from libfs._support.progress import Progress
from libfs._support.streams import cpu_streams, stream_count
from libfs._support.tables import Table
from libfs.blocks import Block, by_backbone
from libfs.episodes.data import Data, gather
from libfs.episodes.samplers import Classes, check_count
from libfs.episodes.selection import ClassNames
from libfs.episodes.separation import davies_bouldin
from libfs.errors import LibfsError
from libfs.extractors.naming import BackboneNames
from libfs.features.passes import Settings
from libfs.heads.adam import Adam
from libfs.heads.geometry import balance_blocks, inner, uniform

_BATCH, _RATE = 200, 1e-3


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
        names, backbones = list(self.sources), list(by_backbone(self.blocks))
        return {
            "Correlation of 1-shot and all-data weights": Table(
                ["source", "Pearson r"], [[name, f"{own.correlation:.3f}"] for name, own in self.sources.items()]
            ),
            "Jaccard index of the top 20% (chance: 0.111)": Table(
                ["source", *names], [[a, *(f"{self.jaccard(a, b):.3f}" for b in names)] for a in names]
            ),
            "Share of each backbone in the top 20% (%)": Table(
                ["source", *backbones], [[name, *(f"{v:.1f}" for v in self.shares(name).values())] for name in names]
            ),
            "Davies-Bouldin index (lower is tighter)": Table(
                ["source", *backbones, "full library"],
                [[name, *(f"{v:.2f}" for v in own.davies_bouldin.values())] for name, own in self.sources.items()],
            ),
        }

    def to_markdown(self) -> str:
        return "\n".join(f"{title}\n\n{table.to_markdown()}" for title, table in self.tables().items())

    def to_json(self) -> str:
        sources = {
            name: {
                "correlation": own.correlation,
                "jaccard": {other: self.jaccard(name, other) for other in self.sources},
                "shares": self.shares(name),
                "davies_bouldin": own.davies_bouldin,
                "one_shot": own.one_shot.tolist(),
                "all_data": own.all_data.tolist(),
            }
            for name, own in self.sources.items()
        }
        return json.dumps({"libfs_version": __version__, "settings": self.settings, "sources": sources}) + "\n"

    def __repr__(self) -> str:
        return "\n\n".join(f"{title}\n{table.to_text()}" for title, table in self.tables().items())


def analyze(
    sources: Mapping[str, Any] | Sequence[Any],
    *,
    ways: int = 40,
    problems: int = 50,
    epochs: int = 200,
    seed: int = 0,
    blocks: Sequence[Block] | None = None,
    classes: ClassNames | None = None,
    library: BackboneNames | None = None,
    settings: Settings | None = None,
) -> Analysis:
    """Fit unpenalised linear layers to random problems, with one image per class and with all of them.

    `sources` is a list of folders, CSV or feature files, or a dict of them or of (features, labels) by name.
    """
    for name, value, least in (("ways", ways, 2), ("problems", problems, 1), ("epochs", epochs, 1), ("seed", seed, 0)):
        check_count(name, value, least)
    settings = settings or Settings()
    if not isinstance(sources, Mapping):
        sources = {str(source): source for source in (sources if isinstance(sources, list | tuple) else [sources])}
    gathered = {}
    for name, source in sources.items():
        features, labels = source if isinstance(source, tuple) else (source, None)
        gathered[name] = gather(
            features,
            labels,
            lambda own: own.require_ways(ways),
            blocks=blocks,
            classes=classes,
            library=library,
            settings=settings,
        )
    if len({(data.blocks, repr(data.origin.get("backbones"))) for data in gathered.values()}) != 1:
        raise LibfsError("analyze needs one or more sources, all with the same backbones. Name them with --library.")
    found = {}
    for name, data in gathered.items():
        rows = balance_blocks(data.on(settings.device), data.blocks)
        with Progress(name, 2 * problems, "problems", settings.progress) as bar:
            one_shot, all_data = (
                _importance(
                    rows, Classes(data.labels), ways, epochs, [(seed, kind, i) for i in range(problems)], kind == 0, bar
                )
                for kind in (0, 1)
            )
        found[name] = Importance(one_shot, all_data, _tightness(data, rows))
    record = {"ways": ways, "problems": problems, "epochs": epochs, "seed": seed}
    return Analysis(found, data.blocks, record | {"sources": [data.origin for data in gathered.values()]})


def fit_linear(rows: Tensor, labels: Tensor, epochs: int, generator: torch.Generator) -> Tensor:
    """The weights [c, d] after Adam on the cross-entropy, in shuffled batches."""
    targets = F.one_hot(labels).to(rows)
    classes, d = targets.shape[1], rows.shape[1]
    weights, bias = uniform((classes, d), d, generator, rows), uniform((classes,), d, generator, rows)
    optimiser = Adam([weights, bias], _RATE)
    for _ in range(epochs):
        for batch in torch.randperm(len(rows), generator=generator).to(rows.device, non_blocking=True).split(_BATCH):
            inputs = rows.index_select(0, batch)
            error = ((inner(inputs, weights) + bias).softmax(1) - targets[batch]) / len(batch)
            optimiser.step([error.T @ inputs, error.sum(0)])
    return weights


def _importance(
    features: Tensor,
    classes: Classes,
    ways: int,
    epochs: int,
    seeds: list[tuple[int, ...]],
    one_shot: bool,
    progress: Progress,
) -> np.ndarray:
    members = classes.members()

    def solve(seed: tuple[int, ...]) -> np.ndarray:
        random = np.random.default_rng(seed)
        chosen = [members[i] for i in random.choice(len(members), ways, replace=False)]
        chosen = [random.choice(rows, 1) for rows in chosen] if one_shot else chosen
        labels = torch.from_numpy(np.repeat(np.arange(ways), [len(rows) for rows in chosen]))
        generator = torch.Generator().manual_seed(int(random.integers(2**31)))
        return fit_linear(features[np.concatenate(chosen)], labels, epochs, generator).abs().sum(0).cpu().numpy()

    total = np.zeros(features.shape[1])
    with cpu_streams(stream_count(len(seeds)) if features.device.type == "cpu" else 1) as pool:
        for importance in pool.map(solve, seeds):
            total += importance
            progress.advance(1)
    return total / len(seeds)


def _tightness(data: Data, rows: Tensor) -> dict[str, float]:
    columns = {name: own for name, (_, own) in by_backbone(data.blocks).items()} | {"full library": slice(None)}
    classes = Classes(data.labels)
    return {name: davies_bouldin(rows[:, own], classes) for name, own in columns.items()}
