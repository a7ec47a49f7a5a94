"""Labelled features for episodes, from an array or any source."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from libfs.blocks import Block, check_blocks
from libfs.data.inputs import Source
from libfs.data.tally import Tally
from libfs.episodes.samplers import Classes
from libfs.episodes.selection import ClassNames, select_rows, select_source
from libfs.errors import LibfsError, LibfsWarning
from libfs.extractors.backbone import blocks_of
from libfs.extractors.devices import choose_device
from libfs.extractors.naming import BackboneNames
from libfs.extractors.trained import marks_in, warn_if_seen
from libfs.features.passes import Settings
from libfs.features.rows import choose_backbones, load_labelled
from libfs.heads.estimator import as_tensor


@dataclass(frozen=True)
class Data:
    """`origin` records where the features came from, for reports. `keys` identify the images of `source`."""

    name: str
    features: Tensor  # [n, d]
    labels: np.ndarray
    blocks: tuple[Block, ...]
    origin: dict[str, Any]
    source: Source | None = None
    keys: Sequence[bytes] = ()

    def on(self, device: str) -> Tensor:
        return self.features.to(head_device(device))

    def describe(self, device: str) -> dict[str, Any]:
        images, width = self.features.shape
        return self.origin | {"images": images, "features": width, "device": str(head_device(device))}


def head_device(name: str) -> torch.device:
    """Heads need float64, which MPS lacks, so there they run on the CPU."""
    device = choose_device(name)
    return device if device.type == "cuda" else torch.device("cpu")


def select(source: Any, labels: Any, blocks: Sequence[Block] | None, classes: ClassNames | None) -> Source | Data:
    """The examples of these classes, from an array or a source. No image is read yet."""
    if isinstance(source, Data):
        return source
    if not isinstance(source, str | os.PathLike | Source):
        return _from_array(source, labels, blocks, classes)
    if labels is not None or blocks is not None:
        raise LibfsError("a folder, CSV or feature file brings its own labels and blocks. They go with an array only.")
    return select_source(source, classes)


def gather(
    source: Any,
    labels: Any,
    check: Callable[[Classes], object],
    *,
    blocks: Sequence[Block] | None = None,
    classes: ClassNames | None = None,
    library: BackboneNames | None = None,
    settings: Settings,
    tally: Tally | None = None,
) -> Data:
    """`check` sees the classes before any image is read, and again if some proved unreadable."""
    opened = select(source, labels, blocks, classes)
    check(Classes(opened.labels))
    if isinstance(opened, Data):
        return opened
    backbones = choose_backbones(library, [opened])
    rows = load_labelled([opened], backbones, settings, tally)
    check(Classes(rows.labels))
    for backbone in backbones:
        warn_if_seen(backbone.name, marks_in([backbone]), rows.keys)
    if copies := len(rows.keys) - len(set(rows.keys)):
        message = f"{opened.name}: {copies:,} images are exact copies of others, and may be both support and query."
        warnings.warn(message, LibfsWarning, stacklevel=2)
    origin = {
        "source": opened.name,
        "backbones": {backbone.name: backbone.identity for backbone in backbones},
        "precisions": opened.stored.metadata["precisions"] if opened.stored else [settings.resolved_precision],
        "classes": sorted(set(rows.labels)),
    }
    features = torch.from_numpy(rows.features)
    return Data(opened.name, features, np.array(rows.labels), blocks_of(backbones), origin, opened, rows.keys)


def _from_array(features: Any, labels: Any, blocks: Sequence[Block] | None, classes: ClassNames | None) -> Data:
    features = np.asarray(features)
    if features.ndim != 2 or features.dtype.kind not in "fiub" or np.shape(labels) != features.shape[:1]:
        raise LibfsError(
            f"expected numeric features [n, d] and n labels, not shapes {features.shape} and {np.shape(labels)}."
        )
    rows, labels = as_tensor(features.astype(np.float32, copy=False)), np.asarray(labels)
    if classes is not None:
        keep = select_rows([str(label) for label in labels], classes)
        rows, labels = rows[keep], labels[keep]
    origin = {"source": "array", "classes": np.unique(labels).tolist()}
    return Data("array", rows, labels, check_blocks(blocks, rows.shape[1]), origin)
