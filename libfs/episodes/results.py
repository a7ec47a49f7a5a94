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
    """A mean and the half-width of its 95% interval.

    Attributes
    ----------
    mean : float
    interval : float

    Examples
    --------
    >>> from libfs.episodes.results import Estimate
    >>> estimate = Estimate.of(np.array([70.0, 80.0, 80.0, 90.0]))
    >>> f"{estimate}", f"{estimate:+}"
    ('80.00 ± 6.93', '+80.00 ± 6.93')
    """

    mean: float
    interval: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Estimate":
        """The mean of independent values, such as the scores of episodes."""
        return cls(float(values.mean()), float(1.96 * values.std() / np.sqrt(len(values))))

    def __format__(self, sign: str) -> str:
        return f"{self.mean:{sign}.2f} ± {self.interval:.2f}"


@dataclass(frozen=True, eq=False)
class Result:
    """One head's scores on one set of episodes.

    Attributes
    ----------
    head : str
        The name of the head, or in a comparison of the backbone, ensemble or library.
    protocol : dict
        How the episodes were drawn, and from what.
    scores : ndarray of shape (episodes,)
        Each episode's accuracy, in percent.
    seconds : float
        The time that the episodes took.
    transductive : bool
        Whether an answer depended on the other queries.
    parameters : dict
        The head's parameters.
    capped : float
        The percentage of episodes in which a class had fewer queries than a Dirichlet draw asked for.

    Examples
    --------
    >>> report = libfs.benchmark("labelled/", head=["ridge", "protonet"], ways=3, shots=1, queries=2, episodes=10)
    >>> result = report.find("ridge")
    >>> result.task, len(result.scores), result.accuracy > 90
    ('3-way 1-shot', 10, True)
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
        """The mean over the episodes, in percent."""
        return Estimate.of(self.scores).mean

    @property
    def interval(self) -> float:
        """The half-width of the 95% interval of `accuracy`."""
        return Estimate.of(self.scores).interval

    @property
    def ways(self) -> int | None:
        """Classes per episode, or None if that varies."""
        return self.protocol["ways"]

    @property
    def shots(self) -> int | None:
        """Labelled images per class, or None if that varies."""
        return self.protocol["shots"]

    @property
    def marked_name(self) -> str:
        """The name as tables show it, which marks a transductive head."""
        return self.head + (" (transductive)" if self.transductive else "")

    @property
    def task(self) -> str:
        """Such as "5-way 1-shot"."""
        return f"{self.ways}-way {self.shots}-shot" if self.ways else self.protocol["sampler"]

    def minus(self, other: "Result") -> Estimate:
        """Give the paired difference in accuracy, whose interval is narrower than those of the two results.

        Parameters
        ----------
        other : Result
            A result on the same episodes. Its features may differ.

        Returns
        -------
        Estimate
            In percentage points.

        Examples
        --------
        >>> report = libfs.benchmark("labelled/", head=["ridge", "protonet"], ways=3, shots=1, queries=2, episodes=10)
        >>> report[0].minus(report[0])
        Estimate(mean=0.0, interval=0.0)
        """
        if self.protocol | {"source": ""} != other.protocol | {"source": ""}:
            raise LibfsError(f"{self.head} and {other.head} ran on different episodes, so they cannot be paired.")
        return Estimate.of(self.scores - other.scores)

    def to_dict(self) -> dict[str, Any]:
        """The protocol, the figures and each episode's score, as plain values."""
        figures = {"accuracy": self.accuracy, "interval": self.interval, "seconds": self.seconds, "capped": self.capped}
        details = {"transductive": self.transductive, "parameters": self.parameters, "scores": self.scores.tolist()}
        return {"head": self.head, **self.protocol, **figures, **details}


@dataclass(frozen=True, eq=False)
class Report:
    """What `libfs.benchmark` gives: a sequence of `Result`, one per head and task. Print it to see its table.

    Attributes
    ----------
    results : sequence of Result
    settings : dict
        The data, the backbones and the machine.

    Examples
    --------
    >>> report = libfs.benchmark("labelled/", head=["ridge", "protonet"], ways=3, shots=1, queries=2, episodes=10)
    >>> [result.head for result in report]
    ['ridge', 'protonet']
    >>> report.to_csv().splitlines()[1].startswith("ridge,")
    True
    """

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
        """Pick one result. It is an error if none or several match.

        Parameters
        ----------
        head : str, optional
            Its name.
        **protocol
            Entries of its `protocol`, such as `ways` and `shots`.

        Returns
        -------
        Result

        Examples
        --------
        >>> report = libfs.benchmark("labelled/", head="ridge", ways=3, shots=[1, 2], queries=2, episodes=10)
        >>> report.find(shots=2).task
        '3-way 2-shot'
        """
        named = [result for result in self if head in (None, result.head)]
        found = [result for result in named if protocol.items() <= result.protocol.items()]
        if len(found) != 1:
            raise LibfsError(f"{len(found)} results match. Pick one with find(head, ways=..., shots=...), or by index.")
        return found[0]

    @property
    def accuracy(self) -> float:
        """The only result's mean accuracy, in percent."""
        return self.find().accuracy

    @property
    def interval(self) -> float:
        """The half-width of the only result's 95% interval."""
        return self.find().interval

    @property
    def scores(self) -> np.ndarray:
        """The only result's accuracy in each episode."""
        return self.find().scores

    @property
    def seconds(self) -> float:
        """The time that the only result took."""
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
        """The table as Markdown."""
        return self.table().to_markdown()

    def to_latex(self) -> str:
        """The table as LaTeX."""
        return self.table().to_latex()

    def to_json(self) -> str:
        """The settings, every episode's score, and the paired difference of every two heads, as JSON."""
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
