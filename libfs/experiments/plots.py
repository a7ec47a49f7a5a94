"""Figures for `compare` and `analyze`."""

import os
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from libfs._support.figures import drawing
from libfs.episodes.results import Result
from libfs.experiments.analysis import Analysis
from libfs.experiments.comparison import BEST, FULL, HARD, SOFT, WORST, Comparison

_ByName = dict[str, list[Result]]
_INCHES_PER_LETTER = 0.075


def plot_comparison(comparison: Comparison, path: str | os.PathLike[str]) -> None:
    """A panel for each source and number of shots: accuracy against ways or, at a single way, by name."""
    panels: dict[tuple[int | None, str], _ByName] = {}
    for result in comparison:
        if result.head in (WORST, BEST, HARD, SOFT, FULL) or result.head.startswith(("library ", "learner ")):
            panel = panels.setdefault((result.shots, result.protocol["source"]), {})
            panel.setdefault(result.head, []).append(result)
    shot_counts = list(dict.fromkeys(shots for shots, _ in panels))
    sources = list(dict.fromkeys(source for _, source in panels))
    names = list(dict.fromkeys(name for panel in panels.values() for name in panel))
    has_one_way = len({result.ways for result in comparison}) == 1

    margin = 0.6 + _INCHES_PER_LETTER * max(map(len, names))
    panel_height = max(2.8, 0.8 + 0.25 * len(names))
    with drawing(path, margin + 3.4 * len(sources), panel_height * len(shot_counts)) as figure:
        grid = figure.subplots(len(shot_counts), len(sources), squeeze=False, sharey=has_one_way)
        for (shots, source), panel in panels.items():
            axes = grid[shot_counts.index(shots), sources.index(source)]
            if has_one_way:
                _accuracy_by_name(axes, panel)
                axes.set_title(f"{source}, {comparison[0].ways}-way {shots}-shot")
            else:
                _accuracy_against_ways(axes, panel)
                axes.set_title(f"{source}, {shots}-shot")
        if not has_one_way:
            figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)


def _accuracy_by_name(axes: Axes, panel: _ByName) -> None:
    for row, (result,) in enumerate(panel.values()):
        axes.errorbar(result.accuracy, row, xerr=result.interval, marker="o", markersize=4, capsize=2)
        axes.annotate(f"{result.accuracy:.1f}", (result.accuracy, row), (0, 4), textcoords="offset points", ha="center")
    axes.set_yticks(range(len(panel)), list(panel))
    axes.set(xlabel="accuracy (%)", ylim=(len(panel) - 0.5, -0.7))


def _accuracy_against_ways(axes: Axes, panel: _ByName) -> None:
    for name, results in panel.items():
        ways, accuracy, interval = zip(*sorted((result.ways, result.accuracy, result.interval) for result in results))
        axes.errorbar(ways, accuracy, interval, label=name, marker="o", markersize=3, linewidth=1.2, capsize=2)
    ticks = sorted(result.ways for result in panel[FULL] if result.ways)
    axes.set(xlabel="ways", ylabel="accuracy (%)", xticks=ticks)


def plot_analysis(analysis: Analysis, path: str | os.PathLike[str]) -> None:
    """Each source's importances above, and the overlaps, shares and tightness below."""
    names = list(analysis.sources)
    with drawing(path, max(12, 3 * len(names)), 7) as figure:
        top, bottom = figure.subfigures(2, 1, squeeze=False)[:, 0]
        for axes, name in zip(top.subplots(1, len(names), squeeze=False)[0], names):
            importance = analysis.sources[name]
            axes.scatter(importance.all_data, importance.one_shot, s=2, alpha=0.3, linewidths=0, rasterized=True)
            axes.set_title(f"{name}: r = {importance.correlation:.2f}")
            axes.set(xlabel="importance, all data", ylabel="importance, 1-shot")
        overlap, shares, tightness = bottom.subplots(1, 3)
        indices = np.array([[analysis.jaccard(a, b) for b in names] for a in names])
        overlap.imshow(indices, vmin=0, vmax=2, cmap="Blues")
        overlap.set_xticks(range(len(names)), names, rotation=30, ha="right")
        overlap.set_yticks(range(len(names)), names)
        overlap.set_title("Jaccard index of the top 20% (chance 0.11)")
        for (row, column), value in np.ndenumerate(indices):
            overlap.text(column, row, f"{value:.2f}", ha="center", va="center")
        _bars(shares, {name: analysis.shares(name) for name in names}, "Share of each backbone in the top 20% (%)")
        _bars(tightness, {name: analysis.sources[name].davies_bouldin for name in names}, "Davies-Bouldin index")
        bottom.legend(*shares.get_legend_handles_labels(), loc="outside right center", frameon=False)


def _bars(axes: Axes, values: Mapping[str, Mapping[str, float]], title: str) -> None:
    width = 0.8 / len(values)
    for index, (source, by_backbone) in enumerate(values.items()):
        places = np.arange(len(by_backbone)) + (index + 0.5) * width - 0.4
        axes.bar(places, list(by_backbone.values()), width, label=source)
    axes.set_xticks(range(len(by_backbone)), list(by_backbone), rotation=30, ha="right")
    axes.set_title(title)
