"""Simulated labelling: the accuracy that each way of choosing images reaches, and how honest `libfs.estimate` is.

    python -m benchmarks.accuracy.labelling FOLDER [--part choice|skewed] [--set NAME]... [--repeats 10]

FOLDER holds the field sets and cifar100. Of each class's 20 images, 14 are the pool to label and 6 are for scoring.
Labelling starts from nothing, and each round adds as many labels as there are classes. The model is the `auto` head on
the whole default library, without views. The estimate is compared with the accuracy on all images that have no label.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize

import libfs
from benchmarks.common.field_sets import FIELD_SETS, IMAGES_PER_CLASS, features_of
from benchmarks.common.measuring import publish
from benchmarks.common.spans import in_span
from libfs.blocks import block_slices
from libfs.episodes.results import Estimate
from libfs.features.names import name_embeddings
from libfs.features.planning import choose_backbones
from libfs.labelling.choosing import choose, doubt_of, sketch
from libfs.model.estimation import estimate_from
from libfs.model.examples import directions_of

POOL_PER_CLASS = 14
BUDGETS = (1, 2, 3, 5, 8)
SKEW = 20
SKEWED_ROUND = 10


class ImageSet:
    """A set's features, and the models that learn from some of its rows. Each gives probabilities for all rows."""

    def __init__(self, folder, name, cache_folder):
        features, labels, blocks = features_of(folder, name, cache=cache_folder)
        classes = list(dict.fromkeys(labels))
        self.class_count = len(classes)
        self.labels = np.array([classes.index(label) for label in labels])
        self.sketches = sketch(features, blocks)
        self.directions = np.linalg.qr(directions_of(features, blocks).numpy().T, mode="r").T
        text_columns = next(part for block, part in zip(blocks, block_slices(blocks)) if block.matches_text)
        self.embeddings = normalize(features[:, text_columns])
        self.features, self.blocks = in_span(features, blocks)
        names = name_embeddings(choose_backbones(None, []), dict.fromkeys(classes), libfs.Settings(cache=cache_folder))
        self.names = dict(enumerate(names.values()))

    def with_names(self, rows):
        head = libfs.heads.Auto(blocks=self.blocks).fit(self.features[rows], self.labels[rows], names=self.names)
        return head.predict_proba(self.features)

    def without_names(self, rows):
        return self._plain(libfs.heads.Auto(blocks=self.blocks), self.features, rows)

    def probe(self, rows):
        return self._plain(libfs.heads.make("ridge"), self.embeddings, rows)

    def _plain(self, head, features, rows):
        """Only the classes that have a label can be guessed."""
        found = np.unique(self.labels[rows])
        probabilities = np.zeros((len(features), self.class_count))
        if len(found) > 1:
            probabilities[:, found] = head.fit(features[rows], self.labels[rows]).predict_proba(features)
        else:
            probabilities[:, found] = 1
        return probabilities


# Each way of choosing gives the positions in the shuffled pool that are labelled after `count` more.


def by_libfs(images, pool, labelled, guesses, count):
    return labelled + choose(images.sketches[pool], labelled, guesses()[pool], count)


def at_random(images, pool, labelled, guesses, count):
    return list(range(min(len(pool), len(labelled) + count)))


def by_margin(images, pool, labelled, guesses, count):
    order = np.argsort(-doubt_of(guesses()[pool]), kind="stable").tolist()
    return labelled + [position for position in order if position not in labelled][:count]


def by_k_means(images, pool, labelled, guesses, count):
    """It knows the whole budget in advance: each round starts afresh, and earlier labels are not counted."""
    clusters = KMeans(min(len(pool), len(labelled) + count), n_init=3, random_state=0)
    distances = clusters.fit_transform(images.directions[pool])
    is_member = clusters.labels_[:, None] == np.arange(distances.shape[1])
    return np.where(is_member, distances, np.inf).argmin(0).tolist()


METHODS = {
    "libfs": (by_libfs, ImageSet.with_names),
    "random": (at_random, ImageSet.with_names),
    "margin sampling": (by_margin, ImageSet.with_names),
    "k-means centres": (by_k_means, ImageSet.with_names),
    "libfs, no names": (by_libfs, ImageSet.without_names),
    "probe, random": (at_random, ImageSet.probe),
}
ESTIMATED = ("libfs", "random", "libfs, no names")


class Round(NamedTuple):
    rows: np.ndarray  # those that have a label
    guesses: Callable[[], np.ndarray]  # fits on them when first called, and gives the probabilities


def rounds(images, pool, method, size):
    chooser, model = METHODS[method]

    def after(labelled):
        rows = pool[labelled]
        return Round(rows, cache(lambda: model(images, rows)))

    labelled, latest = [], after([])
    while len(labelled) < len(pool):
        labelled = chooser(images, pool, labelled, latest.guesses, size)
        latest = after(labelled)
        yield latest


