"""ProtoNet training episodes per second, against a plain float32 loop that decodes each image every time.

python -m benchmarks.speed.training OMNIGLOT GROCERY
"""

import argparse
import random
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchvision import transforms

import libfs
from benchmarks.common.measuring import hardware, publish
from libfs.data.table import ImageTable

WAYS, QUERIES, WARM_UP = 5, 16, 2

OMNIGLOT = transforms.Compose([transforms.Resize((28, 28)), transforms.Grayscale(), transforms.ToTensor()])
AUGMENTED = transforms.Compose(
    [
        transforms.RandomResizedCrop(84),
        transforms.ColorJitter(0.4, 0.4, 0.4),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


def _load(transform: Callable, paths: list[str]) -> torch.Tensor:
    return torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])


def plain_rate(source: ImageTable, transform: Callable, colours: int, episodes: int, device: str = "cpu") -> float:
    """On a GPU, every core decodes in a worker process."""
    by_class: dict[str, list[str]] = {}
    for path, label in zip(source.images, source.labels):
        by_class.setdefault(label, []).append(path)
    layers = [
        layer
        for inputs in (colours, 64, 64, 64)
        for layer in (nn.Conv2d(inputs, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2))
    ]
    network = nn.Sequential(*layers, nn.Flatten()).to(device)
    optimiser, labels = (
        torch.optim.Adam(network.parameters()),
        torch.arange(WAYS, device=device).repeat_interleave(QUERIES),
    )
    drawn = [
        [
            path
            for paths_of_class in random.sample(list(by_class.values()), WAYS)
            for path in random.sample(paths_of_class, 1 + QUERIES)
        ]
        for _ in range(WARM_UP + episodes)
    ]
    workers = 0 if device == "cpu" else torch.get_num_threads()
    loader = DataLoader(drawn, None, num_workers=workers, collate_fn=partial(_load, transform), pin_memory=workers > 0)
    for episode, images in enumerate(loader):
        features = network(images.to(device, non_blocking=True)).unflatten(0, (WAYS, -1))
        loss = F.cross_entropy(-torch.cdist(features[:, 1:].flatten(0, 1), features[:, 0]).square(), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if episode + 1 == WARM_UP:
            started = time.perf_counter()
    loss.item()  # waits for a GPU
    return episodes / (time.perf_counter() - started)


def libfs_rate(source: ImageTable, backbone: str, episodes: int, device: str = "cpu") -> tuple[float, float]:
    """The steady rate, and the seconds before it: decoding every image once, and the warm-up."""
    times = [time.perf_counter()]
    recipe = {"episodes": WARM_UP + episodes, "check_every": WARM_UP, "device": device}
    libfs.train(source, "protonet", backbone, on_check=lambda _: times.append(time.perf_counter()), **recipe)
    return episodes / (times[-1] - times[1]), times[1] - times[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("omniglot", type=Path)
    parser.add_argument("grocery", type=Path)
    arguments = parser.parse_args()
    print(hardware(), end="\n\n")
    settings = [
        ("Conv-4S, Omniglot, 28 px", arguments.omniglot, "conv4s", OMNIGLOT, 1, 80),
        ("Conv-4, grocery, 84 px, augmented", arguments.grocery, "conv4", AUGMENTED, 3, 10),
    ]
    # The plain loops run first, since training changes how the process allocates memory.
    plain = [plain_rate(libfs.read_source(folder), *rest) for _, folder, _, *rest in settings]
    rows = []
    for (title, folder, backbone, _, _, episodes), slow in zip(settings, plain):
        fast, start_up = libfs_rate(libfs.read_source(folder), backbone, 2 * episodes)
        rows.append([title, f"{slow:.2f}", f"{fast:.2f}", f"{fast / slow:.1f}×", f"{start_up:.1f}"])
    publish(["setting", "plain, episodes/s", "libfs, episodes/s", "ratio", "libfs start-up, s"], rows)


if __name__ == "__main__":
    main()
