"""A backbone as timm's own model, for training and for the networks that have no fused encoder."""

from typing import Any

import timm

from libfs.errors import LibfsError
from libfs.extractors import scratch
from libfs.extractors.backbone import IMAGE_TOWERS, Backbone
from libfs.extractors.general.blank import SeparateGenerator
from libfs.extractors.weights import read_state


def load_model(backbone: Backbone) -> Any:
    """The model in eval mode with every weight loaded, and without its classifier."""
    _check_is_timm(backbone)
    state = {} if backbone.is_pixels else read_state(backbone)
    with SeparateGenerator():
        model = scratch.build(backbone.architecture)
        if model is None:
            model = _timm_model_with(state, backbone)
        else:
            model.load_state_dict(state)
    return model.eval().requires_grad_(False)


def blank_model(backbone: Backbone) -> Any:
    """The model with fresh random weights, and without its classifier."""
    _check_is_timm(backbone)
    model = scratch.build(backbone.architecture)
    if model is None:
        model = timm.create_model(backbone.architecture, num_classes=0, img_size=_other_size(backbone))
    return model


def _check_is_timm(backbone: Backbone) -> None:
    if backbone.is_hf or backbone.is_module or backbone.architecture in IMAGE_TOWERS:
        raise LibfsError(
            f"libfs trains only timm's networks and its own, not {backbone.name}. Keep it frozen with --stages 0."
        )


def _timm_model_with(state: dict[str, Any], backbone: Backbone) -> Any:
    classifier = timm.get_pretrained_cfg(backbone.architecture).classifier
    heads = [classifier] if isinstance(classifier, str) else list(classifier or ())
    state = {name: tensor for name, tensor in state.items() if name.rpartition(".")[0] not in heads}
    # timm loads strictly only when the model has as many classes as its configuration says.
    overlay = {"state_dict": state, "num_classes": 0, "label_offset": 0, "custom_load": False}
    try:
        if not state:
            raise RuntimeError("the file holds no tensors")
        return timm.create_model(
            backbone.architecture,
            pretrained=True,
            num_classes=0,
            pretrained_cfg_overlay=overlay,
            img_size=_other_size(backbone),
        )
    except (RuntimeError, KeyError) as error:
        reason = " ".join(str(error).split())[:200]
        raise LibfsError(f"the weights of {backbone.name} do not fit {backbone.architecture}: {reason}") from error


def _other_size(backbone: Backbone) -> int | None:
    """The input's side, for a network that must be built for it because it was trained on another."""
    config = timm.get_pretrained_cfg(backbone.architecture)
    is_resized = config.fixed_input_size and config.input_size[-1] != backbone.view.size
    return backbone.view.size if is_resized else None
