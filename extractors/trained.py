"""Backbones inside model and learner files, and the record of which images trained them."""

import json
import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from libfs._support.array_file import ArrayFile, Arrays, Description, under
from libfs.errors import LibfsWarning
from libfs.extractors.backbone import Backbone

LEARNER_FILE = ArrayFile("learner", 1, "Write one with `libfs train`.")
# The entry of a trained network's safetensors metadata that lists the marks of its training images.
TRAINED_ON = "libfs-trained-on"


def mark_of(key: bytes) -> str:
    """Enough of an image's content key to recognise it."""
    return key[:8].hex()


def marks_in(backbones: Iterable[Backbone]) -> frozenset[str]:
    """The images that `libfs train` has shown these backbones."""
    marks: list[str] = []
    for weights in (backbone.weights for backbone in backbones if backbone.weights):
        header = weights[8 : 8 + int.from_bytes(weights[:8], "little")]
        if TRAINED_ON.encode() in header:
            marks += json.loads(header)["__metadata__"][TRAINED_ON].split()
    return frozenset(marks)


def warn_if_seen(name: str, seen: frozenset[str], keys: Sequence[bytes]) -> None:
    if seen and (count := sum(mark_of(key) in seen for key in keys)):
        warnings.warn(
            f"{name} was trained on {count:,} of these {len(keys):,} images, which flatters its accuracy. "
            "Keep to novel classes with --classes.",
            LibfsWarning,
            stacklevel=2,
        )


def pack_backbones(backbones: Sequence[Backbone]) -> tuple[list[dict[str, Any]], Arrays]:
    """Their descriptions, and the weights of those that bring their own."""
    blobs = {f"weights/{backbone.digest}": backbone.weights for backbone in backbones if backbone.weights}
    arrays = {name: np.frombuffer(blob, np.uint8) for name, blob in blobs.items()}
    return [backbone.to_json() for backbone in backbones], arrays


def packed_backbones(description: Description, arrays: Arrays) -> tuple[Backbone, ...]:
    weights = {digest: array.tobytes() for digest, array in under("weights/", arrays).items()}
    return tuple(Backbone.from_json(data, weights.get(data["digest"])) for data in description["backbones"])


def learner_backbones(path: str | os.PathLike[str], description: Description, arrays: Arrays) -> tuple[Backbone, ...]:
    """What was trained goes by its file's name. Backbones that stayed frozen keep their own."""
    backbones = packed_backbones(description, arrays)
    if description["training"]["stages"] == 0:
        return backbones
    return tuple(replace(backbone, name=Path(path).name) for backbone in backbones)
