"""Extraction on the CPU beside the plain recipe, decoding included, with models loaded beforehand and no cache.

    python -m benchmarks.speed.extraction [PHOTO_FOLDER]

Without a folder, the photos are generated. The large photos, 4000 x 3000, are made from the small ones.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import libfs
from benchmarks.common import plain_extraction
from benchmarks.common.generated import write_photos
from benchmarks.common.measuring import FIVE_CNNS, hardware, publish, timed

ROUNDS = 3


def small_photos(folder: str | None, count: int, scratch: Path) -> list[str]:
    if folder is None:
        return write_photos(scratch / "small", 10, count, (500, 375), cells=64)
    return np.random.default_rng(0).choice(np.array(libfs.read_source(folder).images), count, replace=False).tolist()


def large_photos(small: list[str], count: int, scratch: Path) -> list[str]:
    """One photo enlarged, with others tiled faintly over it for fine detail."""
    paths = [str(scratch / f"large{i}.jpg") for i in range(count)]
    detail = Image.new("RGB", (4000, 3000))
    for tile in range(16 * 12):
        detail.paste(Image.open(small[tile % len(small)]).resize((250, 250)), (tile % 16 * 250, tile // 16 * 250))
    for path, source in zip(paths, small):
        Image.blend(Image.open(source).convert("RGB").resize(detail.size), detail, 0.3).save(path, quality=92)
    return paths


def compare(photos: str, paths: list[str], names: list[str], variants: list[tuple[str, str]]) -> list[list[str]]:
    """The plain recipe on `names`, and libfs on each library and precision. "" stands for the same backbones."""
    models = {name: plain_extraction.load_model(name) for name in names}
    extractors = [
        libfs.FeatureExtractor(library or names, cache=False, device="cpu", precision=precision, progress=False)
        for library, precision in variants
    ]
    jobs = [partial(plain_extraction.extract, models=models), *(extractor.transform for extractor in extractors)]
    # In turns, so that a busy moment slows all alike. The least time also leaves out the first round's warming up.
    rounds = [[timed(partial(job, paths)) for job in jobs] for _ in range(ROUNDS)]
    plain_time, *times = np.min([[seconds for seconds, _ in runs] for runs in rounds], 0) * 1e3 / len(paths)
    plain, *features = (result for _, result in rounds[0])
    title = names[0] if len(names) == 1 else "five CNNs"
    return [
        [
            *(photos, title, library or "the same", extractor.settings.resolved_precision),
            *(f"{plain_time:.1f}", f"{time:.1f}", f"{plain_time / time:.1f}×"),
            "" if library else f"{least_cosine(rows, plain):.4f}",
        ]
        for (library, _), extractor, time, rows in zip(variants, extractors, times, features)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--images", type=int, default=128)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        small = small_photos(arguments.folder, arguments.images, Path(scratch))
        large = large_photos(small, arguments.images // 4, Path(scratch))
        rows = [
            *compare("small", small, FIVE_CNNS, [("", "auto"), ("", "float32"), ("default", "auto"), ("fast", "auto")]),
            *compare("small", small, ["dinov2-small"], [("", "auto")]),
            *compare("12 MP", large, FIVE_CNNS, [("", "auto")]),
        ]
    print(hardware(), end="\n\n")
    header = ["photos", "plain runs", "libfs runs", "precision", "plain (ms)", "libfs (ms)", "speed-up", "least cosine"]
    publish(header, rows)


def least_cosine(features: np.ndarray, plain: list[np.ndarray]) -> float:
    """Over all photos, and over each backbone on its own."""
    parts = torch.from_numpy(features).split([part.shape[1] for part in plain], 1)
    return min(
        float(torch.cosine_similarity(ours, torch.from_numpy(theirs)).min()) for ours, theirs in zip(parts, plain)
    )


if __name__ == "__main__":
    main()