def shuffled_classes(images, random):
    return random.permuted(np.arange(len(images.labels)).reshape(-1, IMAGES_PER_CLASS), axis=1)


def estimate_figures(images, latest):
    """The error, its size, whether the interval holds, its width, and the share of the counts' intervals that hold."""
    probabilities, truth = (np.delete(values, latest.rows, 0) for values in (latest.guesses(), images.labels))
    labelled, true_counts = (
        np.bincount(labels, minlength=images.class_count) for labels in (images.labels[latest.rows], truth)
    )
    found = estimate_from(probabilities, range(images.class_count), labelled)
    accuracy = 100 * (probabilities.argmax(1) == truth).mean()
    counted = [count.low <= true <= count.high for count, true in zip(found.counts.values(), true_counts)]
    error, holds = found.accuracy - accuracy, found.low <= accuracy <= found.high
    return error, abs(error), 100 * holds, found.high - found.low, 100 * np.mean(counted)


def choice(sets, repeats):
    accuracies, estimates = defaultdict(list), defaultdict(list)
    for name, images in sets.items():
        for seed in range(repeats):
            random = np.random.default_rng(seed)
            pool, test = (part.ravel() for part in np.hsplit(shuffled_classes(images, random), [POOL_PER_CLASS]))
            pool = random.permutation(pool)
            for method in METHODS:
                simulation = rounds(images, pool, method, images.class_count)
                for budget, latest in zip(range(1, max(BUDGETS) + 1), simulation):
                    if budget in BUDGETS:
                        right = latest.guesses()[test].argmax(1) == images.labels[test]
                        accuracies[method, name, budget].append(100 * right.mean())
                    if budget in BUDGETS and method in ESTIMATED:
                        estimates[method, name, budget].append(estimate_figures(images, latest))
    publish_accuracies(accuracies, list(sets))
    publish_estimates(estimates, list(sets))


def publish_accuracies(accuracies, names):
    def mean_with_interval(method, budget):
        by_repeat = np.mean([accuracies[method, name, budget] for name in names], 0)
        return f"{Estimate.of(by_repeat)}"

    def first_three(method, name):
        return " / ".join(f"{np.mean(accuracies[method, name, budget]):.0f}" for budget in BUDGETS[:3])

    rows = [[method, *(mean_with_interval(method, budget) for budget in BUDGETS)] for method in METHODS]
    publish(["accuracy (%), by labels per class", *map(str, BUDGETS)], rows)
    rows = [[name, *(first_three(method, name) for method in METHODS)] for name in names]
    publish(["at 1 / 2 / 3 per class", *METHODS], rows)


def publish_estimates(estimates, names):
    def figures(method, some_names, budgets):
        runs = [run for name in some_names for budget in budgets for run in estimates[method, name, budget]]
        return [f"{figure:.1f}" for figure in np.mean(runs, 0)]

    columns = ["bias", "mean error", "interval holds (%)", "its width", "counts' intervals hold (%)"]
    rows = [[method, budget, *figures(method, names, [budget])] for method in ESTIMATED for budget in BUDGETS]
    publish(["estimate", "labels per class", *columns], rows)
    rows = [[method, name, *figures(method, [name], BUDGETS[2:])] for method in ESTIMATED[:2] for name in names]
    publish(["estimate, from 3 labels per class on", "set", *columns], rows)


def skewed(images, repeats):
    """The labels needed until every class has one, where the largest class is 20 times the smallest."""
    sizes = np.geomspace(IMAGES_PER_CLASS, IMAGES_PER_CLASS / SKEW, images.class_count).round().astype(int)
    needed = defaultdict(list)
    for seed in range(repeats):
        random = np.random.default_rng(seed)
        members = random.permutation(shuffled_classes(images, random))
        pool = random.permutation(np.concatenate([rows[:size] for rows, size in zip(members, sizes)]))
        for method in list(METHODS)[:-1]:
            labelled = (images.labels[latest.rows] for latest in rounds(images, pool, method, SKEWED_ROUND))
            labels = next(labels for labels in labelled if len(set(labels)) == images.class_count)
            needed[method].append(np.unique(labels, return_index=True)[1].max() + 1)
    title = f"labels to find all {images.class_count} classes among {sizes.sum()} images"
    publish(["choice", title], [[method, f"{Estimate.of(np.array(counts))}"] for method, counts in needed.items()])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--part", action="append", choices=["choice", "skewed"])
    parser.add_argument("--set", action="append", dest="sets", help="default: the eight field sets")
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--cache", default=True)
    arguments = parser.parse_args()
    parts = arguments.part or ["choice", "skewed"]
    if "choice" in parts:
        sets = {name: ImageSet(arguments.folder, name, arguments.cache) for name in arguments.sets or FIELD_SETS}
        choice(sets, arguments.repeats)
    if "skewed" in parts:
        skewed(ImageSet(arguments.folder, "cifar100", arguments.cache), arguments.repeats)


if __name__ == "__main__":
    main()
