"""`small` with `auto` against the paper's method: accuracy, ablations and transduction, on held-out classes.

    python -m benchmarks.accuracy.small FOLDER... [--part accuracy|ablation|transduction|plot]

Run `benchmarks.accuracy.reference` on the same folders first, unless its scores are stored already.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

import libfs
from benchmarks.accuracy.reference import SCORES
from benchmarks.common.measuring import FIVE_CNNS, features_of, held_out, publish, timed
from libfs._support.figures import drawing
from libfs.blocks import Block, block_slices
from libfs.episodes.labelled import LabelledFeatures
from libfs.episodes.results import Estimate, Result
from libfs.episodes.samplers import Classes, Episodes, FixedSampler, distinct
from libfs.heads import make


@cache
def data_of(folder: str, library: str) -> LabelledFeatures:
    return features_of(held_out(folder), FIVE_CNNS if library == "five CNNs" else library)


def references(folder: str) -> dict[int, Result]:
    stored = json.loads(SCORES.read_text())[held_out(folder).name]
    return {
        run["protocol"]["shots"]: Result("reference", run["protocol"], np.array(run["scores"]), 0) for run in stored
    }


def beside(reference: Result, data: LabelledFeatures, head: Any) -> Result:
    """The head on the reference's episodes."""
    task = {key: reference.protocol[key] for key in ("ways", "shots", "queries", "episodes")}
    (result,) = libfs.benchmark(data, head=head, **task)
    result.minus(reference)  # refuses other episodes
    return result


def error_ratios(folders: list[str], data: Callable[[str], LabelledFeatures], head: Any) -> list[float]:
    """Error over the reference's, as a geometric mean over the sets, at 1 and 5 shots."""
    ratios = []
    for folder in folders:
        rows, known = data(folder), references(folder)
        ratios.append([(100 - beside(known[k], rows, head).accuracy) / (100 - known[k].accuracy) for k in (1, 5)])
    return np.exp(np.log(ratios).mean(0)).tolist()


def accuracy(folders: list[str]) -> None:
    """Logistic regression gets the best of its penalties on the very episodes that score it."""
    rows = []
    for folder in folders:
        for shots, reference in references(folder).items():
            heads = (make_pipeline(Normalizer(), LogisticRegression(C=c, max_iter=1000)) for c in (1, 10, 100, 1000))
            logistic = max(
                (beside(reference, data_of(folder, "dinov2-small"), h) for h in heads), key=lambda r: r.accuracy
            )
            fast, small = (beside(reference, data_of(folder, library), "auto") for library in ("fast", "small"))
            figures = [f"{result.accuracy:.1f}" for result in (reference, logistic, fast, small)]
            rows.append(
                [reference.protocol["source"], shots, len(small.scores), *figures, f"{small.minus(reference):+}"]
            )
    publish(["set", "shots", "episodes", "reference", "logistic", "fast", "small", "small − reference"], rows)


def keeping(folder: str, keep: Callable[[Block], bool]) -> LabelledFeatures:
    data = data_of(folder, "small")
    kept = [(block, part) for block, part in zip(data.blocks, block_slices(data.blocks)) if keep(block)]
    return replace(
        data, features=torch.cat([data.features[:, part] for _, part in kept], 1), blocks=tuple(b for b, _ in kept)
    )


def ablation(folders: list[str]) -> None:
    small = partial(data_of, library="small")
    variants: dict[str, tuple[Callable[[str], LabelledFeatures], Any]] = {
        "small, auto": (small, "auto"),
        "without the label-free term": (small, make("auto", gate=0)),
        "without learned weights": (small, make("auto", steps=0)),
        "without covariances": (partial(keeping, keep=lambda block: "covariance" not in block.name), "auto"),
        "without the CNNs": (partial(keeping, keep=lambda block: "dinov2" in block.name), "auto"),
        "the class token alone": (partial(keeping, keep=lambda block: "/" not in block.name), "auto"),
        "small, mlp": (small, "mlp"),
        "fast, auto": (partial(data_of, library="fast"), "auto"),
        "five CNNs, auto": (partial(data_of, library="five CNNs"), "auto"),
        "five CNNs, mlp in the span": (partial(data_of, library="five CNNs"), "mlp"),
    }
    rows = [[name, *(f"{r:.3f}" for r in error_ratios(folders, *how))] for name, how in variants.items()]
    publish(["variant", "1 shot", "5 shots"], rows)


