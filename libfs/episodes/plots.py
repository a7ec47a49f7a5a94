"""Figures for `compare`, `analyze` and `train`."""

import os
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from libfs.episodes.analysis import Analysis
from libfs.episodes.comparison import BEST, FULL, HARD, SOFT, WORST, Comparison
from libfs.episodes.results import Result
from libfs.figures import drawing
from libfs.training.catalog import METHODS
from libfs.training.learner import Learner


def plot_comparison(comparison: Comparison, path: str | os.PathLike[str]) -> None:
    """Accuracy against ways, with a panel for each source and number of shots."""
    panels: dict[tuple[int | None, str], dict[str, list[Result]]] = {}
    for result in comparison:
        if result.head in (WORST, BEST, HARD, SOFT, FULL) or result.head.startswith(("library ", "learner ")):
            panels.setdefault((result.shots, result.protocol["source"]), {}).setdefault(result.head, []).append(result)
    shots, sources = (list(dict.fromkeys(values)) for values in zip(*panels))
    with drawing(path, 1.8 + 3.2 * len(sources), 2.8 * len(shots)) as figure:
        grid = figure.subplots(len(shots), len(sources), squeeze=False)
        for (shot, source), lines in panels.items():
            axes = grid[shots.index(shot), sources.index(source)]
            for name, own in lines.items():
                ways, accuracy, interval = zip(*sorted((r.ways, r.accuracy, r.interval) for r in own))
                axes.errorbar(ways, accuracy, interval, label=name, marker="o", markersize=3, linewidth=1.2, capsize=2)
            ticks = sorted({result.ways for own in lines.values() for result in own if result.ways})
            axes.set(title=f"{source}, {shot}-shot", xlabel="ways", ylabel="accuracy (%)", xticks=ticks)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)


def plot_analysis(analysis: Analysis, path: str | os.PathLike[str]) -> None:
    names = list(analysis.sources)
    with drawing(path, max(12, 3 * len(names)), 7) as figure:
        top, bottom = figure.subfigures(2, 1, squeeze=False)[:, 0]
        for axes, (name, own) in zip(top.subplots(1, len(names), squeeze=False)[0], analysis.sources.items()):
            axes.scatter(own.all_data, own.one_shot, s=2, alpha=0.3, linewidths=0, rasterized=True)
            axes.set(
                title=f"{name}: r = {own.correlation:.2f}", xlabel="importance, all data", ylabel="importance, 1-shot"
            )
        overlap, shares, tightness = bottom.subplots(1, 3)
        indices = np.array([[analysis.jaccard(a, b) for b in names] for a in names])
        overlap.imshow(indices, vmin=0, vmax=2, cmap="Blues")
        overlap.set_xticks(range(len(names)), names, rotation=30, ha="right")
        overlap.set_yticks(range(len(names)), names)
        overlap.set_title("Jaccard index of the top 20% (chance 0.11)")
        for (row, column), value in np.ndenumerate(indices):
            overlap.text(column, row, f"{value:.2f}", ha="center", va="center")
        _bars(shares, {name: analysis.shares(name) for name in names}, "Share of each backbone in the top 20% (%)")
        _bars(tightness, {name: own.davies_bouldin for name, own in analysis.sources.items()}, "Davies-Bouldin index")
        bottom.legend(*shares.get_legend_handles_labels(), loc="outside right center", frameon=False)


def plot_learning_curve(learner: Learner, path: str | os.PathLike[str]) -> None:
    """The training loss and accuracy at each check, the validation score, and the model that was kept."""
    curve = {key: [point[key] for point in learner.history] for key in learner.history[0]}
    pretraining = METHODS[learner.training["method"]].kind == "pretraining"
    titles = ["training loss", "accuracy (%)", *["Davies-Bouldin index"] * (pretraining and "validation" in curve)]
    with drawing(path, 1.5 + 3.2 * len(titles), 2.8) as figure:
        panels = figure.subplots(1, len(titles))
        panels[0].plot(curve["episode"], curve["loss"], ".-", label="training")
        panels[1].plot(curve["episode"], curve["accuracy"], ".-")
        if "validation" in curve:
            panels[-1].plot(curve["episode"], curve["validation"], ".-C1", label="validation")
            panels[-1].axvline(learner.training["selected"]["episode"], color="grey", linestyle=":", label="kept")
        for axes, title in zip(panels, titles):
            axes.set(xlabel="batches" if pretraining else "episodes", ylabel=title)
        figure.suptitle(f"{learner.training['method']} on {', '.join(learner.training['backbones'])}")
        figure.legend(loc="outside right center", frameon=False)


def _bars(axes: Axes, values: Mapping[str, Mapping[str, float]], title: str) -> None:
    width = 0.8 / len(values)
    for index, (name, own) in enumerate(values.items()):
        axes.bar(np.arange(len(own)) + (index + 0.5) * width - 0.4, list(own.values()), width, label=name)
    axes.set_xticks(range(len(own)), list(own), rotation=30, ha="right")
    axes.set_title(title)
