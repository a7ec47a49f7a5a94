"""The default model against what a user would write, on kinds of image that differ widely.

    python -m benchmarks.accuracy.fields FOLDER [--part accuracy|ten-shots|unknowns|precision|large|paper] [--set NAME]

FOLDER holds a folder of class folders for each set. An episode has all of a sample's classes, and tests on every image
that is no example. Where views are used, examples come from the ten images per class that have views.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize

import libfs
from benchmarks.common.field_sets import FIELD_SETS, IMAGES_PER_CLASS, MANY_WAY_SETS, sample_of
from benchmarks.common.measuring import FIVE_CNNS, publish
from benchmarks.common.spans import in_span
from libfs.episodes.results import Estimate
from libfs.extractors.backbone import blocks_of
from libfs.extractors.catalog import LIBRARIES
from libfs.features.names import name_embeddings
from libfs.features.planning import choose_backbones
from libfs.features.rows import load_rows
from libfs.features.views import VIEWED_PER_CLASS, VIEWS, load_views
from libfs.heads.auto.views import Views
from libfs.model.examples import LabelledImages, directions_of, logits_of
from libfs.model.metrics import Evaluation
from libfs.model.pruning import columns_of, needed_backbones
from libfs.model.unknowns import UNKNOWN_LOSS, UnknownRule

# Views cost five times the extraction, which the other sets are spared.
VIEWED_SETS = tuple(name for name in FIELD_SETS if name != "flowers17")
# The members of `small`, as the default library runs them, so that they are extracted once.
SMALL = LIBRARIES["default"][1:]
EPISODES = {1: 100, 5: 20, 10: 8}
# ProKeR's kernel width, penalty and weight of the names. It gets the best of these on the episodes that score it.
PROKER_SETTINGS = [(width, penalty, weight) for width in (0.5, 2) for penalty in (0.01, 0.1) for weight in (2, 5, 10)]


@dataclass
class Sample:
    """One set's features under one library."""

    folder: str
    name: str
    library: str | tuple = "default"
    precision: str = "auto"
    has_views: bool = False

    def __post_init__(self):
        self.settings = libfs.Settings(precision=self.precision)
        self.backbones = choose_backbones(self.library, [])
        self.rows = load_rows(libfs.read_source(*sample_of(self.folder, self.name)), self.backbones, self.settings)
        self.labels = np.array(self.rows.labels)
        self.names = name_embeddings(self.backbones, dict.fromkeys(self.rows.labels), self.settings)
        self.viewed = [row for row in range(len(self.labels)) if row % IMAGES_PER_CLASS < VIEWED_PER_CLASS]

    @cached_property
    def narrow(self):
        """Plain rows [n, ·], the views' rows [viewed, kinds, ·] if there are any, and their blocks."""
        features, count = self.rows.features, len(self.labels)
        if self.has_views:
            views = load_views(self.rows, self.backbones, self.settings, self.viewed).features
            features = np.concatenate([features, views.reshape(-1, features.shape[1])])
        features, blocks = in_span(features, blocks_of(self.backbones))
        return features[:count], features[count:].reshape(-1, len(VIEWS), features.shape[1]), blocks

    @property
    def embeddings(self):
        """SigLIP 2's, which the default library starts with."""
        return normalize(self.rows.features[:, : self.backbones[0].outputs[0].width])

    def episodes(self, shots, half_known=False) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        classes = len(self.labels) // IMAGES_PER_CLASS
        pool = VIEWED_PER_CLASS if 1 < shots < VIEWED_PER_CLASS else IMAGES_PER_CLASS
        for seed in range(EPISODES[shots]):
            random = np.random.default_rng([seed, shots])
            known = random.permutation(classes)[: (classes + 1) // 2 if half_known else classes]
            support = np.concatenate([IMAGES_PER_CLASS * number + random.permutation(pool)[:shots] for number in known])
            yield support, np.setdiff1d(np.arange(len(self.labels)), support)

    def fit(self, support, names=None, views=True):
        features, view_features, blocks = self.narrow
        extra = None
        if views and self.has_views and set(support) <= set(self.viewed):
            rows = torch.from_numpy(view_features[np.searchsorted(self.viewed, support)])
            extra = Views(np.arange(len(support)), dict(zip(VIEWS, rows.unbind(1))))
        names = names and {label: names[label] for label in set(self.labels[support].tolist())}
        return libfs.heads.Auto(blocks=blocks).fit(features[support], self.labels[support], names=names, views=extra)

    def answers(self, shots, names=lambda episode: None, views=True):
        """Percent right per episode, and the calibration error over all of them."""
        right, confidence = [], []
        for episode, (support, query) in enumerate(self.episodes(shots)):
            head = self.fit(support, names(episode), views)
            probabilities = head.predict_proba(self.narrow[0][query])
            right.append(head.classes_[probabilities.argmax(1)] == self.labels[query])
            confidence.append(probabilities.max(1))
        wrong = ~np.concatenate(right)
        pooled = Evaluation([], 0 * wrong, 1 * wrong, np.concatenate(confidence), np.arange(len(wrong)))
        return 100 * np.mean(right, 1), pooled.calibration_error

    def true_names(self, _episode):
        return self.names

    def shuffled_names(self, episode):
        order = np.random.default_rng(episode).permutation(len(self.names))
        return dict(zip(self.names, np.stack(list(self.names.values()))[order]))

    def probe(self, shots):
        """The ridge head, at its defaults, on SigLIP 2's embedding."""
        rows, labels, head = self.embeddings, self.labels, libfs.heads.Ridge()
        return np.array([100 * head.fit(rows[s], labels[s]).score(rows[q], labels[q]) for s, q in self.episodes(shots)])

    def proker(self, shots, width, penalty, weight):
        """Kernel ridge regression on what the zero-shot scores leave."""
        classes, kernel = np.array(list(self.names)), rbf_kernel(self.embeddings, gamma=width / 2)
        zero_shot = weight * self.embeddings @ np.stack(list(self.names.values())).T
        residuals = (self.labels[:, None] == classes) - (zero_shot - zero_shot.mean(1, keepdims=True))
        scores = []
        for support, query in self.episodes(shots):
            system = kernel[np.ix_(support, support)] + penalty * np.eye(len(support))
            found = zero_shot[query] + kernel[np.ix_(query, support)] @ np.linalg.solve(system, residuals[support])
            scores.append(100 * np.mean(classes[found.argmax(1)] == self.labels[query]))
        return np.mean(scores)


def table_with_mean(header, names, rows, digits=1):
    """The mean is that of the field sets."""
    fields = [row for name, row in zip(names, rows) if name in FIELD_SETS]
    titled = [*zip(names, rows), ("mean of the field sets", np.mean(fields, 0))]
    places = np.broadcast_to(digits, len(header))
    publish(["set", *header], [[name, *(f"{x:.{n}f}" for x, n in zip(row, places))] for name, row in titled])


def accuracy(folder, names):
    samples = [Sample(folder, name, has_views=name in VIEWED_SETS) for name in names]
    smalls = [Sample(folder, name, SMALL) for name in names]
    for shots in (1, 5):
        tried = [[sample.proker(shots, *settings) for settings in PROKER_SETTINGS] for sample in samples]
        best = np.mean([row for name, row in zip(names, tried) if name in FIELD_SETS], 0).argmax()
        rows = []
        for sample, small, proker in zip(samples, smalls, tried):
            rivals = [sample.probe(shots), small.answers(shots)[0]]
            whole, calibration = sample.answers(shots, sample.true_names)
            variants = [sample.answers(shots)[0], sample.answers(shots, sample.shuffled_names)[0]]
            variants.append(sample.answers(shots, sample.true_names, views=False)[0] if shots > 1 else whole)
            lead = Estimate.of(whole - max(rivals, key=np.mean))
            rows.append([*np.mean(rivals, 1), proker[best], whole.mean(), *lead, *np.mean(variants, 1), calibration])
        header = ["probe", "small", "ProKeR", "default", "lead", "±", "no names", "shuffled names", "no views"]
        print(f"\n{shots} shots, {EPISODES[shots]} episodes")
        table_with_mean([*header, "calibration error"], names, rows, [1] * len(header) + [2])


def ten_shots(folder, names):
    """Without views. `fit` may drop backbones here."""
    rows = []
    for name in names:
        sample, small = Sample(folder, name), Sample(folder, name, SMALL)
        features, labels, scores, confidence, right = sample.rows.features, sample.labels, [], [], []
        for support, query in sample.episodes(10):
            units = np.arange(len(support))
            head = libfs.heads.Auto()
            kept = needed_backbones(head, sample.backbones, features[support], labels[support], units, sample.names)
            rest, head.blocks = columns_of(features, sample.backbones, kept), blocks_of(kept)
            has_text = any(block.matches_text for block in head.blocks)
            head.fit(rest[support], labels[support], names=sample.names if has_text else None)
            probabilities = head.predict_proba(rest[query])
            right.append(head.classes_[probabilities.argmax(1)] == labels[query])
            confidence.append(probabilities.max(1))
            scores.append([100 * right[-1].mean(), len(kept)])
        whole = sample.answers(10, sample.true_names)[0]
        wrong = ~np.concatenate(right)
        pooled = Evaluation([], 0 * wrong, 1 * wrong, np.concatenate(confidence), np.arange(len(wrong)))
        rivals = [sample.probe(10).mean(), small.answers(10)[0].mean()]
        rows.append([*rivals, whole.mean(), *np.mean(scores, 0), pooled.calibration_error])
    print(f"\n10 shots, {EPISODES[10]} episodes")
    header = ["probe", "small", "default, --no-prune", "default", "backbones kept", "calibration error"]
    table_with_mean(header, names, rows, [1] * 5 + [2])


def unknowns(folder, names):
    rows = []
    for name in names:
        sample, figures = Sample(folder, name, has_views=name in VIEWED_SETS), []
        blocks = blocks_of(sample.backbones)
        directions = directions_of(sample.rows.features, blocks)
        for support, query in sample.episodes(5, half_known=True):
            head, count = sample.fit(support, sample.names), len(support)
            truth = np.searchsorted(head.classes_, sample.labels[support])
            keys = [sample.rows.keys[row] for row in support]
            examples = LabelledImages.of(sample.rows.features[support], blocks, truth, support, [""] * count, keys)
            rule = UnknownRule.of(examples.with_leads_of(head), len(head.classes_), UNKNOWN_LOSS)
            rejected = rule(directions[query], logits_of(head.predict_proba(sample.narrow[0][query]))).numpy()
            is_known = np.isin(sample.labels[query], head.classes_)
            figures.append([rejected[~is_known].mean(), rejected[is_known].mean()])
        rows.append(100 * np.mean(figures, 0))
    print(f"\n5 shots of half the classes, {EPISODES[5]} episodes")
    table_with_mean(["unseen classes caught", "known images lost"], names, rows)


def precision(folder, names):
    """Without views. The last column fits in one precision and predicts in the other."""
    rows = []
    for name in names:
        exact, rounded = Sample(folder, name, precision="float32"), Sample(folder, name, precision="int8")
        row = [sample.answers(k, sample.true_names)[0].mean() for k in (1, 10) for sample in (exact, rounded)]
        head, labels, mixed = libfs.heads.Auto(blocks=blocks_of(exact.backbones)), exact.labels, []
        for support, query in exact.episodes(10):
            head.fit(exact.rows.features[support], labels[support], names=exact.names)
            mixed.append(100 * head.score(rounded.rows.features[query], labels[query]))
        rows.append([*row, np.mean(mixed)])
    table_with_mean(["1 shot, float32", "int8", "10 shots, float32", "int8", "mixed"], names, rows)


def large(folder, names):
    """Without views."""
    rows = []
    for name in names:
        samples = [Sample(folder, name, library) for library in ("default", "large")]
        rows.append([sample.answers(k, sample.true_names)[0].mean() for k in (1, 5) for sample in samples])
    table_with_mean(["1 shot, default", "large", "5 shots, default", "large"], names, rows)


def paper(folder, names):
    """The MLP of Chowdhury et al. on five of their CNNs."""
    rows = []
    for name in names:
        sample = Sample(folder, name, tuple(FIVE_CNNS))
        features, labels, head = sample.rows.features, sample.labels, libfs.heads.make("mlp")
        scores = [
            [head.fit(features[s], labels[s]).score(features[q], labels[q]) for s, q in sample.episodes(k)]
            for k in (1, 5)
        ]
        rows.append([100 * np.mean(by_episode) for by_episode in scores])
    table_with_mean(["1 shot", "5 shots"], names, rows)


def main() -> None:
    parts = {"accuracy": accuracy, "ten-shots": ten_shots, "unknowns": unknowns, "precision": precision, "large": large}
    parts["paper"] = paper
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--part", action="append", choices=list(parts))
    parser.add_argument("--set", action="append", dest="sets")
    arguments = parser.parse_args()
    for name in arguments.part or parts:
        usual = FIELD_SETS if name in ("precision", "large", "paper") else FIELD_SETS + MANY_WAY_SETS
        parts[name](arguments.folder, arguments.sets or usual)


if __name__ == "__main__":
    main()
