"""Extraction on a local Ray beside the plain path, on the same cores.

    python -m benchmarks.speed.cluster PHOTO_FOLDER [--library default] [--images 600]

"Once started" is the slope of the times at which rows reach the cache.
"""

import argparse
import time
from unittest import mock

import numpy as np

import libfs
from benchmarks.common.measuring import hardware, publish
from libfs.features.cached import Stores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--library", default="default")
    parser.add_argument("--images", type=int, default=600)
    arguments = parser.parse_args()
    images, put, rows, features = libfs.read_source(arguments.folder).images[: arguments.images], Stores.put, [], []
    for ray in (None, "local"):
        arrivals: list[float] = []
        started = time.perf_counter()
        with mock.patch.object(
            Stores, "put", lambda *rows, log=arrivals: log.append(time.perf_counter()) or put(*rows)
        ):
            features.append(libfs.FeatureExtractor(arguments.library, cache=False, ray=ray).transform(images))
        steady = np.polyfit(np.arange(len(arrivals)), arrivals, 1)[0]
        rows.append(["Ray" if ray else "plain", f"{time.perf_counter() - started:.1f}", f"{1e3 * steady:.1f}"])
    print(f"{hardware()}. Largest difference between the rows: {np.abs(features[0] - features[1]).max():.2g}\n")
    publish(["path", "whole call (s)", "once started (ms per image)"], rows)


if __name__ == "__main__":
    main()
