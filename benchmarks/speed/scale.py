"""Time and peak memory of `extract` and `predict` on a warm cache, as the number of images grows.

    python -m benchmarks.speed.scale [--rows 10000 100000 1000000] [--scratch DIR]

The images are tiny files and their cached features are made up, so this measures everything but the backbone.
"""

import argparse
import hashlib
import json
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.common.processes import command
from libfs._support.tables import Table

ARCHITECTURE = "test_resnet.r160_in1k"


def content(number: int) -> bytes:
    return b"P6 1 1 255\n" + number.to_bytes(3)


def grow(root: Path, start: int, stop: int) -> float:
    """Add images and their rows, and return the seconds that it takes to open the cache and look up ten."""
    import numpy as np
    import timm
    from safetensors.torch import save_file

    from libfs.cache.store import RowStore
    from libfs.extractors.naming import describe

    if not start:
        save_file(timm.create_model(ARCHITECTURE).state_dict(), root / "w.safetensors")
    (backbone,) = describe(f"{ARCHITECTURE}={root / 'w.safetensors'}")
    store, random = (
        RowStore(root / "cache", backbone.fingerprint("float32"), json.dumps(backbone.to_json())),
        np.random.default_rng(start),
    )
    for first in range(start, stop, 1000):
        (root / f"images/{first}").mkdir(parents=True)
        for number, row in enumerate(random.standard_normal((1000, backbone.width), np.float32), first):
            (root / f"images/{first}/{number}.ppm").write_bytes(content(number))
            store.put(hashlib.sha256(content(number)).digest(), row)
    store.flush()
    keys, started = (
        [hashlib.sha256(content(int(n))).digest() for n in random.choice(stop, 10, replace=False)],
        time.perf_counter(),
    )
    assert sum(len(rows) for _, rows in RowStore(root / "cache", store.folder.name).read(keys)) == 10
    return time.perf_counter() - started


def one_row_runs(root: Path) -> str:
    import numpy as np

    from libfs.cache.store import RowStore

    for number in range(1000):
        store = RowStore(root, "0" * 32)
        store.put(key := hashlib.sha256(content(number)).digest(), np.ones(512, np.float16))
        store.flush()
    started = time.perf_counter()
    assert list(RowStore(root, "0" * 32).read([key]))
    seconds = time.perf_counter() - started
    return f"After 1,000 one-row runs: {len(list(store.folder.iterdir()))} files, and a lookup takes {seconds:.3f} s."


def writer_rate(root: Path) -> str:
    import numpy as np

    from libfs.cache.store import RowStore

    store, row, started = (
        RowStore(root, "1" * 32),
        np.random.default_rng(0).random(16000).astype(np.float16),
        time.perf_counter(),
    )
    for number in range(20_000):
        store.put(hashlib.sha256(content(number)).digest(), row)
    store.flush()
    return f"One writer stores {20_000 / (time.perf_counter() - started):,.0f} rows of 32 KB per second."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--scratch")
    arguments = parser.parse_args()
    # A child's peak memory starts from its parent's, so the heavy work stays out of this process.
    helper = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch, helper:
        root, rows = Path(scratch), []
        settings = ["--cache", root / "cache", "--precision", "float32", "--device", "cpu"]
        options = [*settings, "--backbone", f"{ARCHITECTURE}={root / 'w.safetensors'}"]
        for start, stop in zip([0, *arguments.rows], arguments.rows):
            lookup = helper.submit(grow, root, start, stop).result()
            if not start:
                (root / "labels.csv").write_text(
                    "path,label\n" + "".join(f"images/0/{i}.ppm,{i % 10}\n" for i in range(50))
                )
                command("fit", root / "labels.csv", "-o", root / "model", *options)
            time.sleep(2)  # the cache does not trust the times of newer files
            first = command("extract", root / "images", *options)
            again = command("extract", root / "images", "-o", root / "features.h5", *options)
            predict = command("predict", root / "model", root / "images", "-o", root / "out.csv", *settings)
            assert all("Images: 0 extracted" in cost.output for cost in (first, again, predict))
            rows.append([f"{stop:,}", first, again, predict, f"{lookup:.3f} s"])
        print(
            Table(
                ["images", "extract, first reading", "extract -o, rerun", "predict", "ten lookups"], rows
            ).to_markdown()
        )
        for measure in (one_row_runs, writer_rate):
            print(helper.submit(measure, root / "small").result())


if __name__ == "__main__":
    main()
