"""Time and peak memory of each command and of its Python equivalent, in fresh processes, on generated images.

    python -m benchmarks.speed.interfaces [--images 20000] [--classes 1000] [--library default]

The command line meets the largest folder cold, and Python only cached, which keeps the whole to about 20 minutes.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.common.generated import write_photos
from benchmarks.common.processes import Cost, command, python
from libfs._support.tables import Table

ROOT = Path(__file__).parents[2]
IMPORTS = "import torch, sklearn.base"
ROUNDS = 5


class Case(NamedTuple):
    name: str
    arguments: str
    program: str = ""


def cases(images: int, classes: int, library: str) -> Iterator[Case]:
    option, keyword = f"--library {library}", f"library='{library}'"

    def fit(name: str, source: str) -> Case:
        program = f"libfs.FewShotClassifier('{library}').fit('{source}').save('{source}.model')"
        return Case(f"fit, {name}", f"fit {source} -o {source}.model {option}", program)

    def predict(name: str, source: str, model: str = "few.model") -> Case:
        program = f"libfs.save_records(libfs.load('{model}').classify('{source}'), 'out.csv')"
        return Case(f"predict, {name}", f"predict {model} {source} -o out.csv", program)

    for state in ("cold", "cached"):
        yield fit(f"2 classes × 5, {state}", "few")
    for source, name in (("one", "1 image"), ("large", "20 photos of 12 MP"), ("some", "1,000 thumbnails")):
        for state in ("cold", "cached"):
            yield predict(f"{name}, {state}", source)
    yield predict(f"{images:,} thumbnails, cold", "many")._replace(program="")
    yield predict(f"{images:,} thumbnails, cached", "many")
    yield Case("review of those", "review out.csv -o page.html", "libfs.review('out.csv', 'page.html')")
    yield Case("suggest from those", "suggest few.model many", "libfs.suggest(libfs.load('few.model'), 'many')")
    transform = f"libfs.FeatureExtractor('{library}').transform('many')"
    yield Case("extract those, to a file or an array", f"extract many -o many.h5 {option}", transform)
    yield fit(f"those in {classes:,} classes", "many")
    yield predict("1 image with that model", "one", "many.model")
    yield Case("evaluate that model", "evaluate many.model many", "libfs.evaluate(libfs.load('many.model'), 'many')")
    yield Case(
        "benchmark of those, 600 episodes",
        f"benchmark many --queries 2 {option}",
        f"libfs.benchmark('many', queries=2, {keyword})",
    )
    yield Case(
        "compare on 1,000, 600 episodes",
        f"compare some --ways 5 --shots 5 {option}",
        f"libfs.compare('some', ways=5, shots=5, {keyword})",
    )
    yield Case(
        "analyze on 1,000, 4 problems",
        f"analyze some --problems 4 {option}",
        f"libfs.analyze('some', problems=4, {keyword})",
    )
    yield Case(
        "train on 1,000, 30 episodes",
        "train some --method protonet --backbone conv4 --episodes 30 -o some.learner",
        "libfs.train('some', 'protonet', 'conv4', episodes=30, output='some.learner')",
    )


def measure(case: Case) -> list[object]:
    """A cold case gives Python a cache of its own, so that both interfaces meet new images."""
    cost = command(*case.arguments.split())
    if not case.program:
        return [case.name, cost, ""]
    setup = "import os; os.environ['LIBFS_CACHE'] = 'other-cache'; " if case.name.endswith("cold") else ""
    return [case.name, cost, python("-c", f"{setup}import libfs; {case.program}")]


def short_waits() -> list[list[str]]:
    """Each as a multiple of what it cannot avoid. The processes take turns, and their least times count."""

    def one_round() -> list[Cost]:
        return [python("-c", IMPORTS), command("--help"), command("predict", "few.model", "some", "-o", "out.csv")]

    imports, helping, cached = (min(costs).seconds for costs in zip(*(one_round() for _ in range(ROUNDS))))
    call, forward = map(float, python("-m", "benchmarks.speed.latency", "few.model").output.split()[-2:])
    return [
        [name, f"{1e3 * seconds:,.0f}", basis, f"{1e3 * least:,.0f}", f"{seconds / least:.2f}"]
        for name, seconds, basis, least in [
            ("libfs --help", helping, "importing torch and scikit-learn", imports),
            ("predict, 1,000 cached images", cached, "the same", imports),
            ("a new photo through a loaded model", call, "the backbones' forward pass", forward),
        ]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--library", default="default")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ.update(LIBFS_CACHE="cache", PYTHONPATH=str(ROOT))
        write_photos("few", 2, 10, (500, 375))
        write_photos("one", 1, 1, (500, 375))
        write_photos("large", 2, 20, (4000, 3000))
        write_photos("some", 40, 1000, (64, 48))
        write_photos("many", arguments.classes, arguments.images, (64, 48))
        time.sleep(2)  # the cache does not trust the times of newer files
        rows = [measure(case) for case in cases(arguments.images, arguments.classes, arguments.library)]
        print(Table(["case", "command line", "Python"], rows).to_markdown())
        print(Table(["case", "ms", "against", "ms", "ratio"], short_waits()).to_markdown())


if __name__ == "__main__":
    main()
