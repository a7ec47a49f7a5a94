"""Time per episode of `libfs.benchmark`, beside plain heads and EasyFSL, and agreement with them.

    pip install easyfsl
    python -m benchmarks.speed.episodes FEATURES.h5

The feature file should hold the five CNNs. libfs is timed over its whole call at its defaults, sampling included.
The others get the same episodes ready drawn, and are timed on the first few.
"""

import argparse
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

import libfs
from benchmarks.common import plain_heads
from benchmarks.common.measuring import hardware, publish, timed
from libfs.blocks import by_backbone
from libfs.episodes.samplers import Classes, FixedSampler

Peer = Callable[[Tensor, Tensor, Tensor], Tensor]


def easyfsl(name: str, **settings: Any) -> Peer:
    """EasyFSL is imported by the first call, so that the other cases run without it."""

    @cache
    def build() -> Any:
        from easyfsl import methods

        method = getattr(methods, name)
        return (without_encoders(method) if name == "MatchingNetworks" else method)(**settings)

    @torch.no_grad()
    def run(support: Tensor, labels: Tensor, query: Tensor) -> Tensor:
        model = build()
        model.process_support_set(support, labels)
        return model(query)

    return run


def without_encoders(matching_networks: Any) -> type:
    class PlainMatching(matching_networks):
        """EasyFSL leaves queries unnormalised, so their length is the temperature."""

        def _validate_features_shape(self, features: Tensor) -> None:
            pass

        def encode_support_features(self, support: Tensor) -> Tensor:
            return support

        def encode_query_features(self, query: Tensor) -> Tensor:
            return 100 * F.normalize(query)

    return PlainMatching


class Case(NamedTuple):
    head: str
    peer_name: str
    peer: Peer
    peer_episodes: int
    # libfs's parameters for the peer's settings. None where the two draw different random numbers.
    same: dict[str, Any] | None
    ways: int = 5
    backbone: str | None = None


RAW = {"normalize": False}
EXACT = RAW | {"exact": True}
CASES = [
    Case("mlp", "plain Adam", plain_heads.mlp, 10, None, ways=20),
    Case("baseline", "plain SGD", plain_heads.baseline, 20, None),
    Case("baseline++", "plain SGD", partial(plain_heads.baseline, cosine=True), 20, None),
    Case("mahalanobis", "dense inverses", plain_heads.mahalanobis, 5, {}, backbone="resnet50"),
    Case("protonet", "EasyFSL", easyfsl("PrototypicalNetworks"), 600, RAW),
    Case("simpleshot", "EasyFSL", easyfsl("SimpleShot"), 600, RAW),
    Case("matching", "EasyFSL, no encoders", easyfsl("MatchingNetworks", feature_dimension=1), 600, {}),
    Case("bd-cspn", "EasyFSL", easyfsl("BDCSPN"), 600, RAW),
    Case("laplacianshot", "EasyFSL", easyfsl("LaplacianShot"), 600, RAW | {"steps": 20, "strength": 0.7}),
    Case(
        "finetune",
        "EasyFSL",
        easyfsl("Finetune"),
        40,
        EXACT | {"steps": 200, "learning_rate": 1e-4, "temperature": 1},
    ),
    Case(
        "tim",
        "EasyFSL",
        easyfsl("TIM"),
        40,
        EXACT | {"learning_rate": 1e-4, "entropy_weight": 0.1, "center": False},
    ),
    Case(
        "pt-map",
        "EasyFSL, normalised",
        easyfsl("PTMAP", feature_normalization=2),
        40,
        {"normalize": True, "rectify": True, "center": False},
    ),
    Case(
        "transductive-finetune",
        "EasyFSL",
        easyfsl("TransductiveFinetuning"),
        40,
        EXACT | {"steps": 25, "center": False, "learning_rate": 5e-5, "temperature": 1},
    ),
]


def measure(case: Case, features: np.ndarray, labels: np.ndarray, device: str) -> list[str]:
    drawn = list(FixedSampler(case.ways, 5).sample(Classes(labels), case.peer_episodes, seed=0))
    episodes = [pair for batch in drawn for pair in zip(batch.support, batch.query)]
    truth, support_labels = np.concatenate([batch.query_labels for batch in drawn]), drawn[0].support_labels
    rows, peer_labels = torch.from_numpy(features).to(device), torch.from_numpy(support_labels).to(device)

    def run_peer(count: int) -> np.ndarray:
        torch.manual_seed(0)
        return np.stack([case.peer(rows[s], peer_labels, rows[q]).argmax(1).cpu() for s, q in episodes[:count]])

    run = partial(libfs.benchmark, features, labels, case.head, ways=case.ways, shots=5, device=device, progress=False)
    run_peer(1), run(episodes=2)
    repeats = 3 if case.peer_episodes == 600 else 1
    peer_seconds, predicted = timed(lambda: run_peer(case.peer_episodes), repeats)
    seconds, report = timed(run, repeats)
    ours, theirs = 1e3 * seconds / 600, 1e3 * peer_seconds / case.peer_episodes
    agreement = ""
    if case.same is not None:
        head = libfs.heads.make(case.head, **case.same)
        same = [head.fit(features[s], support_labels).predict(features[q]) for s, q in episodes[:100]]
        agreement = f"{100 * np.mean(same == predicted[:100]):.2f}"
    accuracies = (100 * np.mean(predicted == truth), report.scores[: case.peer_episodes].mean())
    names = [case.head, case.peer_name, f"{case.peer_episodes}"]
    return [
        *names,
        f"{theirs:.2f}",
        f"{ours:.3f}",
        f"{theirs / ours:.1f}×",
        *(f"{a:.1f}" for a in accuracies),
        agreement,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("features")
    parser.add_argument("--head", action="append", help="only this head")
    parser.add_argument("--backbone", help="only this backbone's features")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    features, labels, blocks = libfs.read_features(arguments.features)
    rows = []
    for case in CASES:
        if case.head in (arguments.head or [case.head]):
            backbone = arguments.backbone or case.backbone
            columns = np.ascontiguousarray(features[:, by_backbone(blocks)[backbone][1]]) if backbone else features
            rows.append(measure(case, columns, labels, arguments.device))
    print(hardware(arguments.device), end="\n\n")
    publish(
        [
            "head",
            "peer",
            "peer's episodes",
            "peer (ms)",
            "libfs (ms)",
            "speed-up",
            "peer (%)",
            "libfs (%)",
            "agreement (%)",
        ],
        rows,
    )


if __name__ == "__main__":
    main()
