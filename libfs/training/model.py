"""A backbone and a method as one module, and the learner's parts that come of it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from libfs.extractors.backbone import Backbone
from libfs.extractors.scratch import to_maps
from libfs.heads import Head
from libfs.training import networks
from libfs.training.batches import Batch
from libfs.training.head import LearnedHead
from libfs.training.methods import build_method
from libfs.training.methods.base import Inputs
from libfs.training.recipe import Recipe


class Model(nn.Module):
    """`network` is None where the rows need no embedding: they are frozen features, or the method takes pixels."""

    def __init__(self, recipe: Recipe, start: Sequence[Backbone], classes: int) -> None:
        super().__init__()
        self.recipe, self.start = recipe, tuple(start)
        network, self.inputs = None, Inputs(sum(backbone.width for backbone in start), 1, classes)
        if recipe.stages != 0:
            network = networks.starting_network(start[0])
            networks.keep_last_stages(network, recipe.stages)
            self.inputs = networks.measure(network, start[0], classes)
        self.backbone_parameters = set() if network is None else set(network.parameters())
        adapting = recipe.kind == "adapting"
        if adapting:
            self.inputs = self.inputs._replace(grid=start[0].view.size)
        self.network = None if adapting else network
        self.method = build_method(recipe.method, self.inputs, recipe.options, network if adapting else None)

    def embed(self, rows: Tensor) -> Tensor:
        return rows if self.network is None else self.method.mixed(self.network, to_maps(rows, self.start[0].view.size))

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss and the queries' logits."""
        support, query = self.embed(batch.rows).tensor_split([len(batch.targets)])
        return self.method(support, batch.targets, query, batch.labels)

    def make_optimiser(self) -> torch.optim.Optimizer:
        """Each group's `share` is its part of the learning rate."""
        learning = [parameter for parameter in self.parameters() if parameter.requires_grad]
        in_backbone = [parameter for parameter in learning if parameter in self.backbone_parameters]
        in_method = [parameter for parameter in learning if parameter not in self.backbone_parameters]
        shares = [(in_backbone, self.recipe.backbone_share), (in_method, 1.0)]
        groups = [{"params": parameters, "share": share} for parameters, share in shares if parameters]
        if self.recipe.optimiser == "sgd":
            return torch.optim.SGD(groups, momentum=0.9, weight_decay=5e-4)
        return torch.optim.Adam(groups, fused=True)

    def changing_state(self) -> dict[str, Tensor]:
        """Copies, on the CPU, of all that training can change."""
        frozen = {name for name, parameter in self.named_parameters() if not parameter.requires_grad}
        return {name: tensor.to("cpu", copy=True) for name, tensor in self.state_dict().items() if name not in frozen}

    def export_backbones(self, seen: frozenset[str]) -> tuple[Backbone, ...]:
        if self.network is not None:
            return (networks.trained_backbone(self.start[0], self.network, self.inputs, seen),)
        return (networks.pixels_for(self.start[0]),) if self.recipe.kind == "adapting" else self.start

    def export_head(self) -> Head:
        if (stock := self.method.stock_head()) is not None:
            return stock
        design: dict[str, Any] = {
            "method": self.recipe.method,
            "inputs": self.inputs._asdict(),
            "options": self.recipe.options,
            "stages": self.recipe.stages,
            "network": self.start[0].to_json() if self.recipe.kind == "adapting" else None,
        }
        weights = networks.weights_of(self.method)
        return LearnedHead(design=design, weights=weights, query_statistics=self.method.query_statistics)
