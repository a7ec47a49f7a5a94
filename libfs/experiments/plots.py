"""Figures for `compare` and `analyze`."""

import os
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from libfs._support.figures import drawing
from libfs.episodes.results import Result
from libfs.experiments.analysis import Analysis
from libfs.experiments.comparison import BEST, FULL, HARD, SOFT, WORST, Comparison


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


def _bars(axes: Axes, values: Mapping[str, Mapping[str, float]], title: str) -> None:
    width = 0.8 / len(values)
    for index, (name, own) in enumerate(values.items()):
        axes.bar(np.arange(len(own)) + (index + 0.5) * width - 0.4, list(own.values()), width, label=name)
    axes.set_xticks(range(len(own)), list(own), rotation=30, ha="right")
    axes.set_title(title)
