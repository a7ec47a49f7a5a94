"""Time and peak memory of each command and of its Python equivalent, in fresh processes, on generated images.

    python -m benchmarks.interfaces [--images 20000] [--classes 1000] [--library default]

Each interface has a cache of its own, so that both meet new images cold.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator

from benchmarks.generated import write_photos
from benchmarks.processes import python
from libfs.tables import Table


def cases(images: int, classes: int, library: str) -> Iterator[tuple[str, str, str]]:
    """A name, the command's arguments, and the same in Python."""

    def fit(source: str, model: str) -> tuple[str, str]:
        program = f"libfs.FewShotClassifier('{library}').fit_sources('{source}').save('{model}')"
        return f"fit {source} -o {model} --library {library}", program

    def predict(source: str, model: str) -> tuple[str, str]:
        program = f"libfs.save_records(libfs.load('{model}').classify('{source}'), 'out.csv')"
        return f"predict {model} {source} -o out.csv", program

    for state in ("cold", "cached"):
        yield f"fit, 2 classes × 5, {state}", *fit("few", "few.model")
    for source, name in (("one", "1 image"), ("large", "20 photos of 12 MP"), ("many", f"{images:,} thumbnails")):
        for state in ("cold", "cached"):
            yield f"predict, {name}, {state}", *predict(source, "few.model")
    yield "review of those", "review out.csv -o page.html", "libfs.review('out.csv', 'page.html')"
    yield f"fit, {classes:,} classes, cached", *fit("many", "many.model")
    yield "evaluate, cached", "evaluate many.model many", "print(libfs.evaluate(libfs.load('many.model'), 'many'))"
    yield "suggest, cached", "suggest few.model many", "libfs.suggest(libfs.load('few.model'), 'many')"
    yield (
        "benchmark, cached",
        f"benchmark many --queries 1 --library {library}",
        f"libfs.benchmark('many', queries=1, library='{library}')",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--library", default="default")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_photos("few", 2, 10, (500, 375))
        write_photos("one", 1, 1, (500, 375))
        write_photos("large", 2, 20, (4000, 3000))
        write_photos("many", arguments.classes, arguments.images, (64, 48))
        time.sleep(2)  # the cache does not trust the times of newer files
        rows: list[list[object]] = [
            ["importing torch and scikit-learn", "", python("-c", "import torch, sklearn.base")]
        ]
        rows.append(["help", python("-m", "libfs", "--help"), ""])
        for name, command, program in cases(arguments.images, arguments.classes, arguments.library):
            rows.append([name])
            for interface, call in (
                ("cli", ["-m", "libfs", *command.split()]),
                ("api", ["-c", f"import libfs; {program}"]),
            ):
                os.environ["LIBFS_CACHE"] = os.path.join(scratch, interface)
                rows[-1].append(python(*call))
    print(Table(["case", "command line", "Python"], rows).to_markdown())


if __name__ == "__main__":
    main()
