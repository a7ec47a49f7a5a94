"""An evaluation as a picture."""

import os

import numpy as np

from libfs._support.figures import drawing
from libfs.model.metrics import Evaluation


def plot_evaluation(evaluation: Evaluation, path: str | os.PathLike[str]) -> None:
    """The confusion matrix beside the reliability plot."""
    count = len(evaluation.classes)
    side = min(16, 4.5 + 0.14 * count)
    with drawing(path, side + 4.5, side) as figure:
        matrix, reliability = figure.subplots(1, 2, width_ratios=[side - 1, 4])
        shares = evaluation.confusion / np.maximum(1, evaluation.confusion.sum(1, keepdims=True))
        matrix.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        matrix.set(title="Confusion matrix", xlabel="predicted", ylabel="true")
        if count <= 100:
            size = 9 if count <= 20 else 6
            matrix.set_xticks(range(count), evaluation.classes, rotation=90 if count > 6 else 30, fontsize=size)
            matrix.set_yticks(range(count), evaluation.classes, fontsize=size)
            for row, column in zip(*evaluation.confusion.nonzero()):
                colour = "white" if shares[row, column] > 0.5 else "black"
                tally = evaluation.confusion[row, column]
                matrix.text(column, row, tally, ha="center", va="center", color=colour, fontsize=size - 1)
        images, confidence, right = zip(*evaluation.reliability)
        reliability.plot([0, 1], [0, 1], color="0.7", linestyle="--")
        reliability.plot(confidence, right, marker="o", clip_on=False)
        for count_in_bin, x, y in zip(images, confidence, right):
            reliability.annotate(f"{count_in_bin:,}", (x, y), xytext=(4, -11), textcoords="offset points", fontsize=7)
        title = f"Reliability, with images per bin (error {evaluation.calibration_error:.3f})"
        reliability.set(
            title=title, xlabel="confidence", ylabel="share right", xlim=(0, 1.02), ylim=(0, 1.02), aspect=1
        )
