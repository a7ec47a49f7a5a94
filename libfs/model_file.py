"""The model file: one safetensors file of arrays and JSON. Nothing in it is run or imported."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from libfs import __version__, heads
from libfs.atomic import write_bytes
from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone, blocks_of
from libfs.heads import Ensemble, Head

FORMAT = "libfs-model"
FORMAT_VERSION = 1


def write_model(path: str | os.PathLike[str], head: Head, backbones: Sequence[Backbone]) -> None:
    member = head.head if isinstance(head, Ensemble) else head
    if (name := heads.name_of(member)) is None:
        raise LibfsError(f"a model file holds no code, so it cannot store a {type(member).__name__} head.")
    arrays = {f"head/{key}": tensor.numpy() for key, tensor in head.state_arrays().items()}
    arrays |= {f"weights/{b.digest}": np.frombuffer(b.weights, np.uint8) for b in backbones if b.weights}
    arrays = {key: np.require(array, requirements="C") for key, array in arrays.items()}  # else saved wrongly
    parameters = {key: value for key, value in member.get_params().items() if key != "blocks"}
    if isinstance(parameters["random_state"], np.random.RandomState):
        parameters["random_state"] = None
    description = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "libfs_version": __version__,
        "backbones": [backbone.to_json() for backbone in backbones],
        "head": name,
        "parameters": parameters,
        "ensemble": head.voting if isinstance(head, Ensemble) else None,
        "dtype": head.dtype_,
        "classes": head.classes_.tolist(),
        "classes_dtype": head.classes_.dtype.str,
    }
    description["sha256"] = _digest(description, arrays)
    write_bytes(path, save(arrays, {"libfs": _to_json(description)}))


def read_model(path: str | os.PathLike[str]) -> tuple[Head, tuple[Backbone, ...]]:
    description, arrays = _read_checked(Path(path))
    weights = {
        key.removeprefix("weights/"): array.tobytes() for key, array in arrays.items() if key.startswith("weights/")
    }
    backbones = tuple(Backbone.from_json(data, weights.get(data["digest"])) for data in description["backbones"])
    head = heads.make(
        description["head"], ensemble=description["ensemble"], blocks=blocks_of(backbones), **description["parameters"]
    )
    head.restore_state(
        {key.removeprefix("head/"): torch.from_numpy(array) for key, array in arrays.items() if key.startswith("head/")}
    )
    head.classes_ = np.array(description["classes"], dtype=description["classes_dtype"])
    head.dtype_ = description["dtype"]
    head.n_features_in_ = sum(backbone.width for backbone in backbones)
    return head, backbones


def _read_checked(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    if not path.is_file():
        raise LibfsError(f"there is no model file at {path}. Write one with `libfs fit SOURCE -o MODEL`.")
    try:
        with safe_open(path, "numpy") as file:
            description = json.loads((file.metadata() or {})["libfs"])
            if description["format"] != FORMAT:
                raise KeyError(FORMAT)
            version = int(description["format_version"])
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, ValueError, TypeError) as error:
        raise LibfsError(f"{path} is not a libfs model, or it is damaged. Write one with `libfs fit`.") from error
    if version > FORMAT_VERSION:
        raise LibfsError(f"{path} has format version {version}, from a newer libfs. Upgrade libfs to read it.")
    if description.pop("sha256", None) != _digest(description, arrays):
        raise LibfsError(f"the model file {path} is damaged. Copy it again, or fit again.")
    return description, arrays


def _to_json(description: Mapping[str, Any]) -> str:
    return json.dumps(description, sort_keys=True, allow_nan=False, default=lambda scalar: scalar.item())


def _digest(description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(_to_json(description).encode())
    for key, array in sorted(arrays.items()):
        digest.update(f"{key} {array.dtype.str} {array.shape}".encode())
        digest.update(array.reshape(-1).data)
    return digest.hexdigest()
