"""One class against everything else: libfs against the distance to the nearest example in SigLIP 2's embedding.

    python -m benchmarks.accuracy.one_class FOLDER [--tasks 10]

FOLDER holds neu-steel (each class in turn is the known one), elpv (sound cells against cracked ones of the same kind)
and tiles (sound against defective). No tile is both an example and a test image.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

import libfs
from benchmarks.common.measuring import publish


def problems(folder):
    """Each set's table, and its pairs of a known class and the classes to tell from it."""
    steel = libfs.read_source(folder / "neu-steel")
    yield "neu-steel", steel, [(name, set(steel.labels) - {name}) for name in sorted(set(steel.labels))]
    yield (
        "elpv",
        libfs.read_source(folder / "elpv"),
        [(f"{kind}_ok", {f"{kind}_defective"}) for kind in ("mono", "poly")],
    )
    tiles = libfs.read_source(folder / "tiles" / "labels.csv")
    yield "tiles", tiles, [("Free", set(tiles.labels) - {"Free"})]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tasks", type=int, default=12)
    arguments = parser.parse_args()

    lines = []
    for name, table, pairs in problems(arguments.folder):
        images, labels = np.array(table.images), np.array(table.labels)
        groups = np.array(table.column("tile") or table.images)
        embeddings = normalize(libfs.FeatureExtractor("siglip2-base@224").transform(table)[:, :768])
        for size in (5, 20):
            random, figures = np.random.default_rng(0), []
            for known, others in pairs * arguments.tasks:
                ranks = dict(zip(np.unique(groups), random.permutation(len(np.unique(groups)))))
                support = sorted(np.flatnonzero(labels == known), key=lambda row: ranks[groups[row]])[:size]
                query = np.isin(labels, [known, *others]) & ~np.isin(groups, groups[support])
                model = libfs.FewShotClassifier().fit(images[support].tolist(), labels[support], groups[support])
                records = list(model.classify(images[query].tolist()))
                is_known, rejected = labels[query] == known, np.array([record["label"] is None for record in records])
                nearest = (embeddings[query] @ embeddings[support].T).max(1)
                areas = [
                    roc_auc_score(is_known, x) for x in (nearest, model.predict_proba(images[query].tolist())[:, 0])
                ]
                figures.append([*areas, rejected[~is_known].mean(), rejected[is_known].mean()])
            lines.append([name, size, *(f"{figure:.1f}" for figure in 100 * np.mean(figures, 0))])
    publish(["set", "examples", "AUROC, SigLIP 2", "AUROC, libfs", "others caught", "known lost"], lines)


if __name__ == "__main__":
    main()
