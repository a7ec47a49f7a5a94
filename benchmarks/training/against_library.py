"""The frozen library against trained methods, and what transduction adds to the Mahalanobis head.

Run train_omniglot and train_cross_domain first, with the same folder of learners.

python -m benchmarks.training.against_library OMNIGLOT CIFAR100 GROCERY LEARNERS
"""

from pathlib import Path

import libfs
from benchmarks.common.measuring import FIVE_CNNS, publish
from benchmarks.training.learners import NOVEL, cell, parse
from libfs.experiments.comparison import BEST, FULL, WORST

METHODS = ["baseline", "baseline++", "protonet", "matching", "relation", "maml"]
WAYS = (5, 20)
STEPS = (1, 2, 4, 8)


def library_against_learners(omniglot: Path, grocery: Path, folder: Path) -> None:
    columns = []
    for source, classes, prefix in ((omniglot, NOVEL, ""), (grocery, None, "cifar-")):
        learners = {method: folder / f"{prefix}{method}" for method in METHODS}
        comparison = libfs.compare(
            source, library=FIVE_CNNS, learner=learners, classes=classes, ways=WAYS, shots=5, episodes=100
        )
        columns += [{result.head: cell(result) for result in comparison if result.ways == ways} for ways in WAYS]
    names = [WORST, BEST, FULL, *(f"learner {method}" for method in METHODS)]
    header = ["5-shot", *(f"{source}, {ways}-way" for source in ("Omniglot", "grocery") for ways in WAYS)]
    publish(header, [[name, *(column.get(name, "") for column in columns)] for name in names])


def transductive_gain(cifar100: Path) -> None:
    heads = {"inductive": libfs.heads.make("mahalanobis")}
    heads |= {f"{n} steps": libfs.heads.make("transductive-mahalanobis", min_steps=n, max_steps=n) for n in STEPS}
    report = libfs.benchmark(
        cifar100, head=heads, library="resnet18", shots=(1, 2, 5, 10, 20), queries=10, episodes=200
    )
    rows = [
        [first.shots, cell(first), *(f"{other.minus(first):+}" for other in rest)] for first, *rest in report.groups()
    ]
    publish(["shots", "inductive", *(f"gain, steps = {n}" for n in STEPS)], rows)


def main() -> None:
    arguments = parse(__doc__, "omniglot", "cifar100", "grocery")
    library_against_learners(arguments.omniglot, arguments.grocery, arguments.learners)
    transductive_gain(arguments.cifar100)


if __name__ == "__main__":
    main()
