"""What each method learns beside its backbone. Shapes use n for support rows, q for queries and c for classes."""

from importlib import import_module
from typing import Any

from torch import nn

from libfs.training.catalog import method_entry
from libfs.training.methods.base import Inputs, Method


def build_method(name: str, inputs: Inputs, options: dict[str, Any], network: nn.Module | None = None) -> Method:
    """With random weights. An adapting method is given the network that it adapts."""
    module, _, kind = method_entry(name).home.partition(".")
    networks = [] if network is None else [network]
    return getattr(import_module(f"{__name__}.{module}"), kind)(inputs, *networks, **options)
