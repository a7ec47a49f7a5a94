"""The backbone in training: choosing it, freezing part of it, and making a library member of the result."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch
from safetensors.torch import save
from torch import nn

from libfs.data.table import ImageTable
from libfs.errors import LibfsError
from libfs.extractors import scratch
from libfs.extractors.backbone import PIXELS, Backbone, Output, View
from libfs.extractors.models import blank_model, load_model
from libfs.extractors.naming import BackboneNames
from libfs.extractors.scratch_names import MAP_SUFFIX, SCRATCH_VIEWS
from libfs.extractors.trained import TRAINED_ON
from libfs.features.planning import choose_backbones
from libfs.training.catalog import is_cnaps, is_relation
from libfs.training.methods.base import Inputs

Module = TypeVar("Module", bound=nn.Module)

_CNAPS_SIZE = 84


def choose_start(
    names: BackboneNames | None, method: str, sources: Sequence[ImageTable], size: int | None, crop: bool | None
) -> tuple[Backbone, ...]:
    """The backbones that training starts from. One from scratch has no digest, and no outputs yet."""
    if names is None and not any(source.feature_files for source in sources):
        names = "resnet18" if is_cnaps(method) else "conv4"
    only = names[0] if isinstance(names, list | tuple) and len(names) == 1 else names
    chosen: tuple[Backbone, ...]
    if isinstance(only, str) and only in SCRATCH_VIEWS:
        chosen = (Backbone(only, only + (MAP_SUFFIX if is_relation(method) else ""), SCRATCH_VIEWS[only], ()),)
    else:
        chosen = choose_backbones(names, sources)
    if size is None and is_cnaps(method):
        size = min(_CNAPS_SIZE, chosen[0].view.size)
    return tuple(replace(backbone, view=_resized(backbone.view, size, crop)) for backbone in chosen)


def pixels_for(backbone: Backbone) -> Backbone:
    """The pseudo-backbone that gives this backbone's input."""
    return Backbone(PIXELS, PIXELS, backbone.view, (Output(3, False, grid=backbone.view.size),), "float16", PIXELS)


def starting_network(backbone: Backbone) -> Any:
    return load_model(backbone).requires_grad_(True) if backbone.digest else blank_model(backbone)


def measure(network: Any, backbone: Backbone, classes: int) -> Inputs:
    """The shape of the network's output."""
    size = backbone.view.size
    try:
        with torch.no_grad():
            width = network.eval()(torch.zeros(1, 3, size, size)).shape[1]
    except (RuntimeError, AssertionError) as error:
        raise LibfsError(f"{backbone.name} cannot take images of {size} pixels. Choose a larger --size.") from error
    is_map = isinstance(network, scratch.ConvNet | scratch.UnpooledResNet)
    return Inputs(width, round((width / network.num_features) ** 0.5) if is_map else 1, classes)


def keep_last_stages(network: Any, stages: int | None) -> None:
    """Freeze all that comes before the last `stages` stages. `None` freezes nothing."""
    ends = [stage["module"] for stage in getattr(network, "feature_info", ())]
    if stages and not ends:
        raise LibfsError("this network does not list its stages, so it trains whole or not at all. Leave out --stages.")
    if not stages or stages >= len(ends):
        return
    *_, last_frozen = network.get_submodule(ends[-stages - 1]).modules()
    for layer in network.modules():
        for parameter in layer.parameters(recurse=False):
            parameter.requires_grad_(False)
        if layer is last_frozen:
            break


def start_training_mode(model: nn.Module) -> None:
    """Frozen layers stay in eval mode, so that their batch norms keep their statistics."""
    model.train()
    for layer in model.modules():
        parameters = list(layer.parameters())
        if parameters and not any(parameter.requires_grad for parameter in parameters):
            layer.eval()


def channels_last(model: Module, device: torch.device) -> Module:
    """Only convolutions change layout, since `Module.to` would change every four-dimensional parameter."""
    for layer in model.to(device).modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)
    return model


def weights_of(model: nn.Module, seen: Iterable[str] = ()) -> bytes:
    state = {
        key: tensor.cpu().clone(memory_format=torch.contiguous_format) for key, tensor in model.state_dict().items()
    }
    return save(state, {TRAINED_ON: " ".join(sorted(seen))})


def trained_backbone(start: Backbone, network: nn.Module, shape: Inputs, seen: Iterable[str]) -> Backbone:
    weights = weights_of(network, seen)
    nonnegative = all(output.nonnegative for output in start.outputs if output.stage is None)
    output = Output(shape.width // shape.grid**2, nonnegative, grid=shape.grid)
    digest = hashlib.sha256(weights).hexdigest()
    name = f"{start.name}-{digest[:8]}"
    return Backbone(name, start.architecture, start.view, (output,), digest=digest, weights=weights)


def _resized(view: View, size: int | None, crop: bool | None) -> View:
    size = size or view.size
    cropped = view.resize is not None if crop is None else crop
    margin = 1.15 if view.resize is None else view.resize / view.size
    return replace(view, size=size, resize=round(size * margin) if cropped else None)