class OneClassSampler(FixedSampler):
    """All queries come from one class."""

    def sample(self, classes: Classes, episodes: int, seed: int) -> Iterator[Episodes]:
        random = np.random.default_rng(seed)
        chosen, counts = (
            distinct(np.full(episodes, len(classes.names)), self.ways, random),
            np.zeros((episodes, self.ways), int),
        )
        counts[:, 0] = self.queries
        yield classes.draw(chosen, np.full(self.ways, self.shots), counts, random)


def transduction(folders: list[str]) -> None:
    rows = []
    for shots in (1, 5):
        samplers = {
            "even, 15 each": FixedSampler(20, shots, 15),
            "Dirichlet(2), 5 each": FixedSampler(20, shots, 5, 2.0),
            "Dirichlet(0.3), 5 each": FixedSampler(20, shots, 5, 0.3),
            "15 of one class": OneClassSampler(20, shots, 15),
        }
        for name, sampler in samplers.items():
            peers = ["bd-cspn", "laplacianshot", "alpha-tim"] if name.startswith("even") and shots == 1 else []
            reports = [
                libfs.benchmark(
                    data_of(folder, "small"),
                    head=["auto", "auto-transductive", *peers],
                    sampler=sampler,
                    episodes=100,
                )
                for folder in folders
            ]
            for head in ("auto-transductive", *peers):
                gains = [report.find(head).scores - report.find("auto").scores for report in reports]
                rows.append(
                    [
                        shots,
                        name,
                        head,
                        *(f"{x.mean():+.1f}" for x in gains),
                        f"{Estimate.of(np.mean(gains, 0)):+}",
                    ]
                )
    publish(["shots", "queries", "head", *(held_out(folder).name for folder in folders), "mean"], rows)


def plot(folders: list[str], path: str) -> None:
    """The times are libfs's own, on the last folder's images."""
    images = held_out(folders[-1]).images[:96]
    with drawing(path, 7, 3.2) as figure:
        panels = figure.subplots(1, 2)
        for library in ("fast", "dinov2-small", "small", "five CNNs"):
            extractor = libfs.FeatureExtractor(FIVE_CNNS if library == "five CNNs" else library, cache=False)
            extractor.transform(images[:8])
            milliseconds = 1e3 * timed(partial(extractor.transform, images))[0] / len(images)
            for axes, shots in zip(panels, (1, 5)):
                known = [references(folder)[shots] for folder in folders]
                own = (
                    known
                    if library == "five CNNs"
                    else [beside(r, data_of(f, library), "auto") for r, f in zip(known, folders)]
                )
                mean = np.mean([result.accuracy for result in own])
                axes.plot(milliseconds, mean, "o")
                label = "five CNNs, MLP" if library == "five CNNs" else library
                axes.annotate(label, (milliseconds, mean), xytext=(0, 6), textcoords="offset points", ha="center")
                axes.set(title=f"20-way {shots}-shot", xlabel="extraction (ms per image)", ylabel="mean accuracy (%)")
                axes.margins(0.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--part", action="append", choices=["accuracy", "ablation", "transduction", "plot"])
    parser.add_argument("--plot", default="small.png")
    arguments = parser.parse_args()
    parts = {
        "accuracy": accuracy,
        "ablation": ablation,
        "transduction": transduction,
        "plot": partial(plot, path=arguments.plot),
    }
    for name in arguments.part or parts:
        parts[name](arguments.folders)


if __name__ == "__main__":
    main()
