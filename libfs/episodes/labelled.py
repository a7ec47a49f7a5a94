"""Labelled features for episodes, from an array or from images."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from libfs.blocks import Block, check_blocks
from libfs.data import in_memory
from libfs.data.folders import has_image_extension
from libfs.data.images import image_part_of
from libfs.data.inputs import read_source
from libfs.data.table import ImageTable
from libfs.data.tally import Tally, warn
from libfs.episodes.samplers import Classes
from libfs.episodes.selection import ClassNames, select_rows
from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone, blocks_of
from libfs.extractors.devices import choose_device
from libfs.extractors.naming import BackboneNames
from libfs.extractors.trained import marks_in, warn_if_seen
from libfs.features.planning import choose_backbones, with_latest_labels, with_ranges
from libfs.features.rows import Rows, load_rows
from libfs.features.settings import Settings
from libfs.features.writing import precisions_of
from libfs.heads.estimator import as_tensor

_MOST_VALUES_IN_FLOAT32 = 2**27


@dataclass(frozen=True)
class LabelledFeatures:
    """`origin` records where the features came from, for reports. `keys` identify the images."""

    name: str
    features: Tensor  # [n, d]
    labels: np.ndarray
    blocks: tuple[Block, ...]
    origin: dict[str, Any]
    keys: Sequence[bytes] = ()
    rows: Rows | None = None
    backbones: tuple[Backbone, ...] = ()

    def on(self, device: str) -> Tensor:
        return self.features.to(head_device(device))

    def describe(self, device: str) -> dict[str, Any]:
        images, width = self.features.shape
        return self.origin | {"images": images, "features": width, "device": str(head_device(device))}


# Labelled examples, whose features may be yet to extract.
Examples = ImageTable | LabelledFeatures


def head_device(name: str) -> torch.device:
    """Heads need float64, which MPS lacks, so there they run on the CPU."""
    device = choose_device(name)
    return device if device.type == "cuda" else torch.device("cpu")


def select(
    given: Any,
    labels: Any = None,
    *,
    blocks: Sequence[Block] | None = None,
    classes: ClassNames | None = None,
    tally: Tally | None = None,
) -> Examples:
    """The examples of these classes. A table of numbers is taken for features. No image is read yet."""
    if isinstance(given, LabelledFeatures):
        return given
    if _holds_features(given):
        return _from_array(given, labels, blocks, classes)
    if blocks is not None:
        raise LibfsError("images and feature files bring their own blocks. `blocks` go with an array of features only.")
    table = read_source(given, labels, tally=tally).labelled()
    return table if classes is None else table.take(select_rows(list(map(str, table.labels)), classes))


def select_sets(given: Any, labels: Any = None, **how: Any) -> dict[str, Examples]:
    """Data sets by name: from a dict, from a list of sources, or else a single one. `how` is as for `select`."""
    if isinstance(given, Mapping):
        return {name: select(*_with_labels(source), **how) for name, source in given.items()}
    is_several = labels is None and isinstance(given, list | tuple) and all(map(_is_data_set, given))
    sets = [select(source, **how) for source in given] if is_several else [select(given, labels, **how)]
    if not sets:
        raise LibfsError("no source was given.")
    short_names = [_short_name(examples) for examples in sets]
    are_distinct = len(set(short_names)) == len(sets)
    return {name if are_distinct else examples.name: examples for name, examples in zip(short_names, sets)}


def gather(
    examples: Examples,
    library: BackboneNames | None,
    settings: Settings,
    check: Callable[[Classes], object],
    *,
    compact: bool = False,
) -> LabelledFeatures:
    """`check` sees the classes before any image is read, and again in case some proved unreadable.

    With `compact`, a large set stays in the float16 that it is stored in, which only `predict_batched` takes.
    """
    check(Classes(examples.labels))
    if isinstance(examples, LabelledFeatures):
        return examples
    backbones = choose_backbones(library, [examples])
    table, _ = with_latest_labels(examples, settings)
    is_large = len(table) * sum(backbone.width for backbone in backbones) > _MOST_VALUES_IN_FLOAT32
    stays_half = compact and is_large and all(backbone.storage == "float16" for backbone in backbones)
    rows = load_rows(with_ranges(table, settings), backbones, settings, np.float16 if stays_half else np.float32)
    check(Classes(rows.labels))
    for backbone in backbones:
        warn_if_seen(backbone.name, marks_in([backbone]), rows.keys)
    if copies := len(rows.keys) - len(set(rows.keys)):
        warn(f"{table.name}: {copies:,} images are exact copies of others, and may be both support and query.")
    if siblings := len(set(rows.keys)) - len(set(map(image_part_of, rows.keys))):
        warn(f"{table.name}: {siblings:,} boxes share their image with others, which may flatter the scores.")
    origin = {
        "source": table.name,
        "backbones": {backbone.name: backbone.identity for backbone in backbones},
        "precisions": precisions_of(table, backbones, settings),
        "classes": sorted(set(rows.labels)),
    }
    features = torch.from_numpy(rows.features)
    return LabelledFeatures(
        _short_name(table), features, np.array(rows.labels), blocks_of(backbones), origin, rows.keys, rows, backbones
    )


def gather_sets(
    sets: Mapping[str, Examples], library: BackboneNames | None, settings: Settings, check: Callable[[Classes], object]
) -> list[LabelledFeatures]:
    """All with the same backbones. Every set is checked before the first is extracted."""
    for examples in sets.values():
        check(Classes(examples.labels))
    if tables := [examples for examples in sets.values() if isinstance(examples, ImageTable)]:
        library = choose_backbones(library, tables)
    return [replace(gather(examples, library, settings, check), name=name) for name, examples in sets.items()]


def _holds_features(given: Any) -> bool:
    if in_memory.is_frame(given):
        return np.asarray(given[:1]).dtype.kind in "fiub"
    if isinstance(given, list) and given:
        first = given[0]
        return isinstance(first, list) or (in_memory.is_pixels(first) and first.ndim == 1)
    return in_memory.is_pixels(given) and given.ndim <= 2


def _is_data_set(item: Any) -> bool:
    if isinstance(item, str | os.PathLike):
        return not has_image_extension(item)
    return isinstance(item, ImageTable | LabelledFeatures) or in_memory.is_frame(item) or in_memory.is_dataset(item)


def _with_labels(source: Any) -> tuple[Any, Any]:
    return source if isinstance(source, tuple) else (source, None)


def _short_name(examples: Examples) -> str:
    if isinstance(examples, LabelledFeatures) or len(examples.sources) > 1:
        return examples.name
    if examples.sources[0].kind == "data set":
        return examples.name.partition(":")[0]
    return Path(examples.name).name.removesuffix(".h5").removesuffix(".csv") or examples.name


def _from_array(
    features: Any, labels: Any, blocks: Sequence[Block] | None, classes: ClassNames | None
) -> LabelledFeatures:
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
    return LabelledFeatures("array", rows, labels, check_blocks(blocks, rows.shape[1]), origin)
