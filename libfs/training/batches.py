"""What the model sees at each step. Step i depends on the data, the recipe and i alone, so a run can resume."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from libfs.training.examples import Pool, classes_of
from libfs.training.recipe import Recipe


class Batch(NamedTuple):
    rows: Tensor  # [n + q, d], the support first
    targets: Tensor  # [n, c]
    labels: Tensor  # [q]

    @classmethod
    def of(cls, rows: Tensor, support_labels: np.ndarray, labels: np.ndarray, classes: int) -> "Batch":
        targets = F.one_hot(torch.from_numpy(support_labels), classes).to(rows, non_blocking=True)
        return cls(rows, targets, torch.from_numpy(labels).to(rows.device, non_blocking=True))


class Batches:
    def __init__(self, pools: Sequence[Pool], recipe: Recipe) -> None:
        self.pools, self.recipe = pools, recipe
        self.classes = [classes_of(pool.labels, recipe.rotate) for pool in pools]

    def __getitem__(self, index: int) -> Batch:
        """An episode, from one source."""
        recipe, random = self.recipe, np.random.default_rng([self.recipe.seed, 0, index])
        source = int(random.integers(len(self.pools)))
        chosen = random.choice(len(self.classes[source].names), (1, recipe.ways), replace=False)
        shots, queries = np.full(recipe.ways, recipe.shots), np.full(chosen.shape, recipe.queries)
        episode = self.classes[source].draw(chosen, shots, queries, random)
        rows = self.pools[source].fetch(np.concatenate([episode.support[0], episode.query[0]]), random)
        return Batch.of(rows, episode.support_labels, episode.query_labels[0], recipe.ways)


class PretrainingBatches(Batches):
    """Shuffled epochs over all sources together, whose classes stay distinct. A short last batch is dropped."""

    def __init__(self, pools: Sequence[Pool], recipe: Recipe) -> None:
        super().__init__(pools, recipe)
        parts, self.class_count = [], 0
        for source, classes in enumerate(self.classes):
            labels = self.class_count + np.repeat(np.arange(len(classes.names)), classes.sizes)
            parts.append(np.stack([np.full(len(labels), source), classes.rows, labels], 1))
            self.class_count += len(classes.names)
        self.examples = self.shuffled = np.concatenate(parts)
        self.epoch = -1

    def __getitem__(self, index: int) -> Batch:
        size, seed = self.recipe.batch_size, self.recipe.seed
        epoch, place = divmod(index, max(1, len(self.examples) // size))
        if epoch != self.epoch:
            self.epoch, self.shuffled = epoch, np.random.default_rng([seed, 1, epoch]).permutation(self.examples)
        chosen = self.shuffled[place * size : (place + 1) * size]
        sources, rows, labels = chosen[chosen[:, 0].argsort(kind="stable")].T.copy()
        random = np.random.default_rng([seed, 0, index])
        fetched = [self.pools[source].fetch(rows[sources == source], random) for source in np.unique(sources)]
        return Batch.of(torch.cat(fetched), labels[:0], labels, self.class_count)
