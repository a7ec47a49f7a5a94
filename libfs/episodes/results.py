"""Benchmark results as data."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from libfs import __version__
from libfs._support.tables import Table
from libfs.errors import LibfsError


class Estimate(NamedTuple):
    """A mean and the half-width of its 95% interval."""

    mean: float
    interval: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Estimate":
        return cls(float(values.mean()), float(1.96 * values.std() / np.sqrt(len(values))))

    def __format__(self, sign: str) -> str:
        return f"{self.mean:{sign}.2f} ± {self.interval:.2f}"


@dataclass(frozen=True, eq=False)
class Result:
    """One head on one set of episodes. `scores` holds each episode's accuracy, in percent.

    `protocol` says how the episodes were drawn, and from what. `capped` is the percentage of episodes in which
    a class had fewer queries than a Dirichlet draw asked for.
    """

    head: str
    protocol: dict[str, Any]
    scores: np.ndarray = field(repr=False)
    seconds: float
    transductive: bool = False
    parameters: dict[str, Any] = field(default_factory=dict, repr=False)
    capped: float = 0.0

    @property
    def accuracy(self) -> float:
        return Estimate.of(self.scores).mean

    @property
    def interval(self) -> float:
        return Estimate.of(self.scores).interval

    @property
    def ways(self) -> int | None:
        return self.protocol["ways"]

    @property
    def shots(self) -> int | None:
        return self.protocol["shots"]

    @property
    def marked_name(self) -> str:
        return self.head + (" (transductive)" if self.transductive else "")

    @property
    def task(self) -> str:
        return f"{self.ways}-way {self.shots}-shot" if self.ways else self.protocol["sampler"]

    def minus(self, other: "Result") -> Estimate:
        """The paired difference in accuracy. The features may differ, as long as the episodes are the same."""
        if self.protocol | {"source": ""} != other.protocol | {"source": ""}:
            raise LibfsError(f"{self.head} and {other.head} ran on different episodes, so they cannot be paired.")
        return Estimate.of(self.scores - other.scores)

    def to_dict(self) -> dict[str, Any]:
        figures = {"accuracy": self.accuracy, "interval": self.interval, "seconds": self.seconds, "capped": self.capped}
        details = {"transductive": self.transductive, "parameters": self.parameters, "scores": self.scores.tolist()}
        return {"head": self.head, **self.protocol, **figures, **details}


@dataclass(frozen=True, eq=False)
class Report:
    """The results of one call. With a single result, `accuracy`, `interval`, `scores` and `seconds` are its own."""

    results: Sequence[Result]
    settings: dict[str, Any]

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, index: int) -> Result:
        return self.results[index]

    def __repr__(self) -> str:
        return self.table().to_text()

    def find(self, head: str | None = None, **protocol: Any) -> Result:
        """The one result of that head and, say, `ways=20, shots=5`."""
        found = [r for r in self if head in (None, r.head) and protocol.items() <= r.protocol.items()]
        if len(found) != 1:
            raise LibfsError(f"{len(found)} results match. Pick one with find(head, ways=..., shots=...), or by index.")
        return found[0]

    @property
    def accuracy(self) -> float:
        return self.find().accuracy

    @property
    def interval(self) -> float:
        return self.find().interval

    @property
    def scores(self) -> np.ndarray:
        return self.find().scores

    @property
    def seconds(self) -> float:
        return self.find().seconds

    def groups(self) -> list[list[Result]]:
        """The results that share their episodes."""
        groups: dict[str, list[Result]] = {}
        for result in self:
            groups.setdefault(repr(result.protocol), []).append(result)
        return list(groups.values())

    def table(self) -> Table:
        """Differences are paired, against the first head."""
        rows = [
            {
                "task": result.task,
                "head": result.marked_name,
                "accuracy (%)": f"{Estimate.of(result.scores)}",
                f"minus {self[0].head}": "" if result is group[0] else f"{result.minus(group[0]):+}",
                "capped (%)": f"{result.capped:.1f}" if result.protocol.get("dirichlet") else "",
                "seconds": f"{result.seconds:.2f}",
            }
            for group in self.groups()
            for result in group
        ]
        header = [column for column in rows[0] if any(row[column] for row in rows)]
        return Table(header, [[row[column] for column in header] for row in rows])

    def to_csv(self) -> str:
        """One row per result with plain numbers, and the paired difference from the first head."""
        rows = []
        for group in self.groups():
            for result in group:
                row = {key: value for key, value in result.to_dict().items() if key not in ("scores", "parameters")}
                rows.append(row | dict(zip(("difference", "difference_interval"), result.minus(group[0]))))
        return Table(list(rows[0]), [list(row.values()) for row in rows]).to_csv()

    def to_markdown(self) -> str:
        return self.table().to_markdown()

    def to_latex(self) -> str:
        return self.table().to_latex()

    def to_json(self) -> str:
        differences = [
            {"head": second.head, "minus": first.head, **first.protocol}
            | dict(zip(("difference", "interval"), second.minus(first)))
            for group in self.groups()
            for first, second in combinations(group, 2)
        ]
        content = {"results": [result.to_dict() for result in self], "differences": differences}
        return json.dumps({"libfs_version": __version__, "settings": self.settings, **content}, default=_plain) + "\n"


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else repr(value)
