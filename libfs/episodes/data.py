"""Labelled features for episodes, from an array or any source."""

import os
import unicodedata
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from libfs.blocks import Block, check_blocks
from libfs.episodes.samplers import Classes
from libfs.errors import LibfsError, LibfsWarning
from libfs.extraction import Settings
from libfs.extractors.backbone import blocks_of
from libfs.extractors.devices import choose_device
from libfs.extractors.naming import BackboneNames
from libfs.extractors.trained import marks_in, warn_if_seen
from libfs.features import Tally, choose_backbones, load_labelled
from libfs.heads.estimator import as_tensor
from libfs.sources import Source, read_source
from libfs.spreadsheets import read_text

ClassNames = str | os.PathLike[str] | Sequence[Any]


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
        """Heads need float64, which MPS lacks, so there they run on the CPU."""
        chosen = choose_device(device)
        return self.features.to(chosen) if chosen.type == "cuda" else self.features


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
    if isinstance(source, Data):
        check(Classes(source.labels))
        return source
    if not isinstance(source, str | os.PathLike | Source):
        return _from_array(source, labels, check, blocks, classes)
    if labels is not None or blocks is not None:
        raise LibfsError("a folder, CSV or feature file brings its own labels and blocks. They go with an array only.")
    opened = select_source(source, classes)
    check(Classes(opened.labels))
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
        "classes": None if classes is None else sorted(set(rows.labels)),
    }
    features = torch.from_numpy(rows.features)
    return Data(opened.name, features, np.array(rows.labels), blocks_of(backbones), origin, opened, rows.keys)


def select_source(source: str | os.PathLike[str] | Source, classes: ClassNames | None) -> Source:
    opened = read_source(source).labelled()
    return opened if classes is None else opened.take(select_rows(opened.labels, classes))


def _from_array(
    features: Any,
    labels: Any,
    check: Callable[[Classes], object],
    blocks: Sequence[Block] | None,
    classes: ClassNames | None,
) -> Data:
    features = np.asarray(features)
    if features.ndim != 2 or features.dtype.kind not in "fiub" or np.shape(labels) != features.shape[:1]:
        raise LibfsError(
            f"expected numeric features [n, d] and n labels, not shapes {features.shape} and {np.shape(labels)}."
        )
    rows, labels = as_tensor(features.astype(np.float32, copy=False)), np.asarray(labels)
    if classes is not None:
        keep = select_rows([str(label) for label in labels], classes)
        rows, labels = rows[keep], labels[keep]
    check(Classes(labels))
    origin = {"source": "array", "classes": None if classes is None else np.unique(labels).tolist()}
    return Data("array", rows, labels, check_blocks(blocks, rows.shape[1]), origin)


def select_rows(labels: Sequence[str], classes: ClassNames) -> list[int]:
    """The rows whose class, or one of its parent folders, is named."""
    origin = "`classes`"
    if isinstance(classes, str | os.PathLike):
        origin, classes = str(classes), read_text(Path(classes)).splitlines()
    known, chosen = set(labels), set()
    for line, entry in enumerate(classes, 1):
        typed = unicodedata.normalize("NFC", str(entry)).strip()
        if name := typed if typed in known else typed.strip('"').replace("\\", "/").removeprefix("./").rstrip("/"):
            members = {label for label in known if f"{label}/".startswith(f"{name}/")}
            if not members:
                raise LibfsError(
                    f"{origin}, line {line}: there is no class or parent folder '{name}'. "
                    f"Classes look like '{min(known)}'."
                )
            chosen |= members
    if not chosen:
        raise LibfsError(f"{origin} names no class.")
    return [row for row, label in enumerate(labels) if label in chosen]
