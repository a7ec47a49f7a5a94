"""Reading what a network returns, whatever its form, as a pooled vector and as maps."""

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from libfs.errors import LibfsError
from libfs.extractors.encoder import layer_normalise

# The entries of a dict or a `ModelOutput` that hold an image's features, best first.
_FEATURE_KEYS = ("image_embeds", "pooler_output", "x_norm_clstoken", "last_hidden_state")
# A class token, a distillation token and registers come before the square of patches.
_MOST_LEADING_TOKENS = 8


def main_tensor(output: Any) -> Tensor | None:
    """The tensor that holds the features: the first of several, or the last of a pyramid of maps."""
    if isinstance(output, Mapping):
        named = [output[key] for key in _FEATURE_KEYS if output.get(key) is not None]
        return main_tensor(named[0] if named else list(output.values()))
    if isinstance(output, list | tuple):
        tensors = [tensor for tensor in map(main_tensor, output) if tensor is not None]
        if not tensors:
            return None
        return tensors[-1] if all(tensor.ndim == 4 for tensor in tensors) else tensors[0]
    return output if isinstance(output, Tensor) and output.is_floating_point() else None


def pooled_vector(output: Any, images: int) -> Tensor:
    """float32 [b, d]: a vector as it is, a class token where there is one, and otherwise the mean over the places."""
    tensor = main_tensor(output)
    if tensor is None:
        raise LibfsError(f"it returns {type(output).__name__}, with no tensor of features")
    if images == 1 and tensor.ndim <= 1:  # `squeeze` took the batch axis too
        return tensor.float().reshape(1, -1)
    if not 2 <= tensor.ndim <= 4 or len(tensor) != images:
        raise LibfsError(f"it returns the shape {list(tensor.shape)} for {images} images, not vectors, tokens or maps")
    tensor = tensor.float()
    if tensor.ndim == 2:
        return tensor
    if tensor.ndim == 4:
        return tensor.mean((1, 2) if _has_channels_last(tensor) else (2, 3))
    has_class_token = 0 < _leading_tokens(tensor) <= _MOST_LEADING_TOKENS
    return tensor[:, 0] if has_class_token else tensor.mean(1)


def places_of(tensor: Any) -> Tensor | None:
    """A square map or its tokens as places [b, side², channels]. Anything else, or a single place, gives None."""
    if not isinstance(tensor, Tensor):
        return None
    if tensor.ndim == 3 and _leading_tokens(tensor) <= _MOST_LEADING_TOKENS:
        places = tensor[:, _leading_tokens(tensor) :]
    elif tensor.ndim == 4 and _has_channels_last(tensor):
        places = tensor.flatten(1, 2)
    elif tensor.ndim == 4 and tensor.shape[2] == tensor.shape[3]:
        places = tensor.flatten(2).mT
    else:
        return None
    return places if places.shape[1] > 1 else None


def maps_of(stages: Mapping[int, Any], last_stage: int, final: Any) -> dict[int, Tensor]:
    """The maps of an `Encoding`, from the stages' outputs and the network's `final` one before pooling."""
    ends_in_tokens = isinstance(final, Tensor) and final.ndim == 3
    final_places = places_of(final)
    maps = {}
    for stage, tensor in stages.items():
        places = places_of(tensor)
        if places is None:
            continue
        if stage == last_stage and final_places is not None and final_places.shape == places.shape:
            maps[stage] = final_places.float()
        elif ends_in_tokens or tensor.ndim == 3:
            maps[stage] = layer_normalise(places.float())
        else:
            maps[stage] = places.float()
    return maps


def _has_channels_last(tensor: Tensor) -> bool:
    """Inputs are square, so the two axes of equal length are the map's."""
    return tensor.shape[1] == tensor.shape[2] != tensor.shape[3]


def _leading_tokens(tokens: Tensor) -> int:
    return tokens.shape[1] - math.isqrt(tokens.shape[1]) ** 2
