"""Any timm network, with its inner maps from `forward_intermediates`."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
from torch import Tensor

from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone, Output, View
from libfs.extractors.devices import Target
from libfs.extractors.encoder import Encoder, Encoding
from libfs.extractors.general.blank import shapes_of
from libfs.extractors.general.outputs import maps_of
from libfs.extractors.models import blank_model, load_model


class TimmEncoder(Encoder):
    def __init__(self, backbone: Backbone, target: Target) -> None:
        super().__init__(backbone, target)
        # Layers such as weight standardisation lose accuracy on rounded weights, so these stay in float32.
        self.model = load_model(backbone).to(target.device, memory_format=torch.channels_last)

    def encode(self, images: Tensor) -> Encoding:
        with self.target.autocast():
            if not self.tapped_stages:
                return Encoding(self.model(images).float(), {})
            return _encode_with_maps(self.model, images, self.tapped_stages)


def describe_timm(name: str) -> Backbone:
    """The backbone of a tagged timm name, with timm's own preprocessing."""
    tagged = timm.list_pretrained(f"{name.partition('.')[0]}.*")
    if name not in tagged:
        raise LibfsError(f"'{name}' does not name exact timm weights. Tagged names: {', '.join(tagged) or 'none'}.")
    with torch.device("meta"):
        model = timm.create_model(name)
    config = timm.data.resolve_model_data_config(model)
    channels, height, size = config["input_size"]
    if channels != 3 or height != size:
        raise LibfsError(f"'{name}' takes {config['input_size']} inputs, but libfs needs square RGB ones.")
    view = View(
        size=size,
        resize=int(size / config["crop_pct"]),
        interpolation=config["interpolation"],
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
        crop_mode=config["crop_mode"],
    )
    width = getattr(model, "head_hidden_size", None) or model.num_features
    return Backbone(name, name, view, (Output(width, nonnegative=False),))


def timm_shapes(backbone: Backbone) -> Encoding:
    """The shapes of everything that the network offers."""

    def build_and_encode() -> Encoding:
        model = blank_model(backbone).eval()
        images = torch.zeros(1, 3, backbone.view.size, backbone.view.size)
        if not hasattr(model, "forward_intermediates"):
            return Encoding(model(images), {})
        return _encode_with_maps(model, images, [stage for stage in _stage_numbers(model) if stage > 0])

    return shapes_of(build_and_encode)


def _stage_numbers(model: Any) -> list[int]:
    """The stage of each of timm's intermediates. Some networks list their stem first, which is stage 0."""
    first = 0 if model.feature_info[0]["reduction"] <= 2 else 1
    return list(range(first, first + len(model.feature_info)))


def _encode_with_maps(model: Any, images: Tensor, stages: Sequence[int]) -> Encoding:
    numbers = _stage_numbers(model)
    final, intermediates = model.forward_intermediates(images, indices=[numbers.index(stage) for stage in stages])
    outputs = dict(zip(stages, intermediates))
    if isinstance(model, timm.models.DenseNet):  # its maps are rectified only by the transition that follows
        for stage in set(stages) - {numbers[-1]}:
            outputs[stage] = model.features.get_submodule(f"transition{stage}.norm")(outputs[stage])
    maps = maps_of(outputs, numbers[-1], final)
    return Encoding(model.forward_head(final).float(), maps)
