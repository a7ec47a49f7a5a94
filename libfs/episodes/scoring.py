"""Running a head over episodes: batched for libfs's own, and through joblib for any other classifier."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from joblib import Parallel, delayed, effective_n_jobs
from sklearn.base import clone
from torch import Tensor
from torch.nn import functional as F

from libfs._support.progress import Progress
from libfs._support.streams import cpu_streams, stream_count
from libfs.episodes.samplers import Episodes
from libfs.errors import LibfsError
from libfs.heads import Head, large_matrices
from libfs.heads.geometry import gram_coordinates

# From support [episodes, n, d], targets [episodes, n, c] and queries [episodes, q, d], logits [..., episodes, q, c].
Solver = Callable[[Tensor, Tensor, Tensor], Tensor]

# A chunk's rows take a sixteenth of a GPU's memory. Heads of many small steps need many episodes to fill it.
_GPU_MEMORY_SHARE = 16
# A head's own working memory per row does not shrink with the features: think of the MLP's hidden layer.
_LEAST_ROW_VALUES = 1024
_EPISODES_PER_JOB = 10
# Inner products that a CPU computes in the time that it takes to gather and score one row.
_PRODUCTS_PER_GATHER = 100


def predict_batched(
    head: Head, features: Tensor, episodes: Sequence[Episodes], progress: Progress, solver: Solver | None = None
) -> list[np.ndarray]:
    """For each batch of episodes, the predicted classes [..., episodes, q].

    Under a `joblib.parallel_config` of several jobs, its workers share the episodes.
    """
    jobs = effective_n_jobs(None)
    if jobs == 1 or not features.is_cpu:
        return _predict_here(head, features, episodes, progress, solver)
    size = -(-sum(len(batch.query) for batch in episodes) // (4 * jobs))
    return _spread(partial(_predict_in_worker, head, solver), features.numpy(), episodes, size, progress, None)


def _predict_in_worker(head: Head, solver: Solver | None, features: np.ndarray, episodes: Episodes) -> np.ndarray:
    writable = Episodes(*(part.copy() for part in episodes))  # what a back end shares is read-only
    return _predict_here(head, torch.tensor(features), [writable], Progress("", 0, "", show=False), solver)[0]


def _predict_here(
    head: Head, features: Tensor, episodes: Sequence[Episodes], progress: Progress, solver: Solver | None
) -> list[np.ndarray]:
    solve = solver or (lambda support, targets, query: head.logits(head.solve(support, targets), query))
    is_compact = features.dtype == torch.float16  # too many to prepare at once, so each chunk's are
    rows = features if is_compact else head.prepare(features)
    on_cpu = rows.device.type == "cpu"
    workers = stream_count(sum(len(batch.query) for batch in episodes)) if on_cpu else 1
    budget = head.chunk_bytes if on_cpu else _gpu_chunk_bytes(rows.device)
    uses_gram = head.rotation_invariant and on_cpu and not is_compact and _gram_pays(rows, episodes)
    gram = large_matrices.gram(rows) if uses_gram else None

    def chunks(batch: Episodes) -> Iterator[Episodes]:
        count = batch.support.shape[1] + batch.query.shape[1]
        width = max(rows.shape[1], count, _LEAST_ROW_VALUES) if gram is None else 2 * count
        size = max(1, budget // (count * width * max(4, rows.element_size())))
        size = min(size, -(-len(batch.query) // workers))
        return (batch.part(start, start + size) for start in range(0, len(batch.query), size))

    def fetch(chunk: Episodes) -> Sequence[Tensor]:
        parts = [torch.from_numpy(part).to(rows.device) for part in (chunk.support, chunk.query)]
        if is_compact:
            return [head.prepare(F.embedding(part, rows).float()) for part in parts]
        if gram is None:
            return [F.embedding(part, rows) for part in parts]
        both = torch.cat(parts, 1)
        products = gram[both[:, :, None], both[:, None]]
        return gram_coordinates(products).split([part.shape[1] for part in parts], 1)

    @torch.no_grad()
    def predict(chunk: Episodes) -> np.ndarray:
        try:
            return predict_whole(chunk)
        except torch.OutOfMemoryError as error:
            if len(chunk.query) == 1:
                raise LibfsError(f"one episode does not fit in the memory of {rows.device}. Use device cpu.") from error
        half = len(chunk.query) // 2
        return np.concatenate([predict(chunk.part(0, half)), predict(chunk.part(half, len(chunk.query)))], -2)

    def predict_whole(chunk: Episodes) -> np.ndarray:
        support, query = fetch(chunk)
        targets = F.one_hot(torch.from_numpy(chunk.support_labels)).to(support).expand(len(query), -1, -1)
        logits = solve(support, targets, query)
        if logits.sum().isnan():
            raise LibfsError(f"{type(head).__name__} gave NaN scores. Check its parameters and the features' scale.")
        return logits.argmax(-1).cpu().numpy()

    with cpu_streams(workers) as pool:
        started = [[pool.submit(predict, chunk) for chunk in chunks(batch)] for batch in episodes]
        for future in (future for batch in started for future in batch):
            progress.advance(future.result().shape[-2])
    return [np.concatenate([future.result() for future in batch], -2) for batch in started]


def predict_with_joblib(
    classifier: Any,
    features: np.ndarray,
    episodes: Sequence[Episodes],
    progress: Progress,
    seed: int,
    n_jobs: int | None,
) -> list[np.ndarray]:
    """`joblib.parallel_config` chooses the back end. A classifier left unseeded gets the benchmark's seed."""
    unseeded = [key for key, value in classifier.get_params().items() if key.endswith("random_state") and value is None]
    classifier = clone(classifier).set_params(**dict.fromkeys(unseeded, seed))
    return _spread(partial(_fit_each, classifier), features, episodes, _EPISODES_PER_JOB, progress, n_jobs)


