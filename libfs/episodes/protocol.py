"""Which episodes a benchmark runs."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from libfs.episodes.labelled import LabelledFeatures
from libfs.episodes.samplers import VARIABLE_SAMPLERS, Classes, Episodes, FixedSampler, Sampler, check_count
from libfs.errors import LibfsError, unknown_name


@dataclass(frozen=True)
class Protocol:
    """Every combination of `ways` and `shots`, or else the episodes of `sampler`."""

    ways: int | Sequence[int] = 5
    shots: int | Sequence[int] = 1
    queries: int = 15
    episodes: int = 600
    seed: int = 0
    dirichlet: float | None = None
    sampler: str | Sampler | None = None

    def samplers(self) -> list[Sampler]:
        check_count("episodes", self.episodes, 1)
        check_count("seed", self.seed, 0)
        if self.sampler is None:
            ways, shots = (dict.fromkeys(np.atleast_1d(values).tolist()) for values in (self.ways, self.shots))
            return [FixedSampler(way, shot, self.queries, self.dirichlet) for way, shot in product(ways, shots)]
        if self.dirichlet is not None:
            raise LibfsError("dirichlet applies to fixed ways and shots, so it cannot go with a sampler.")
        if isinstance(self.sampler, str) and self.sampler not in VARIABLE_SAMPLERS:
            raise unknown_name("sampler", self.sampler, VARIABLE_SAMPLERS)
        return [VARIABLE_SAMPLERS[self.sampler] if isinstance(self.sampler, str) else self.sampler]

    def check(self, classes: Classes) -> None:
        for sampler in self.samplers():
            sampler.check(classes)

    def draw(self, data: LabelledFeatures) -> Iterator[tuple[dict[str, Any], list[Episodes]]]:
        """Each set of episodes, with the settings that repeat it."""
        classes = Classes(data.labels)
        layout = zlib.crc32(np.concatenate([classes.sizes, classes.rows]).astype("<i8").data)
        for sampler in self.samplers():
            record = {"source": data.name, **sampler.settings(), "episodes": self.episodes, "seed": self.seed}
            yield record | {"labels_crc32": layout}, list(sampler.sample(classes, self.episodes, self.seed))
