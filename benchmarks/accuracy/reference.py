"""The paper's method, the exact MLP on five CNNs, on the episodes that `default_accuracy` uses.

    python -m benchmarks.accuracy.reference FOLDER...

It takes a quarter of an hour on one core, so its scores are kept in `reference.json`.
"""

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import Any

import libfs
from benchmarks.common.measuring import FIVE_CNNS, features_of, held_out

SCORES = Path(__file__).with_suffix(".json")


def tasks(labels: Any) -> list[dict[str, int]]:
    smallest = min(Counter(labels).values())
    episodes = {1: 100, 5: 100, 2: 20, 10: 20, 40: 6}
    return [
        {"ways": 20, "shots": shots, "queries": min(15, smallest - shots), "episodes": count}
        for shots, count in sorted(episodes.items())
        if shots < smallest
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+")
    folders = parser.parse_args().folders
    stored: dict[str, list[dict[str, Any]]] = json.loads(SCORES.read_text()) if SCORES.exists() else {}
    for folder in folders:
        data, head = features_of(held_out(folder), FIVE_CNNS), libfs.heads.make("mlp", exact=True)
        results = [libfs.benchmark(data, head=head, **task)[0] for task in tasks(data.labels)]
        stored[data.name] = [{"protocol": r.protocol, "scores": r.scores.round(4).tolist()} for r in results]
        SCORES.write_text(json.dumps(stored) + "\n")


if __name__ == "__main__":
    main()
