"""The model file: a fitted head with its backbones, as arrays and JSON."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from libfs import heads
from libfs._support.array_file import ArrayFile, Arrays, Description, under
from libfs._support.spreadsheets import path_from
from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone, blocks_of
from libfs.extractors.trained import packed_backbones
from libfs.heads import Ensemble, Head
from libfs.model.examples import LabelledImages

MODEL_FILE = ArrayFile("model", 1, "Write one with `libfs fit SOURCE -o MODEL`.")
_EXAMPLE_ARRAYS = ("labels", "keys", "directions", "held_out")


def write_model(
    path: str | os.PathLike[str], head: Head, backbones: Sequence[Backbone], examples: LabelledImages
) -> None:
    description, arrays = pack(head, backbones)
    arrays |= {f"head/{key}": tensor.numpy() for key, tensor in head.state_arrays().items()}
    description |= {"dtype": head.dtype_, "classes": head.classes_.tolist(), "classes_dtype": head.classes_.dtype.str}
    arrays |= {f"examples/{name}": getattr(examples, name) for name in _EXAMPLE_ARRAYS}
    paths = [name and path_from(str(Path(path).parent), name) for name in examples.paths]
    description |= {"sharpness": head.sharpness_, "example_paths": paths}
    MODEL_FILE.write(path, description, arrays)


def read_model(path: str | os.PathLike[str]) -> tuple[Head, tuple[Backbone, ...], LabelledImages]:
    description, arrays = MODEL_FILE.read(path)
    backbones = packed_backbones(description, arrays)
    head = unpack_head(description, arrays, backbones)
    head.restore_state({key: torch.from_numpy(array) for key, array in under("head/", arrays).items()})
    head.classes_ = np.array(description["classes"], dtype=description["classes_dtype"])
    head.dtype_, head.sharpness_ = description["dtype"], description["sharpness"]
    head.n_features_in_ = sum(backbone.width for backbone in backbones)
    folder = os.path.realpath(Path(path).parent)
    paths = [name and os.path.normpath(os.path.join(folder, name)) for name in description["example_paths"]]
    return head, backbones, LabelledImages(blocks_of(backbones), paths, **under("examples/", arrays))


def pack(head: Head, backbones: Sequence[Backbone]) -> tuple[Description, Arrays]:
    """The backbones and the head's parameters: all that a model holds before it is fitted."""
    member = head.head if isinstance(head, Ensemble) else head
    if (name := heads.name_of(member)) is None:
        raise LibfsError(f"a model file holds no code, so it cannot store a {type(member).__name__} head.")
    parameters = {key: value for key, value in member.get_params().items() if key != "blocks"}
    if isinstance(parameters["random_state"], np.random.RandomState):
        parameters["random_state"] = None
    blobs = {f"weights/{backbone.digest}": backbone.weights for backbone in backbones if backbone.weights}
    blobs |= {f"parameter/{key}": value for key, value in parameters.items() if isinstance(value, bytes)}
    description = {
        "backbones": [backbone.to_json() for backbone in backbones],
        "head": name,
        "parameters": {key: value for key, value in parameters.items() if not isinstance(value, bytes)},
        "ensemble": head.voting if isinstance(head, Ensemble) else None,
    }
    return description, {key: np.frombuffer(blob, np.uint8) for key, blob in blobs.items()}


def unpack_head(description: Description, arrays: Arrays, backbones: Sequence[Backbone]) -> Head:
    parameters = description["parameters"] | {key: blob.tobytes() for key, blob in under("parameter/", arrays).items()}
    return heads.make(description["head"], ensemble=description["ensemble"], blocks=blocks_of(backbones), **parameters)
