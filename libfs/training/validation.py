"""Scoring a model on the validation classes, with the same episodes at every check."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from libfs.episodes.samplers import Classes, FixedSampler
from libfs.episodes.separation import davies_bouldin
from libfs.training.batches import Batch
from libfs.training.catalog import is_maml
from libfs.training.examples import Pool
from libfs.training.methods.base import IMAGES_AT_ONCE
from libfs.training.model import Model
from libfs.training.recipe import Recipe


def validation_sampler(recipe: Recipe, classes: Classes) -> FixedSampler:
    """At most 5-way, so that training at a higher way is still judged on the usual task. MAML keeps its way."""
    ways = recipe.ways if is_maml(recipe.method) else min(5, recipe.ways, len(classes.names))
    sampler = FixedSampler(ways, recipe.shots, max(1, min(15, int(classes.sizes.min()) - recipe.shots)))
    if recipe.kind != "pretraining":
        sampler.check(classes)
    return sampler


@torch.no_grad()
def validate(model: Model, pools: Sequence[Pool]) -> float:
    """The mean over the sources of the accuracy in percent or, for pre-training, of the Davies-Bouldin index."""
    model.eval()
    return float(np.mean([_score(model, pool) for pool in pools]))


def is_better(recipe: Recipe, score: float, best: float | None) -> bool:
    """A tie goes to the model that has trained longer."""
    return best is None or (score <= best if recipe.kind == "pretraining" else score >= best)


def _score(model: Model, pool: Pool) -> float:
    recipe, classes, random = model.recipe, Classes(pool.labels), np.random.default_rng(0)

    def embed(rows: np.ndarray) -> Tensor:
        chunks = np.array_split(rows, -(-len(rows) // IMAGES_AT_ONCE))
        return torch.cat([model.embed(pool.fetch(chunk, random)) for chunk in chunks])

    features = None if recipe.kind == "adapting" else embed(np.arange(len(pool.labels)))
    if features is not None and recipe.kind == "pretraining":
        return davies_bouldin(features, classes)
    sampler, right = validation_sampler(recipe, classes), []
    for episodes in sampler.sample(classes, recipe.val_episodes, recipe.seed):
        for rows, labels in zip(np.hstack([episodes.support, episodes.query]), episodes.query_labels):
            inputs = embed(rows) if features is None else features[torch.from_numpy(rows)]
            batch = Batch.of(inputs, episodes.support_labels, labels, sampler.ways)
            support, query = inputs.tensor_split([len(batch.targets)])
            logits = model.method.logits(model.method.solve(support, batch.targets), query)
            right.append(logits.argmax(1) == batch.labels)
    return 100 * torch.cat(right).double().mean().item()
