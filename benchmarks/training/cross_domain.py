"""Trained on 80 classes of CIFAR-100 at 32 pixels. Tested, 5-way 5-shot, on the other 20 and on grocery photos.

python -m benchmarks.training.cross_domain CIFAR100 GROCERY LEARNERS
"""

from pathlib import Path
from typing import Any

import torch

import libfs
from benchmarks.common.measuring import publish
from benchmarks.training.learners import cell, chosen, parse, trained
from libfs.episodes.labelled import select
from libfs.episodes.samplers import Classes
from libfs.episodes.separation import davies_bouldin

EPISODIC = {"backbone": "conv4", "shots": 5, "queries": 5, "episodes": 1500}
BATCHES = {"episodes": 4000}
RUNS: dict[str, dict[str, Any]] = {
    "baseline": {"method": "baseline", "backbone": "conv4", **BATCHES},
    "baseline++": {"method": "baseline++", "backbone": "conv4", **BATCHES},
    "protonet": {"method": "protonet", **EPISODIC},
    "matching": {"method": "matching", **EPISODIC},
    "relation": {"method": "relation", **EPISODIC},
    "maml": {"method": "maml-first-order", **EPISODIC, "episodes": 800, "episodes_per_update": 1},
    "baseline-conv6": {"method": "baseline", "backbone": "conv6", **BATCHES},
    "baseline-resnet10": {"method": "baseline", "backbone": "resnet10", **BATCHES},
}
# Further adaptation takes RelationNet and MAML 100 gradient steps in each episode.
CROSS_DOMAIN_EPISODES = 60


def tightness(learner: libfs.Learner, folder: Path, classes: list[str]) -> str:
    source = select(folder, classes=classes)
    features = libfs.FeatureExtractor(learner.backbones).transform(source.images)
    return f"{davies_bouldin(torch.from_numpy(features), Classes(source.labels)):.2f}"


def main() -> None:
    arguments = parse(__doc__, "cifar100", "grocery")
    classes = sorted(set(libfs.read_source(arguments.cifar100).labels))
    novel = classes[::5]
    base = [name for name in classes if name not in novel]
    methods, depths = [], []
    for name, recipe in chosen(RUNS, arguments).items():
        learner, seconds = trained(
            arguments.learners / f"cifar-{name}", arguments.cifar100, classes=base, size=32, **recipe
        )
        (near,) = libfs.benchmark(arguments.cifar100, learner=learner, classes=novel, shots=5, episodes=200)
        far, *adapted = libfs.benchmark(
            arguments.grocery, learner=learner, adapt=learner.can_adapt, shots=5, episodes=CROSS_DOMAIN_EPISODES
        )
        if recipe["backbone"] == "conv4":
            further = [cell(adapted[0]), f"{adapted[0].minus(far):+}"] if adapted else ["", ""]
            methods.append([recipe["method"], f"{recipe['episodes']:,}", seconds, cell(near), cell(far), *further])
        if recipe["method"] == "baseline":
            indices = [tightness(learner, arguments.cifar100, classes) for classes in (base, novel)]
            depths.append([recipe["backbone"], seconds, cell(near), cell(far), *indices])
    publish(["method", "episodes", "CPU seconds", "CIFAR-100", "grocery", "grocery, adapted", "paired gain"], methods)
    publish(["backbone", "CPU seconds", "CIFAR-100", "grocery", "index, base", "index, novel"], depths)


if __name__ == "__main__":
    main()
