"""What the training benchmarks share: the Omniglot split, and learners that are trained once and then reused."""

import argparse
import time
from pathlib import Path
from typing import Any

import libfs
from benchmarks.common.measuring import hardware
from libfs.episodes.results import Estimate, Result

BASE = ["Balinese", "Early_Aramaic", "Greek", "Japanese_(katakana)", "Sanskrit"]
VALIDATION = ["Latin"]
NOVEL = ["Korean", "Tagalog"]


def parse(description: str | None, *sources: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    for source in sources:
        parser.add_argument(source, type=Path)
    parser.add_argument("learners", type=Path, help="A folder for the learners. Those already in it are reused.")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="Keep to these learners.")
    arguments = parser.parse_args()
    arguments.learners.mkdir(parents=True, exist_ok=True)
    print(hardware(), end="\n\n", flush=True)
    return arguments


def chosen(runs: dict[str, Any], arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: run for name, run in runs.items() if not arguments.only or name in arguments.only}


def trained(path: Path, source: Path, **recipe: Any) -> tuple[libfs.Learner, str]:
    """The learner, and the CPU seconds that it took, with decoding and validation."""
    timing = path.with_name(f"{path.name}.seconds")
    if not (path.exists() and timing.exists()):
        started = time.process_time()
        libfs.train(source, output=path, **recipe)
        timing.write_text(f"{time.process_time() - started:.0f}")
    return libfs.load_learner(path), timing.read_text()


def cell(result: Result) -> str:
    return f"{Estimate.of(result.scores)}"
