"""A backbone as timm's own model, for training and for the networks that have no family."""

from typing import Any

import timm
import torch

from libfs.errors import LibfsError
from libfs.extractors import scratch
from libfs.extractors.backbone import Backbone
from libfs.extractors.weights import read_state


def load_model(backbone: Backbone) -> Any:
    """The model in eval mode with every weight loaded, and without its classifier."""
    with torch.random.fork_rng(devices=[]):
        own = scratch.build(backbone.architecture)
    state = {} if backbone.is_pixels else read_state(backbone)
    if own is not None:
        own.load_state_dict(state)
        return own.eval().requires_grad_(False)
    config = timm.get_pretrained_cfg(backbone.architecture)
    heads = [config.classifier] if isinstance(config.classifier, str) else list(config.classifier or ())
    state = {key: value for key, value in state.items() if key.rpartition(".")[0] not in heads}
    # timm loads strictly only when the model has as many classes as its configuration says.
    overlay = {"state_dict": state, "num_classes": 0, "label_offset": 0, "custom_load": False}
    resized = config.fixed_input_size and config.input_size[-1] != backbone.view.size
    try:
        if not state:
            raise RuntimeError("the file holds no tensors")
        with torch.random.fork_rng(devices=[]):
            model = timm.create_model(
                backbone.architecture,
                pretrained=True,
                num_classes=0,
                pretrained_cfg_overlay=overlay,
                img_size=backbone.view.size if resized else None,
            )
    except (RuntimeError, KeyError) as error:
        reason = " ".join(str(error).split())[:200]
        raise LibfsError(f"the weights of {backbone.name} do not fit {backbone.architecture}: {reason}") from error
    return model.eval().requires_grad_(False)
