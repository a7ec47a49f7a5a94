"""The figure for `train`."""

import os

from libfs._support.figures import drawing
from libfs.training.catalog import METHODS
from libfs.training.learner import Learner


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
