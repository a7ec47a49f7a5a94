"""The figure for `train`."""

import os
from typing import Any

from libfs._support.figures import drawing
from libfs.training.catalog import METHODS
from libfs.training.learner import Learner


def plot_learning_curve(learner: Learner, path: str | os.PathLike[str]) -> None:
    """The training loss and accuracy, the validation score at each check, and the model that was kept."""
    is_pretraining = METHODS[learner.training["method"]].kind == "pretraining"
    is_validated = "validation" in learner.history[0]
    titles = ["training loss", "accuracy (%)"]
    if is_pretraining and is_validated:
        titles.append("Davies-Bouldin index")
    with drawing(path, 1.5 + 3.2 * len(titles), 2.8) as figure:
        panels = figure.subplots(1, len(titles), sharex=True)
        panels[0].plot(*_series(learner.curve, "loss"), ".-", label="training")
        panels[1].plot(*_series(learner.curve, "accuracy"), ".-")
        if is_validated:
            panels[-1].plot(*_series(learner.history, "validation"), "o-C1", markersize=4, label="validation")
            panels[-1].axvline(learner.training["selected"]["episode"], color="grey", linestyle=":", label="kept")
        for axes, title in zip(panels, titles):
            axes.set(xlabel="batches" if is_pretraining else "episodes", ylabel=title)
            axes.set_xlim(0, 1.05 * learner.history[-1]["episode"])
            axes.locator_params("x", integer=True, nbins=5)
        figure.suptitle(f"{learner.training['method']} on {', '.join(learner.training['backbones'])}")
        figure.legend(loc="outside right center", frameon=False)


def _series(points: list[dict[str, Any]], measure: str) -> tuple[list[int], list[float]]:
    return [point["episode"] for point in points], [point[measure] for point in points]
