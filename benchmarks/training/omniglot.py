"""Each method trained from scratch on Omniglot with Conv-4S, and tested on two alphabets that it never saw.

python -m benchmarks.training.omniglot OMNIGLOT LEARNERS
"""

from typing import Any

import libfs
from benchmarks.common.measuring import publish
from benchmarks.training.learners import BASE, NOVEL, VALIDATION, cell, chosen, parse, trained

SHORT = {"queries": 5, "episodes": 6000, "halve_every": 2000, "check_every": 500}
SHORTER = SHORT | {"episodes": 3000, "halve_every": 1000}
MAML = SHORT | {"episodes_per_update": 1, "inner_steps": 3, "inner_rate": 0.1, "zero_classifier": True}
ONE_STEP = MAML | {"inner_steps": 1, "inner_rate": 0.4}
FIVE_SHOTS = {"shots": 5, "episodes": 2000, "halve_every": 700, "check_every": 1000}
RUNS: dict[str, dict[str, Any]] = {
    "protonet": {"method": "protonet", "episodes": 4000, "check_every": 500},
    "protonet-20-way": {"method": "protonet", "ways": 20, "episodes": 2500, "halve_every": 1000, "check_every": 500},
    "matching": {"method": "matching", **SHORTER},
    "relation": {"method": "relation", **SHORT},
    "relation-mse": {"method": "relation-mse", **SHORT},
    "feat": {"method": "feat", **SHORTER},
    "ridge": {"method": "ridge", **SHORTER},
    "baseline": {"method": "baseline"},
    "baseline++": {"method": "baseline++"},
    "maml": {"method": "maml", **MAML, "episodes": 4000, "halve_every": 1500},
    "maml-first-order": {"method": "maml-first-order", **MAML},
    "maml-3-shot": {"method": "maml", **ONE_STEP, "shots": 3, "episodes": 5000, "check_every": 1250},
    "maml-5-shot": {"method": "maml", **ONE_STEP, **FIVE_SHOTS},
    "maml-first-order-5-shot": {"method": "maml-first-order", **MAML, **FIVE_SHOTS},
}


def main() -> None:
    arguments, rows = parse(__doc__, "omniglot"), []
    for name, recipe in chosen(RUNS, arguments).items():
        split = {"classes": BASE, "val_classes": VALIDATION}
        learner, seconds = trained(arguments.learners / name, arguments.omniglot, backbone="conv4s", **split, **recipe)
        report = libfs.benchmark(arguments.omniglot, learner=learner, classes=NOVEL, shots=(1, 5))
        rows.append([name, f"{learner.training['episodes']:,}", seconds, *map(cell, report)])
    publish(["learner", "episodes", "CPU seconds", "1-shot", "5-shot"], rows)


if __name__ == "__main__":
    main()
