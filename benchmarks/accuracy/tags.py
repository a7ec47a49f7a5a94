"""Several labels per image: libfs against one logistic regression per tag on SigLIP 2's embedding.

    python -m benchmarks.accuracy.tags LABELS.csv [--tasks 30] [--views]

Logistic regression gets the best of its penalties on the very tasks that score it.
"""

import argparse

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import normalize

import libfs
from benchmarks.common.measuring import publish
from libfs.data.tags import read_tags, tag_matrix
from libfs.extractors.backbone import blocks_of
from libfs.features.names import name_embeddings
from libfs.features.planning import choose_backbones
from libfs.features.rows import load_rows
from libfs.features.views import VIEWS, load_views
from libfs.heads.auto.tags import TAG_THRESHOLD, AutoTags
from libfs.heads.auto.views import Views

PENALTIES = (0.1, 1, 10, 100, 1000)
VIEWED_POOL = 100


def draw(truth, pool, size, count):
    """Random examples, among which every tag occurs."""
    random, tasks = np.random.default_rng(0), []
    while len(tasks) < count:
        support = random.choice(pool, size, replace=False)
        if truth[support].any(0).all():
            tasks.append((support, np.setdiff1d(np.arange(len(truth)), support)))
    return tasks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("labels")
    parser.add_argument("--tasks", type=int, default=30)
    parser.add_argument("--views", action="store_true", help=f"Draw from {VIEWED_POOL} images that have views.")
    arguments = parser.parse_args()

    settings, backbones = libfs.Settings(), choose_backbones("default", [])
    rows = load_rows(read_tags(arguments.labels).labelled(), backbones, settings)
    tags, truth = tag_matrix(rows.table, rows.positions)
    names = dict(enumerate(name_embeddings(backbones, dict.fromkeys(tags), settings).values()))
    embeddings = normalize(rows.features[:, : backbones[0].outputs[0].width])
    pool = np.arange(len(truth))
    if arguments.views:
        pool = np.sort(sorted(pool, key=rows.keys.__getitem__)[:VIEWED_POOL])
        viewed = torch.from_numpy(load_views(rows, backbones, settings, pool.tolist()).features)

    def ours(support, query, names=names):
        views = None
        if arguments.views and len(support):
            by_kind = viewed[np.searchsorted(pool, support)].unbind(1)
            views = Views(np.arange(len(support)), dict(zip(VIEWS, by_kind)))
        head = AutoTags(blocks=blocks_of(backbones)).fit(rows.features[support], truth[support], None, names, views)
        return head.predict_proba(rows.features[query])

    def logistic(penalty):
        model = OneVsRestClassifier(LogisticRegression(C=penalty, max_iter=1000))
        return lambda support, query: model.fit(embeddings[support], truth[support]).predict_proba(embeddings[query])

    def score(method, tasks):
        figures = []
        for support, query in tasks:
            found = method(support, query)
            decided = found >= TAG_THRESHOLD
            excess = np.maximum(found, 1 - found).mean() - (decided == truth[query]).mean()
            f1 = f1_score(truth[query], decided, average="macro", zero_division=0)
            figures.append([average_precision_score(truth[query], found), f1, excess])
        return 100 * np.mean(figures, 0)

    lines = [[0, "libfs, names alone", *score(ours, [(pool[:0], np.arange(len(truth)))]).round(1), ""]]
    for size in (20, 50):
        tasks = draw(truth, pool, size, arguments.tasks)
        rival = max((score(logistic(penalty), tasks) for penalty in PENALTIES), key=lambda figures: figures[0])
        without_names = score(lambda support, query: ours(support, query, None), tasks)
        for title, figures in [
            ("logistic", rival),
            ("libfs, --no-names", without_names),
            ("libfs", score(ours, tasks)),
        ]:
            lines.append([size, title, *figures.round(1), f"{(100 - figures[0]) / (100 - rival[0]):.2f}"])
    publish(["labelled", "method", "mean average precision", "F1", "overconfidence", "shortfall ratio"], lines)


if __name__ == "__main__":
    main()
