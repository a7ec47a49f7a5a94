"""Drawing episodes. Episode i depends on the labels, the settings, the seed and i, and on nothing else."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, Protocol

import numpy as np

from libfs.errors import LibfsError

_BLOCK = 200


class Episodes(NamedTuple):
    """Episodes of one shape, as row numbers. Classes are numbered afresh, and queries come shuffled."""

    support: np.ndarray  # [episodes, n]
    support_labels: np.ndarray  # [n], the same in every episode
    query: np.ndarray  # [episodes, q]
    query_labels: np.ndarray  # [episodes, q]
    capped: np.ndarray  # [episodes], whether a class had fewer queries to give than were drawn for it

    def part(self, start: int, stop: int) -> "Episodes":
        part = slice(start, stop)
        return Episodes(
            self.support[part], self.support_labels, self.query[part], self.query_labels[part], self.capped[part]
        )


class Classes:
    """The rows of each class."""

    def __init__(self, labels: Sequence[Any] | np.ndarray) -> None:
        self.names, indices, self.sizes = np.unique(np.asarray(labels), return_inverse=True, return_counts=True)
        self.rows = np.argsort(indices, kind="stable")
        self.starts = np.cumsum(self.sizes) - self.sizes

    def members(self) -> list[np.ndarray]:
        return np.split(self.rows, self.starts[1:])

    def require_ways(self, ways: int) -> None:
        if len(self.names) < ways:
            raise LibfsError(f"{ways}-way episodes need {ways} classes, but there are {len(self.names)}.")

    def require(self, ways: int, images: int, need: str, advice: str) -> None:
        self.require_ways(ways)
        if short := int((self.sizes < images).sum()):
            smallest = self.sizes.argmin()
            others = f" {short - 1} more classes are too small." if short > 1 else ""
            raise LibfsError(
                f"class '{self.names[smallest]}' has {self.sizes[smallest]} images, but {need} {images}."
                f"{others} {advice}"
            )

    def draw(self, chosen: np.ndarray, shots: np.ndarray, queries: np.ndarray, random: np.random.Generator) -> Episodes:
        """For classes [episodes, ways], with `shots` [ways] and `queries` [episodes, ways] of each."""
        count, ways = chosen.shape
        ranks = distinct(self.sizes[chosen], int((shots + queries).max()), random)  # [episodes, ways, k]
        rows = self.rows[self.starts[chosen][..., None] + np.minimum(ranks, self.sizes[chosen][..., None] - 1)]
        place = np.arange(ranks.shape[-1]) - shots[:, None]
        is_query = (place >= 0) & (place < queries[..., None])
        labels = np.broadcast_to(np.arange(ways)[:, None], rows.shape)
        order = random.random((count, int(queries[0].sum()))).argsort(1)
        query, query_labels = (np.take_along_axis(a[is_query].reshape(count, -1), order, 1) for a in (rows, labels))
        return Episodes(
            rows[:, place < 0], np.repeat(np.arange(ways), shots), query, query_labels, np.zeros(count, bool)
        )


class Sampler(Protocol):
    def settings(self) -> dict[str, Any]:
        """What a report records: at least `sampler`, `ways`, `shots` and `queries`."""

    def check(self, classes: Classes) -> None:
        """Refuse, unless every episode that might be drawn is possible."""

    def sample(self, classes: Classes, episodes: int, seed: int) -> Iterator[Episodes]: ...


@dataclass(frozen=True)
class FixedSampler:
    """N-way K-shot. With `dirichlet`, the N x `queries` queries are split in proportions drawn per episode."""

    ways: int = 5
    shots: int = 1
    queries: int = 15
    dirichlet: float | None = None

    def __post_init__(self) -> None:
        for name, least in (("ways", 2), ("shots", 1), ("queries", 1)):
            check_count(name, getattr(self, name), least)
        if self.dirichlet is not None and not 0 < self.dirichlet < np.inf:
            raise LibfsError(f"dirichlet must be a positive number, not {self.dirichlet}.")

    def settings(self) -> dict[str, Any]:
        return {"sampler": "dirichlet" if self.dirichlet else "balanced", **vars(self)}

    def check(self, classes: Classes) -> None:
        spare = np.sort(classes.sizes)[: self.ways] - self.shots
        possible = int(spare.mean() if self.dirichlet and spare[0] >= 0 else spare[0])
        advice = f"Use --queries {possible} or add images." if possible > 0 else "Use fewer shots or add images."
        if self.dirichlet and possible >= self.queries:
            classes.require(self.ways, self.shots, f"{self.shots} shots need", advice)
        else:
            classes.require(
                self.ways, self.shots + self.queries, f"{self.shots} shots + {self.queries} queries need", advice
            )

    def sample(self, classes: Classes, episodes: int, seed: int) -> Iterator[Episodes]:
        for start in range(0, episodes, _BLOCK):
            random = np.random.default_rng([seed, start])
            chosen = distinct(np.full(_BLOCK, len(classes.names)), self.ways, random)
            counts, capped = np.full(chosen.shape, self.queries), np.zeros(_BLOCK, bool)
            if self.dirichlet:
                proportions = random.dirichlet(np.full(self.ways, self.dirichlet), _BLOCK)
                counts, capped = share_out(self.ways * self.queries, proportions, classes.sizes[chosen] - self.shots)
            drawn = classes.draw(chosen, np.full(self.ways, self.shots), counts, random)
            yield drawn._replace(capped=capped).part(0, episodes - start)


@dataclass(frozen=True)
class MetaDatasetSampler:
    """Meta-Dataset's variable way and shot. `within_parent` keeps to one parent folder, as for Omniglot."""

    within_parent: bool = False

    def settings(self) -> dict[str, Any]:
        name = "meta-dataset-grouped" if self.within_parent else "meta-dataset"
        return {"sampler": name, "ways": None, "shots": None, "queries": None, "dirichlet": None}

    def check(self, classes: Classes) -> None:
        classes.require(5, 2, "a support image and a query need", "Add images or leave the class out.")
        for parent, members in self._groups(classes).items():
            if len(members) < 5:
                raise LibfsError(f"the folder '{parent}' has {len(members)} classes, but an episode within it needs 5.")

    def sample(self, classes: Classes, episodes: int, seed: int) -> Iterator[Episodes]:
        groups = list(self._groups(classes).values())
        for index in range(episodes):
            random = np.random.default_rng([seed, index])
            group = groups[random.integers(len(groups))]
            ways = int(random.integers(5, min(50, len(group)) + 1))
            chosen = random.choice(group, ways, replace=False)
            sizes = classes.sizes[chosen]
            queries = min(10, sizes.min() // 2)
            budget = min(500, (np.floor(random.random() * np.minimum(100, sizes - queries)) + 1).sum())
            shares = sizes * np.exp(random.uniform(np.log(0.5), np.log(2), ways))
            shots = np.minimum((shares / shares.sum() * (budget - ways)).astype(int) + 1, sizes - queries)
            yield classes.draw(chosen[None], shots, np.full((1, ways), queries), random)

    def _groups(self, classes: Classes) -> dict[str, list[int]]:
        groups: dict[str, list[int]] = {}
        for index, name in enumerate(classes.names):
            groups.setdefault(str(name).rpartition("/")[0] if self.within_parent else "", []).append(index)
        return groups


VARIABLE_SAMPLERS = {"meta-dataset": MetaDatasetSampler(), "meta-dataset-grouped": MetaDatasetSampler(True)}


def check_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise LibfsError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def distinct(sizes: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """For each size, `count` different numbers below it in random order. Places past the size hold junk."""
    remaining = np.maximum(sizes - np.arange(count).reshape(-1, *[1] * sizes.ndim), 1)
    ranks = (random.random(remaining.shape) * remaining).astype(np.int32)
    for place in range(count - 2, -1, -1):  # from ranks among what was left, to ranks among all
        ranks[place + 1 :] += ranks[place + 1 :] >= ranks[place]
    return np.moveaxis(ranks, 0, -1)


def share_out(total: int, proportions: np.ndarray, capacity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split `total` by each row's proportions. What a class cannot give goes to the others, in proportion."""
    counts = _largest_remainder(np.full((len(proportions), 1), total), proportions)
    capped = np.asarray((counts > capacity).any(1))
    while (excess := np.maximum(counts - capacity, 0).sum(1, keepdims=True)).any():
        counts = np.minimum(counts, capacity)
        counts += _largest_remainder(excess, (proportions + 1e-200) * ((counts < capacity) | (excess == 0)))
    return counts, capped


def _largest_remainder(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    exact = totals * (weights / weights.sum(1, keepdims=True))
    counts = exact.astype(int)
    ranks = np.argsort(counts - exact, axis=1, kind="stable").argsort(1)
    return counts + (ranks < totals - counts.sum(1, keepdims=True))
