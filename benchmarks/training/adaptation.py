"""Stock ResNet-18 at 84 pixels, adapted to Omniglot, against the same head on the unadapted backbone.

python -m benchmarks.training.adaptation OMNIGLOT LEARNERS
"""

from dataclasses import replace
from typing import Any

import libfs
from benchmarks.common.measuring import publish
from benchmarks.training.learners import BASE, NOVEL, cell, chosen, parse, trained
from libfs.extractors.naming import describe

SHARED = {"backbone": "resnet18", "size": 84, "crop": False, "augment": False, "rotate": True, "queries": 4}
CNAPS = {"episodes": 1000, "episodes_per_update": 1, "learning_rate": 3e-3, "halve_every": 400, "check_every": 100}
# Each method, with the head that it uses and its recipe.
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "simple-cnaps": ("mahalanobis", CNAPS),
    "transductive-cnaps": ("transductive-mahalanobis", CNAPS),
    "protonet": ("protonet", {"episodes": 500}),
}
TASKS: dict[str, Any] = {"classes": NOVEL, "shots": (1, 5), "queries": 10, "episodes": 100}


def main() -> None:
    arguments, rows = parse(__doc__, "omniglot"), []
    for method, (head, recipe) in chosen(RUNS, arguments).items():
        path = arguments.learners / f"resnet18-{method}"
        learner, seconds = trained(path, arguments.omniglot, method=method, classes=BASE, **SHARED, **recipe)
        stock = replace(describe("resnet18")[0], view=learner.backbones[0].view)
        report = libfs.benchmark(arguments.omniglot, head=head, library=stock, learner=learner, **TASKS)
        for before, after in report.groups():
            budget = [f"{recipe['episodes']:,}", seconds]
            rows.append([method, *budget, after.shots, cell(before), cell(after), f"{after.minus(before):+}"])
    publish(["learner", "episodes", "CPU seconds", "shots", "unadapted", "adapted", "paired gain"], rows)


if __name__ == "__main__":
    main()
