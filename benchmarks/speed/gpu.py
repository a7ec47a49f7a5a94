"""Extraction, episodes and training on a CUDA device, each beside its plain recipe on the same device.

    python -m benchmarks.speed.gpu [--device cuda] [--images 4096]

Photos, features and weights are generated, so it downloads nothing. The rows for decoding and the networks alone
show which of the two limits extraction.
"""

import argparse
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

import libfs
from benchmarks.common import plain_extraction, plain_heads
from benchmarks.common.generated import write_photos
from benchmarks.common.measuring import hardware, publish, timed
from benchmarks.speed import training as train_speed
from benchmarks.speed.extraction import least_cosine
from libfs.extractors.catalog import LIBRARIES
from libfs.extractors.decoding import decode
from libfs.extractors.devices import Target
from libfs.extractors.naming import describe
from libfs.extractors.network import shared_network
from libfs.extractors.rendering import render

Row = list[str]


def row(case: str, plain_seconds: float, seconds: float, target: str, check: str = "") -> Row:
    return [
        case,
        f"{1e3 * plain_seconds:.3f}",
        f"{1e3 * seconds:.3f}",
        f"{plain_seconds / seconds:.1f}×",
        target,
        check,
    ]


def extraction(title: str, names: list[str], paths: list[str], scratch: Path, device: str) -> Iterator[Row]:
    models = {name: plain_extraction.load_model(name, pretrained=False) for name in names}
    for name, model in models.items():
        save_file(model.state_dict(), scratch / f"{name}.safetensors")
        model.to(device)
    backbones = describe([f"{name}={scratch / name}.safetensors" for name in names])
    extractor = libfs.FeatureExtractor(backbones, cache=False, device=device, progress=False)
    plain_extraction.extract(paths[:32], models, device), extractor.transform(paths[:256])
    plain_seconds, plain = timed(partial(plain_extraction.extract, paths, models, device))
    seconds, features = timed(partial(extractor.transform, paths))
    check = f"least cosine {least_cosine(features, plain):.4f}"
    yield row(f"{title}, per image", plain_seconds / len(paths), seconds / len(paths), "3×", check)

    def pixels_of(path: str) -> np.ndarray:
        return render(decode(Path(path).read_bytes(), backbones[0].view.draft_side), backbones[0].view)

    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        seconds, pixels = timed(lambda: list(threads.map(pixels_of, paths)))
    yield ["of which decoding alone", "", f"{1e3 * seconds / len(paths):.3f}", "", "", ""]
    batch = torch.from_numpy(np.stack(pixels[:128])).to(device)
    target = Target(batch.device, getattr(torch, extractor.settings.resolved_precision))
    with torch.inference_mode():
        seconds, _ = timed(
            lambda: torch.cat([shared_network(backbone, target)(batch) for backbone in backbones], 1).cpu(), 3
        )
    yield ["of which the networks alone", "", f"{1e3 * seconds / len(batch):.3f}", "", "", ""]


def episodes(device: str) -> Row:
    """20-way 5-shot, on as many features as the nine CNNs give."""
    random, labels = np.random.default_rng(0), np.repeat(np.arange(100), 20)
    width = sum(backbone.width for backbone in LIBRARIES["paper"])
    features = (0.15 * random.normal(size=(100, width))[labels] + random.normal(size=(2000, width))).clip(0)
    features = features.astype(np.float32)
    rows = torch.from_numpy(features).to(device).unflatten(0, (100, 20))
    support_labels = torch.arange(20, device=device).repeat_interleave(5)

    def plain(count: int) -> float:
        right = []
        for _ in range(count):
            chosen = rows[random.choice(100, 20, replace=False)]
            logits = plain_heads.mlp(chosen[:, :5].flatten(0, 1), support_labels, chosen[:, 5:].flatten(0, 1))
            right.append(logits.argmax(1).cpu().numpy() == np.repeat(np.arange(20), 15))
        return 100 * np.mean(right)

    ours = partial(libfs.benchmark, features, labels, "mlp", ways=20, shots=5, device=device, progress=False)
    plain(1), ours(episodes=2)
    (plain_seconds, accuracy), (seconds, report) = timed(partial(plain, 10)), timed(ours)
    check = f"accuracy {accuracy:.1f}% plain, {report.accuracy:.1f}% libfs"
    return row("MLP, per episode", plain_seconds / 10, seconds / 600, "50×", check)


def training(folder: Path, count: int, device: str) -> Row:
    source = libfs.read_source(folder)
    plain = train_speed.plain_rate(source, train_speed.AUGMENTED, 3, count, device)
    ours, _ = train_speed.libfs_rate(source, "conv4", count, device)
    return row("ProtoNet on Conv-4, augmented, per episode", 1 / plain, 1 / ours, "2×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--images", type=int, default=4096)
    arguments = parser.parse_args()
    device = arguments.device
    if device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("torch sees no CUDA device")
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        paths = write_photos(scratch / "photos", 20, arguments.images, (500, 375), cells=64)
        write_photos(scratch / "classes", 20, 400, (500, 375), cells=64)
        rows = [
            *extraction("The nine CNNs", [backbone.name for backbone in LIBRARIES["paper"]], paths, scratch, device),
            *extraction("BiT-50", ["bit-50x1"], paths, scratch, device),
            episodes(device),
            training(scratch / "classes", max(2, arguments.images // 10), device),
        ]
    print(hardware(device), end="\n\n")
    publish(["case", "plain (ms)", "libfs (ms)", "speed-up", "target", "check"], rows)


if __name__ == "__main__":
    main()
