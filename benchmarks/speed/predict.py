"""A cold `predict` against the usual script: transformers' SigLIP 2 in float32, with its own processor, in batches.

    python -m benchmarks.speed.predict FOLDER [--images 24]

FOLDER holds the field sets. Each gets a model from 10 examples per class, without views, which cost `predict` nothing.
Both sides then classify the same other images with no cache, decoding included and loading aside. The last rows time
`extract` with the whole library.
"""

import argparse

import numpy as np
import torch
from PIL import Image

import libfs
from benchmarks.common.field_sets import FIELD_SETS, IMAGES_PER_CLASS, sample_of
from benchmarks.common.measuring import hardware, publish, timed
from libfs.extractors.backbone import SIGLIP2_BASE

SHOTS = 10
PEER_BATCH = 12


def peer():
    from transformers import AutoImageProcessor, SiglipVisionModel

    processor = AutoImageProcessor.from_pretrained(SIGLIP2_BASE)
    network = SiglipVisionModel.from_pretrained(SIGLIP2_BASE, dtype=torch.float32).eval()

    @torch.inference_mode()
    def embed(paths):
        for start in range(0, len(paths), PEER_BATCH):
            images = [Image.open(path).convert("RGB") for path in paths[start : start + PEER_BATCH]]
            network(**processor(images=images, return_tensors="pt"))

    return embed


def milliseconds(work, paths):
    work(paths[:2])
    return 1000 * timed(lambda: work(paths))[0] / len(paths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--images", type=int, default=24)
    arguments = parser.parse_args()

    embed, lines, times, mixed = peer(), [], [], []
    for name in FIELD_SETS:
        paths, labels = map(np.array, sample_of(arguments.folder, name))
        is_example = np.arange(len(paths)) % IMAGES_PER_CLASS < SHOTS
        model = libfs.FewShotClassifier(use_views=False).fit(paths[is_example].tolist(), labels[is_example])
        model.set_params(cache=False)
        others = np.random.default_rng(0).permutation(paths[~is_example])[: arguments.images].tolist()
        mixed += others[: -(-arguments.images // len(FIELD_SETS))]
        times.append([milliseconds(embed, others), milliseconds(lambda x, m=model: list(m.classify(x)), others)])
        lines.append([name, ", ".join(backbone.name for backbone in model.backbones_)])
    lines.append(["mean", ""])
    times.append(np.mean(times, 0))
    rows = [[*line, f"{slow:.0f}", f"{fast:.0f}", f"{slow / fast:.2f}"] for line, (slow, fast) in zip(lines, times)]
    print(hardware(), libfs.Settings().resolved_precision)
    publish(["set", "backbones kept", "the script (ms)", "libfs (ms)", "ratio"], rows)

    extractors = {name: libfs.FeatureExtractor(cache=False, precision=name) for name in ("float32", "auto")}
    rows = [[name, f"{milliseconds(extractor.transform, mixed):.0f}"] for name, extractor in extractors.items()]
    publish(["whole default library, precision", "ms per image"], rows)


if __name__ == "__main__":
    main()
