"""Any vision model of transformers, or the image tower of one that reads text too."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone
from libfs.extractors.devices import Target
from libfs.extractors.encoder import Encoder, Encoding
from libfs.extractors.general.blank import SeparateGenerator, shapes_of
from libfs.extractors.general.hf_library import configuration, using_transformers
from libfs.extractors.general.outputs import maps_of, pooled_vector
from libfs.extractors.weights import read_state


class HfEncoder(Encoder):
    """The pooled vector is the model's `pooler_output` if its weights were published, or else from its last stage."""

    def __init__(self, backbone: Backbone, target: Target) -> None:
        super().__init__(backbone, target)
        state = read_state(backbone)
        with using_transformers(backbone.name) as transformers, SeparateGenerator():
            model_class, config = configuration(transformers, backbone.config)
            # With no name or path, transformers opens no file and asks no server.
            model, report = model_class.from_pretrained(
                None,
                config=config,
                state_dict=state,
                dtype=torch.float32,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
            )
            self.tower = model.get_encoder(modality="image")
            unloaded = _unloaded_tensors(model, self.tower, report)
            self.has_pooler = not any(name.startswith("pooler.") for name in unloaded)
            if needed := [name for name in unloaded if not name.startswith("pooler.") and "mask_token" not in name]:
                raise LibfsError(f"its weights do not fit it, since {len(needed)} tensors are missing, as {needed[0]}")
        for tensor in (*self.tower.parameters(), *self.tower.buffers()):
            tensor.data = tensor.data.to(target.device, copy=True)  # they were views of a file that can change
        self.tower.eval().requires_grad_(False)

    def encode(self, images: Tensor) -> Encoding:
        with self.target.autocast():
            return _encode(self.tower, images.contiguous(), self.tapped_stages, self.has_pooler)


def hf_shapes(backbone: Backbone) -> Encoding:
    """The shapes of everything that the network offers. It needs no weights."""
    with using_transformers(backbone.name) as transformers:
        model_class, config = configuration(transformers, backbone.config)

        def build_and_encode() -> Encoding:
            tower = model_class(config).get_encoder(modality="image").eval()
            return _encode(tower, torch.zeros(1, 3, backbone.view.size, backbone.view.size), None, has_pooler=True)

        return shapes_of(build_and_encode)


def _encode(tower: Any, images: Tensor, stages: Sequence[int] | None, has_pooler: bool) -> Encoding:
    """With `stages=None`, the maps of all stages."""
    options: dict[str, Any] = {}
    if "noise" in inspect.signature(tower.forward).parameters:  # a masked autoencoder sorts its patches by this
        patches = (images.shape[-1] // tower.config.patch_size) ** 2
        options["noise"] = torch.arange(patches, device=images.device).expand(len(images), -1)
    output = tower(pixel_values=images, output_hidden_states=stages != [], return_dict=True, **options)
    final = output.get("last_hidden_state")
    pooled = output.get("pooler_output") if has_pooler else None
    hidden_states = output.get("hidden_states") or ()  # the first is the stem's
    if stages is None:
        stages = range(1, len(hidden_states))
    maps = maps_of({stage: hidden_states[stage] for stage in stages}, len(hidden_states) - 1, final)
    return Encoding(pooled_vector(final if pooled is None else pooled, len(images)), maps)


def _unloaded_tensors(model: Any, tower: Any, report: dict[str, Any]) -> list[str]:
    """The tower's tensors that transformers left random, since the weights lack them or hold another shape."""
    path = next(name for name, module in model.named_modules() if module is tower)
    prefix = f"{path}." if path else ""
    names = [*report["missing_keys"], *(name for name, *_shapes in report["mismatched_keys"])]
    return sorted(name.removeprefix(prefix) for name in names if name.startswith(prefix))
