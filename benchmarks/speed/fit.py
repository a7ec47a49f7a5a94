"""Time and peak memory of `auto` on made-up features of the default library's shape.

python -m benchmarks.speed.fit
"""

import argparse

from benchmarks.common.processes import python
from libfs._support.tables import Table

PROGRAM = """
import sys, time, numpy, libfs
classes, shots, queries = map(int, sys.argv[1:])
blocks, random = libfs.FeatureExtractor("default").blocks, numpy.random.default_rng(0)
means = random.random((classes, sum(block.width for block in blocks)), numpy.float32)
def rows(labels):
    features = random.random((len(labels), means.shape[1]), numpy.float32)
    for row, label in zip(features, labels):
        row += 0.15 * means[label]
    return features
labels = numpy.arange(classes * shots) % classes
features, head = rows(labels), libfs.heads.make("auto-transductive", blocks=blocks)
started = time.perf_counter()
head.fit(features, labels)
if queries:
    pool, started = rows(numpy.arange(2000) % classes), time.perf_counter()
    fetch = lambda numbers: pool[numbers % 2000] + (numbers // 2000).astype("f4")[:, None] * 1e-3
    for _ in head.score_in_chunks(numpy.arange(queries), fetch):
        pass
print(f"{time.perf_counter() - started:.1f}")
"""

CASES = {
    "fit, 100 classes × 5": (100, 5, 0),
    "fit, 1,000 classes × 2": (1000, 2, 0),
    "fit, 100 classes × 100": (100, 100, 0),
    "100,000 transductive queries, 20 classes × 5": (20, 5, 100_000),
}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    costs = {name: python("-W", "ignore", "-c", PROGRAM, *sizes) for name, sizes in CASES.items()}
    rows = [[name, cost.output.strip(), f"{cost.megabytes:,.0f}"] for name, cost in costs.items()]
    print(Table(["case", "seconds", "peak memory (MB)"], rows).to_markdown())


if __name__ == "__main__":
    main()