def _spread(
    work: Callable[[np.ndarray, Episodes], np.ndarray],
    features: np.ndarray,
    episodes: Sequence[Episodes],
    size: int,
    progress: Progress,
    n_jobs: int | None,
) -> list[np.ndarray]:
    """Run `work` on `size` episodes at a time. Ray's back end cannot stream results, so jobs go in waves."""
    starts = [range(0, len(batch.query), size) for batch in episodes]
    jobs = (delayed(work)(features, batch.part(i, i + size)) for batch, firsts in zip(episodes, starts) for i in firsts)
    predictions = []
    with Parallel(n_jobs) as parallel:
        while wave := list(islice(jobs, 4 * effective_n_jobs(n_jobs))):
            predictions += parallel(wave)
            progress.advance(sum(part.shape[-2] for part in predictions[-len(wave) :]))
    finished = iter(predictions)
    return [np.concatenate([next(finished) for _ in firsts], -2) for firsts in starts]


def accuracies(predictions: Sequence[np.ndarray], episodes: Sequence[Episodes]) -> np.ndarray:
    """Percent right per episode, [..., episodes]."""
    return np.concatenate(
        [100 * (found == batch.query_labels).mean(-1) for found, batch in zip(predictions, episodes)], -1
    )


def _gpu_chunk_bytes(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).total_memory // _GPU_MEMORY_SHARE


def _gram_pays(rows: Tensor, episodes: Sequence[Episodes]) -> bool:
    """Gathering wide rows is bound by memory. Where episodes reuse them often, one table of products is cheaper."""
    counts = [(len(batch.query), batch.support.shape[1] + batch.query.shape[1]) for batch in episodes]
    narrow = all(count**2 <= 10 * rows.shape[1] for _, count in counts)
    return narrow and len(rows) ** 2 <= min(2**26, _PRODUCTS_PER_GATHER * sum(size * count for size, count in counts))


def _fit_each(classifier: Any, features: np.ndarray, episodes: Episodes) -> np.ndarray:
    with warnings.catch_warnings():  # one image per class looks like regression to scikit-learn
        warnings.filterwarnings("ignore", "The number of unique classes")
        return np.stack(
            [
                clone(classifier).fit(features[support], episodes.support_labels).predict(features[query])
                for support, query in zip(episodes.support, episodes.query)
            ]
        )
