"""Extraction beside the plain recipe, decoding included, with models loaded beforehand and no cache.

    python -m benchmarks.extraction_speed PHOTO_FOLDER
    python -m benchmarks.extraction_speed --device cuda --random-weights --images 4096

Without a folder, the photos are generated. The large photos, 4000 x 3000, are made from the small ones.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file

import libfs
from benchmarks import plain_extraction
from benchmarks.common import FIVE_CNNS, hardware, publish, timed


def small_photos(folder: str | None, count: int, scratch: Path) -> list[str]:
    random = np.random.default_rng(0)
    if folder:
        return random.choice(np.array(libfs.read_source(folder).images), count, replace=False).tolist()
    paths = [str(scratch / f"small{i}.jpg") for i in range(count)]
    for path in paths:
        noise = Image.fromarray(random.integers(0, 256, (47, 63, 3), dtype=np.uint8))
        noise.resize((500, 375), Image.Resampling.BICUBIC).save(path, quality=90)
    return paths


def large_photos(small: list[str], count: int, scratch: Path) -> list[str]:
    """One photo enlarged, with others tiled faintly over it for fine detail."""
    paths = [str(scratch / f"large{i}.jpg") for i in range(count)]
    detail = Image.new("RGB", (4000, 3000))
    for tile in range(16 * 12):
        detail.paste(Image.open(small[tile % len(small)]).resize((250, 250)), (tile % 16 * 250, tile // 16 * 250))
    for path, source in zip(paths, small):
        Image.blend(Image.open(source).convert("RGB").resize(detail.size), detail, 0.3).save(path, quality=92)
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--backbone", action="append", help="default: the five CNNs")
    parser.add_argument("--library", action="append", default=[], help="also time this library on the small photos")
    parser.add_argument("--images", type=int, default=128)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--random-weights", action="store_true")
    arguments = parser.parse_args()
    device, rows = arguments.device, []
    with tempfile.TemporaryDirectory() as scratch:
        torch.manual_seed(0)
        names = arguments.backbone or FIVE_CNNS
        models = {name: plain_extraction.load_model(name, pretrained=not arguments.random_weights) for name in names}
        if arguments.random_weights:
            for name, model in models.items():
                save_file(model.state_dict(), f"{scratch}/{name}.safetensors")
            names = [f"{name}={scratch}/{name}.safetensors" for name in names]
        models = {name: model.to(device) for name, model in models.items()}
        small = small_photos(arguments.folder, arguments.images, Path(scratch))
        large = large_photos(small, arguments.images // 4, Path(scratch))
        plain_extraction.extract(small[:32], models, device)
        for photos, paths, variants in [
            (
                "small",
                small,
                [(names, "auto"), (names, "float32"), *((library, "auto") for library in arguments.library)],
            ),
            ("12 MP", large, [(names, "auto")]),
        ]:
            plain_seconds, plain = timed(partial(plain_extraction.extract, paths, models, device))
            for backbones, precision in variants:
                extractor = libfs.FeatureExtractor(
                    backbones, cache=False, device=device, precision=precision, progress=False
                )
                extractor.transform(paths[:8] if device == "cpu" else paths)
                seconds, features = timed(partial(extractor.transform, paths))
                case = [photos, "the same" if backbones is names else backbones, extractor.settings.resolved_precision]
                times = [f"{1e3 * value / len(paths):.1f}" for value in (plain_seconds, seconds)]
                cosine = f"{least_cosine(features, plain):.4f}" if backbones is names else ""
                rows.append([*case, *times, f"{plain_seconds / seconds:.1f}×", cosine])
    print(hardware(device), end="\n\n")
    publish(["photos", "backbones", "precision", "plain (ms)", "libfs (ms)", "speed-up", "least cosine"], rows)


def least_cosine(features: np.ndarray, plain: list[np.ndarray]) -> float:
    """Over all photos, and over each backbone on its own."""
    parts = torch.from_numpy(features).split([part.shape[1] for part in plain], 1)
    return min(float(torch.cosine_similarity(ours, torch.from_numpy(own)).min()) for ours, own in zip(parts, plain))


if __name__ == "__main__":
    main()
