"""An evaluation as a picture."""

import os

import numpy as np
from sklearn.metrics import precision_recall_curve

from libfs._support.figures import drawing
from libfs.model.metrics import Evaluation
from libfs.model.presence_metrics import OneClassEvaluation, TagEvaluation

_MOST_CURVES = 10


def plot_evaluation(evaluation: Evaluation | TagEvaluation | OneClassEvaluation, path: str | os.PathLike[str]) -> None:
    if isinstance(evaluation, TagEvaluation):
        _plot_tags(evaluation, path)
    elif isinstance(evaluation, OneClassEvaluation):
        _plot_one_class(evaluation, path)
    else:
        _plot_classes(evaluation, path)


def _plot_tags(evaluation: TagEvaluation, path: str | os.PathLike[str]) -> None:
    """Precision against recall for the commonest tags, with a dot where the model decides."""
    scores = evaluation.per_tag
    columns = sorted(np.flatnonzero(evaluation.truth.any(0)), key=lambda column: -scores[column].images)[:_MOST_CURVES]
    with drawing(path, 6, 5) as figure:
        axes = figure.subplots()
        curves = []
        for column in columns:
            precision, recall, _ = precision_recall_curve(
                evaluation.truth[:, column], evaluation.probabilities[:, column]
            )
            curves += axes.plot(100 * recall, 100 * precision, drawstyle="steps-post")
            score = scores[column]
            if score.recall is not None and score.precision is not None:
                axes.plot(score.recall, score.precision, "o", color=curves[-1].get_color())
        axes.legend(curves, [scores[column].name for column in columns], loc="lower left")
        axes.set(title="Each tag, and where the model decides", xlabel="recall (%)", ylabel="precision (%)")
        axes.set(xlim=(0, 102), ylim=(0, 102))


def _plot_one_class(evaluation: OneClassEvaluation, path: str | os.PathLike[str]) -> None:
    """The scores of the class's images beside those of the others."""
    with drawing(path, 6, 4) as figure:
        axes = figure.subplots()
        scores = [evaluation.scores[evaluation.truth], evaluation.scores[~evaluation.truth]]
        axes.hist(scores, bins=20, range=(0, 1), label=[f"labelled {evaluation.name}", "others"])
        axes.legend()
        axes.set(title="Scores", xlabel="score", ylabel="images")


def _plot_classes(evaluation: Evaluation, path: str | os.PathLike[str]) -> None:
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
