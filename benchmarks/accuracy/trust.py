"""Calibration, unknowns and suggestions of the default model, on random tasks.

    python -m benchmarks.accuracy.trust FOLDER... [--part calibration|unknowns|suggestions] [--tasks 100]

Tasks use the held-out half of a set's classes, or all of them where that half is too small.
"""

import argparse
from collections.abc import Iterator
from functools import cache

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

import libfs
from benchmarks.common.measuring import features_of, held_out, publish
from libfs.episodes.labelled import LabelledFeatures
from libfs.episodes.results import Estimate
from libfs.episodes.samplers import Classes, FixedSampler
from libfs.labelling.choosing import choose, sketch
from libfs.model.examples import LabelledImages, directions_of
from libfs.model.metrics import Evaluation

TASKS = [(ways, shots) for shots in (1, 5) for ways in (2, 10, 50)]


@cache
def data_of(folder: str) -> LabelledFeatures:
    half = held_out(folder)
    return features_of(half if len(set(half.labels)) >= 50 else libfs.read_source(folder), "default")


def draw(data: LabelledFeatures, ways: int, shots: int, queries: int, count: int) -> Iterator[tuple[np.ndarray, ...]]:
    for batch in FixedSampler(ways, shots, queries).sample(Classes(data.labels), count, seed=0):
        for support, query, truth in zip(batch.support, batch.query, batch.query_labels):
            yield support, batch.support_labels, query, truth


def examples_of(data: LabelledFeatures, rows: np.ndarray, labels: np.ndarray) -> LabelledImages:
    count = len(rows)
    return LabelledImages.of(
        data.features.numpy()[rows], data.blocks, labels, np.arange(count), [""] * count, [bytes(32)] * count
    )


def calibration(folders: list[str], count: int) -> None:
    rows = []
    for folder in folders:
        data, errors = data_of(folder), []
        features, head = data.features.numpy(), libfs.heads.make("auto", blocks=data.blocks)
        for ways, shots in TASKS:
            tasks = list(draw(data, ways, shots, 15 if ways < 50 else 3, count))
            found = np.concatenate(
                [head.fit(features[s], labels).predict_proba(features[q]) for s, labels, q, _ in tasks]
            )
            truth = np.concatenate([task[3] for task in tasks])
            errors.append(Evaluation([], truth, found.argmax(1), found.max(1), np.arange(len(truth))).calibration_error)
        rows.append([held_out(folder).name, *(f"{error:.3f}" for error in errors)])
    publish(["set", *(f"{ways} classes, {shots}-shot" for ways, shots in TASKS)], rows)


def unknowns(folders: list[str], count: int) -> None:
    """Each cell: known images lost, images of the worst other set rejected, and AUROC for the set's unseen classes."""
    random, rows = np.random.default_rng(0), []
    directions = {folder: directions_of(data_of(folder).features.numpy(), data_of(folder).blocks) for folder in folders}
    tasks = [(ways, shots) for shots in (1, 5) for ways in (2, 10, 25)]
    for folder in folders:
        data, cells = data_of(folder), []
        others = [
            own[random.choice(len(own), 200, replace=False)] for other, own in directions.items() if other != folder
        ]
        for ways, shots in tasks:
            figures = []
            for support, labels, query, _ in draw(data, ways, shots, 5, count):
                examples = examples_of(data, support, labels)
                strangers = random.choice(np.flatnonzero(~np.isin(data.labels, data.labels[support])), 50)
                known, floors = directions[folder][query[:50]], examples.floors(0.05)
                similarity, _ = examples.nearest(torch.cat([known, directions[folder][strangers]]))
                area = roc_auc_score(np.arange(len(similarity)) < len(known), similarity)
                figures.append(
                    [
                        area,
                        *(
                            examples.unfamiliar(own[random.choice(len(own), 30)], floors).mean()
                            for own in (known, *others)
                        ),
                    ]
                )
            area, lost, *rejected = np.mean(figures, 0)
            cells.append(f"{lost:.1%} / {min(rejected):.1%} / {area:.2f}")
        rows.append([held_out(folder).name, *cells])
    publish(["set", *(f"{ways} classes, {shots}-shot" for ways, shots in tasks)], rows)


def suggestions(folders: list[str], count: int) -> None:
    """20 classes, 15 of them with two labels at first. Two rounds add 20 labels each from a pool of 12 per class."""
    rows = []
    for folder in folders:
        data, random, scores = data_of(folder), np.random.default_rng(0), []
        features, head = data.features.numpy(), libfs.heads.make("auto", blocks=data.blocks, calibrate=False)
        for available, labels, test, _ in draw(data, 20, 14, 6, count // 4):
            first = available[(np.arange(len(labels)) % 14 < 2) & (labels < 15)]
            pool = np.setdiff1d(available, first)
            by_chance, advised = np.r_[first, random.choice(pool, 40, replace=False)], first
            for _ in range(2):
                pool = np.setdiff1d(pool, advised)
                probabilities = head.fit(features[advised], data.labels[advised]).predict_proba(features[pool])
                directions, labelled = sketch(features[pool], data.blocks), sketch(features[advised], data.blocks)
                advised = np.r_[advised, pool[choose(directions, labelled, probabilities, 20)]]
            scores.append(
                [
                    100 * head.fit(features[own], data.labels[own]).score(features[test], data.labels[test])
                    for own in (first, by_chance, advised)
                ]
            )
        before, chance, advice = np.array(scores).T
        rows.append(
            [
                held_out(folder).name,
                *(f"{own.mean():.1f}" for own in (before, chance, advice)),
                f"{Estimate.of(advice - chance):+}",
            ]
        )
    publish(["set", "at first", "random", "suggested", "suggested − random"], rows)


def main() -> None:
    parts = {"calibration": calibration, "unknowns": unknowns, "suggestions": suggestions}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--part", action="append", choices=list(parts))
    parser.add_argument("--tasks", type=int, default=100)
    arguments = parser.parse_args()
    for name in arguments.part or parts:
        parts[name](arguments.folders, arguments.tasks)


if __name__ == "__main__":
    main()
