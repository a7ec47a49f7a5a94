"""Time and peak memory of whole commands on made-up features of the default library's shape.

    python -m benchmarks.speed.fit [--case CLASSESxSHOTS]...

The features come from a file, so nothing is extracted. Classes are numbered, and names are off. The file has views
wherever `extract` would store them.
"""

import argparse
import hashlib
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common.measuring import publish
from benchmarks.common.processes import command
from libfs.cache.feature_file import StoredRows, StoredViews, write_feature_file
from libfs.features.planning import choose_backbones
from libfs.features.views import VIEWS, choose_viewed

CASES = ["2x5", "100x5", "1000x20"]
BATCH = 500
SIGNAL = 0.15


def write_features(path: Path, classes: int, shots: int) -> None:
    backbones, random = choose_backbones("default", []), np.random.default_rng(0)
    means = random.random((classes, sum(backbone.width for backbone in backbones)), np.float32).astype(np.float16)
    numbers = np.arange(classes * shots) % classes
    labels = list(map(str, numbers))
    keys = [hashlib.sha256(bytes(str(row), "ascii")).digest() for row in range(len(labels))]

    def features(rows):
        return (random.random((len(rows), means.shape[1]), np.float32) + SIGNAL * means[numbers[rows]]).astype("f2")

    def batch(start):
        rows, part = np.arange(len(labels))[start : start + BATCH], slice(start, start + BATCH)
        return StoredRows([f"{row}.jpg" for row in rows], labels[part], keys[part], features(rows))

    def views():
        if not (viewed := choose_viewed(keys, labels)):
            return None, {}
        return StoredViews(
            list(VIEWS), [keys[row] for row in viewed], np.stack([features(viewed) for _ in VIEWS], 1)
        ), {}

    metadata = {"backbones": [backbone.to_json() for backbone in backbones], "precisions": ["float32"]}
    write_feature_file(path, map(batch, range(0, len(labels), BATCH)), metadata, {}, views)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--case", action="append")
    for case in parser.parse_args().case or CASES:
        classes, shots = map(int, case.split("x"))
        with tempfile.TemporaryDirectory() as scratch:
            features, model = Path(scratch, "features.h5"), Path(scratch, "model")
            write_features(features, classes, shots)
            costs = [command("fit", features, "-o", model, "--no-names")]
            if classes >= 5:
                costs.append(command("benchmark", features, "--queries", shots - 1))
        publish(["case", *["fit", "benchmark, 600 episodes"][: len(costs)]], [[f"{classes} classes × {shots}", *costs]])


if __name__ == "__main__":
    main()
