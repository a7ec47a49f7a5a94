"""Simple and Transductive CNAPS: a frozen ResNet modulated for each task. Bateni et al., CVPR 2020 and WACV 2022."""

from typing import Any

import torch
from timm.models.resnet import BasicBlock, ResNet
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from libfs import heads
from libfs.errors import LibfsError
from libfs.extractors.scratch import CHANNELS, conv_block, to_maps
from libfs.heads.geometry import Examples, class_means
from libfs.training.methods.base import Inputs, Method, State, in_chunks
from libfs.training.methods.norms import use_episode_norms

_ENCODER_BLOCKS = 5
_ENCODED_AT_ONCE = 400
_GATE_PENALTY = 0.001
_QUERIES_PER_UNIT_LOSS = 16


class FilmGenerator(nn.Module):
    """The vectors of one stage. Each has three residual layers and a gate of its own, and all run as one batch."""

    def __init__(self, vectors: int, channels: int) -> None:
        super().__init__()
        bound = channels**-0.5
        self.shared = nn.Linear(CHANNELS, channels)
        self.weights = nn.ParameterList(
            torch.empty(vectors, channels, channels).uniform_(-bound, bound) for _ in range(3)
        )
        self.biases = nn.Parameter(torch.empty(3, vectors, 1, channels).uniform_(-bound, bound))
        self.gates = nn.Parameter(0.001 * torch.randn(vectors, channels))

    def forward(self, code: Tensor) -> Tensor:
        hidden = self.shared(code).relu().expand(len(self.gates), 1, -1)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases)):
            hidden = hidden + torch.baddbmm(bias, hidden, weight)
            hidden = hidden.relu() if layer < 2 else hidden
        return self.gates * hidden[:, 0]  # [vectors, channels]


class SimpleCNAPS(Method):
    def __init__(self, inputs: Inputs, network: Any) -> None:
        super().__init__(inputs)
        if not isinstance(network, ResNet) or not isinstance(network.layer1[0], BasicBlock):
            raise LibfsError("CNAPS adapts a ResNet of basic blocks. Use resnet18, resnet34 or a trained resnet10.")
        if inputs.grid < 2**_ENCODER_BLOCKS:
            raise LibfsError(f"the task encoder of CNAPS needs a size of at least {2**_ENCODER_BLOCKS} pixels.")
        self.network = network.requires_grad_(False)
        self.encoder = nn.Sequential(*(conv_block(CHANNELS if i else 3, CHANNELS) for i in range(_ENCODER_BLOCKS)))
        use_episode_norms(self.encoder)
        self.sites: list[str] = []  # the batch norms that are modulated
        self.generators = nn.ModuleList()
        for stage in ("layer1", "layer2", "layer3", "layer4"):
            blocks = getattr(network, stage)
            self.sites += [f"{stage}.{block}.{norm}" for block in range(len(blocks)) for norm in ("bn1", "bn2")]
            self.generators.append(FilmGenerator(4 * len(blocks), blocks[0].bn1.num_features))

    def encode(self, pixels: Tensor) -> Tensor:
        images = to_maps(pixels, self.inputs.grid)
        return in_chunks(lambda chunk: self.mixed(self.encoder, chunk).mean((2, 3)), images, _ENCODED_AT_ONCE)

    def modulation(self, code: Tensor) -> State:
        """FiLM after a frozen batch norm is that batch norm with another scale and shift."""
        pairs = (pair for generator in self.generators for pair in generator(code).split(2))
        film: State = {}
        for site, (gain, shift) in zip(self.sites, pairs):
            norm = self.network.get_submodule(site)
            film |= {f"{site}.weight": (1 + gain) * norm.weight, f"{site}.bias": (1 + gain) * norm.bias + shift}
        return film

    def features(self, film: State, pixels: Tensor) -> Tensor:
        def run(images: Tensor) -> Tensor:
            return functional_call(self.network, film, images)

        return in_chunks(lambda chunk: self.mixed(run, chunk), to_maps(pixels, self.inputs.grid))

    def solve(self, support: Tensor, targets: Tensor) -> State:
        film = self.modulation(self.encode(support).mean(0))
        return film | {"support": self.features(film, support), "targets": targets}

    def logits(self, state: State, query: Tensor) -> Tensor:
        film = dict(state)
        examples = Examples(film.pop("support"), film.pop("targets"))
        return heads.Mahalanobis().logits(examples, self.features(film, query))

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        gates = torch.cat([generator.get_parameter("gates").flatten() for generator in self.generators])
        errors = F.cross_entropy(logits, labels, reduction="sum")
        return errors / _QUERIES_PER_UNIT_LOSS + _GATE_PENALTY * gates.square().sum()


class TransductiveCNAPS(SimpleCNAPS):
    """The task code also reads the queries, and soft k-means refines the classes, though not in training."""

    def __init__(self, inputs: Inputs, network: Any) -> None:
        super().__init__(inputs, network)
        self.reader = nn.LSTM(CHANNELS, CHANNELS, num_layers=2)

    def solve(self, support: Tensor, targets: Tensor) -> State:
        return {"support": support, "targets": targets}

    def logits(self, state: State, query: Tensor) -> Tensor:
        support, targets = Examples(**state)
        summaries = torch.stack([class_means(self.encode(support), targets).mean(0), self.encode(query).mean(0)])
        features = self.features(self.modulation(self.reader(summaries)[0][1]), torch.cat([support, query]))
        head = heads.TransductiveMahalanobis(max_steps=0) if self.training else heads.TransductiveMahalanobis()
        return head.logits(Examples(features[: len(support)], targets), features[len(support) :])
