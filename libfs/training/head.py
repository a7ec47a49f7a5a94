"""The head of a learner whose method has weights of its own."""

import threading
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from safetensors.torch import load
from torch import Tensor

from libfs._support.torch_settings import full_float32
from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone
from libfs.extractors.devices import choose_precision
from libfs.extractors.general.blank import SeparateGenerator
from libfs.heads.estimator import Head
from libfs.training.catalog import method_entry
from libfs.training.methods import build_method
from libfs.training.methods.base import Inputs, Method, State

# A method swaps weights in and out as it runs, so each thread has a copy of its own.
_LOADED = threading.local()


@dataclass(eq=False, repr=False, kw_only=True)
class LearnedHead(Head):
    """Runs a trained method. `design` says how to build it, and `weights` are its safetensors bytes.

    `adapt` adds further adaptation, and `query_statistics` gives batch norm the queries' statistics, which is
    transductive; both are for MAML and RelationNet. `precision` is that of the method's convolutions.
    """

    design: Any = None
    weights: bytes = b""
    adapt: bool = False
    query_statistics: bool = False
    precision: str = "float32"

    stored_name: ClassVar[str] = "learned"

    @property
    def transductive(self) -> bool:  # type: ignore[override]
        return self.query_statistics or self.design["method"] == "transductive-cnaps"

    def check_parameters(self) -> None:
        super().check_parameters()
        if self.precision != "float16":
            choose_precision(self.precision, torch.device("cpu"))
        if (self.adapt or self.query_statistics) and method_entry(self.design["method"]).further != "steps":
            raise LibfsError(f"query_statistics and adapt are for MAML and RelationNet, not {self.design['method']}.")

    def solve(self, support: Tensor, targets: Tensor) -> Any:
        """A `State`, or a list of them for each leading dimension."""
        if support.ndim > 2:
            return [self.solve(*episode) for episode in zip(support, targets)]
        with full_float32(support.device):
            return self._method(support).solve(support.float(), targets.float())

    def logits(self, state: Any, query: Tensor) -> Tensor:
        if query.ndim > 2:
            return torch.stack([self.logits(*episode) for episode in zip(state, query)])
        with full_float32(query.device):
            return self._method(query).logits(state, query.float())

    def state_arrays(self) -> State:
        return self.state_

    def restore_state(self, arrays: State) -> None:
        self.state_ = arrays

    def _method(self, like: Tensor) -> Method:
        key = (self.design, self.weights, like.device)
        if getattr(_LOADED, "key", None) != key:
            _LOADED.method, _LOADED.key = self._build(like.device), key
        method = _LOADED.method
        method.precision = getattr(torch, choose_precision(self.precision, like.device))
        method.query_statistics = self.query_statistics
        method.adaptation = self.generator() if self.adapt else None
        return method

    def _build(self, device: torch.device) -> Method:
        from libfs.extractors.models import blank_model  # timm is slow to import
        from libfs.training.networks import channels_last, keep_last_stages

        design, network = self.design, None
        with SeparateGenerator():
            if design["network"]:
                network = blank_model(Backbone.from_json(design["network"]))
                keep_last_stages(network, design["stages"])
            method = build_method(design["method"], Inputs(**design["inputs"]), design["options"], network)
        method.load_state_dict(load(self.weights))
        return channels_last(method.eval(), device)
