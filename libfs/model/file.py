"""The model file: a fitted head with its backbones, as arrays and JSON."""

import os
from dataclasses import fields
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from libfs._support.array_file import ArrayFile, under
from libfs._support.spreadsheets import path_from
from libfs.data.table import PixelRanges
from libfs.extractors.backbone import Backbone, blocks_of
from libfs.extractors.trained import pack_backbones, packed_backbones
from libfs.heads import HEADS, Head
from libfs.heads.auto.tags import AutoTags
from libfs.heads.one_class import OneClass
from libfs.heads.storage import pack_head, unpack_head
from libfs.model.examples import LabelledImages, blank_extras

MODEL_FILE = ArrayFile("model", 2, "Write one with `libfs fit SOURCE -o MODEL`.")
_EXAMPLE_ARRAYS = [field.name for field in fields(LabelledImages) if field.name not in ("blocks", "paths")]
# The heads that `fit` picks by itself, for tags and for a single class.
_IMPLIED_HEADS = {kind.stored_name: kind for kind in (AutoTags, OneClass)}


class FittedParts(NamedTuple):
    head: Head
    backbones: tuple[Backbone, ...]
    examples: LabelledImages
    ranges: PixelRanges


def write_model(path: str | os.PathLike[str], parts: FittedParts) -> None:
    head, backbones, examples, ranges = parts
    description, arrays = pack_head(head)
    description["backbones"], weights = pack_backbones(backbones)
    description |= {
        "dtype": head.dtype_,
        "classes": head.classes_.tolist(),
        "classes_dtype": head.classes_.dtype.str,
        "sharpness": head.sharpness_,
        "example_paths": [name and path_from(str(Path(path).parent), name) for name in examples.paths],
        "pixel_ranges": dict(ranges),
    }
    arrays |= weights
    arrays |= {f"head/{key}": tensor.numpy() for key, tensor in head.state_arrays().items()}
    arrays |= {f"examples/{name}": getattr(examples, name) for name in _EXAMPLE_ARRAYS}
    MODEL_FILE.write(path, description, arrays)


def read_model(path: str | os.PathLike[str]) -> FittedParts:
    description, arrays = MODEL_FILE.read(path)
    backbones = packed_backbones(description, arrays)
    blocks = blocks_of(backbones)
    kinds = HEADS | _IMPLIED_HEADS
    if description["head"] not in kinds:
        from libfs.training.learner import STORED_HEADS as kinds
    head = unpack_head(description, arrays, blocks, kinds)
    head.restore_state({key: torch.from_numpy(array) for key, array in under("head/", arrays).items()})
    head.classes_ = np.array(description["classes"], dtype=description["classes_dtype"])
    head.dtype_, head.sharpness_ = description["dtype"], description["sharpness"]
    head.n_features_in_ = sum(block.width for block in blocks)
    folder = os.path.realpath(Path(path).parent)
    paths = [name and os.path.normpath(os.path.join(folder, name)) for name in description["example_paths"]]
    ranges = {kind: (low, high) for kind, (low, high) in description.get("pixel_ranges", {}).items()}
    remembered = under("examples/", arrays)
    remembered = blank_extras(remembered["directions"]) | remembered  # version 1 has none of these
    return FittedParts(head, backbones, LabelledImages(blocks, paths, **remembered), ranges)
