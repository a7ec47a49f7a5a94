"""Python objects as a source: images, batches of them, DataFrames and torch data sets."""

import os
import sys
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from libfs.data.boxes import GivenBox, Region, place_boxes
from libfs.data.images import MOST_CHANNELS, ImageInput, LazyImage, is_tensor
from libfs.data.label_files import LabelFileOptions, read_sheet
from libfs.data.label_files.sheet import Sheet
from libfs.data.table import NO_LABEL, ImageTable, Source
from libfs.errors import LibfsError

_IMAGE_KEYS = ("image", "img", "path")
_ACCEPTED = (
    "Give a folder, a label file, a feature file, a DataFrame, a torch Dataset, "
    "or images: paths, PIL images, NumPy arrays, tensors or encoded bytes."
)


def not_accepted(value: object, position: int | None = None) -> LibfsError:
    what = "the input" if position is None else f"item {position}"
    return LibfsError(f"{what} is of type {type(value).__name__}. {_ACCEPTED}")


def is_frame(value: object) -> bool:
    return hasattr(value, "columns") and hasattr(value, "shape")


def is_dataset(value: object) -> bool:
    datasets = sys.modules.get("torch.utils.data")  # without torch, nobody can have made one
    return datasets is not None and isinstance(value, datasets.Dataset)


def is_pixels(value: Any) -> bool:
    return is_tensor(value) or (isinstance(value, np.ndarray) and value.dtype.kind in "buif")


def is_image(value: Any) -> bool:
    """Whether this is one image in memory, as opposed to several."""
    if not is_pixels(value):
        return isinstance(value, bytes | bytearray | Image.Image | LazyImage | Region)
    if value.ndim != 3:
        return value.ndim == 2
    return value.shape[0 if is_tensor(value) else -1] <= MOST_CHANNELS


def check_batch(batch: Any) -> None:
    """Refuse what is no batch, or may as well be one image with its channels on the wrong side."""
    shape = tuple(batch.shape)
    if len(shape) not in (3, 4):
        raise LibfsError(f"numbers of shape {shape} are no images. {_ACCEPTED}")
    if len(shape) == 3 and shape[-1 if is_tensor(batch) else 0] == 3:
        layout = "a tensor has its channels first" if is_tensor(batch) else "an array has its channels last"
        raise LibfsError(
            f"the shape {shape} is unclear, since {layout}. Move the channels, or give grey images as a list."
        )


def read_items(items: Iterable[Any]) -> ImageTable:
    pairs = [_image_and_label(item, position) for position, item in enumerate(items)]
    images, labels = [image for image, _ in pairs], [label for _, label in pairs]
    return _with_regions_opened(ImageTable.of(Source("of images", "list"), images, labels))


def read_dataset(dataset: Any) -> ImageTable:
    """Only the labels are kept. Each image is fetched again when it is needed."""
    if isinstance(dataset, sys.modules["torch.utils.data"].IterableDataset):
        return read_items(dataset)
    images: list[ImageInput] = []
    labels = []
    for position in range(len(dataset)):
        image, label = _image_and_label(dataset[position], position)
        lazy = LazyImage(f"image {position}", partial(_image_in, dataset, position))
        images.append(Region(lazy, image.box) if isinstance(image, Region) else lazy)
        labels.append(label)
    return _with_regions_opened(ImageTable.of(Source(type(dataset).__name__, "list"), images, labels))


def read_frame(frame: Any, options: LabelFileOptions) -> ImageTable:
    """As a label file in the current folder, but for cells that keep their types."""
    columns = [[_frame_cell(cell) for cell in frame[title]] for title in frame.columns]
    rows = list(enumerate(map(list, zip(*columns))))
    # Rows with useless boxes stay, so that the answers line up with the frame.
    table, _ = read_sheet(Sheet("DataFrame", Path(), [str(title) for title in frame.columns], rows), options)
    for position, image in enumerate(table.images):
        table.images[position] = _as_image(image, position)
    return _with_regions_opened(table)


def read_labels(labels: Any) -> list[Any]:
    """Plain Python values, from a list, an array, a column, a Series or a tensor."""
    if isinstance(labels, str | bytes) or not isinstance(labels, Iterable):
        raise LibfsError(f"the labels must be a list with one per image, not of type {type(labels).__name__}.")
    if tuple(getattr(labels, "shape", ()))[1:] == (1,):
        labels = np.asarray(labels)[:, 0]
    return [_as_label(label) for label in labels]


def _image_in(dataset: Any, position: int) -> ImageInput:
    image, _ = _image_and_label(dataset[position], position)
    return _as_image(image.image, position) if isinstance(image, Region) else image


def _with_regions_opened(table: ImageTable) -> ImageTable:
    """A row whose box is of no use stays, and fails in the extraction as an unreadable image does."""
    boxes = [GivenBox(image.box) if isinstance(image, Region) else None for image in table.images]
    for position, image in enumerate(table.images):
        if isinstance(image, Region):
            table.images[position] = _as_image(image.image, position)
    return place_boxes(table, boxes)[0]


def _image_and_label(item: Any, position: int) -> tuple[ImageInput, Any]:
    label = NO_LABEL
    if isinstance(item, tuple) and len(item) in (1, 2):
        item, label = (*item, NO_LABEL)[:2]
    elif isinstance(item, Mapping) and (key := next((key for key in _IMAGE_KEYS if key in item), None)):
        item, label = item[key], item.get("label")
    return _as_image(item, position), _as_label(label)


def _as_image(item: Any, position: int) -> ImageInput:
    if isinstance(item, str | os.PathLike):
        return str(os.fspath(item))
    if isinstance(item, bytearray):
        return bytes(item)
    if is_image(item) or (is_pixels(item) and item.ndim == 3):  # `read` explains misplaced channels
        return item
    raise not_accepted(item, position)


def _as_label(label: Any) -> Any:
    if isinstance(label, str):
        return str(label)
    if hasattr(label, "tolist"):
        label = label.tolist()
    if isinstance(label, list | tuple | set | frozenset):
        return tuple(map(_as_label, label))
    return NO_LABEL if _is_missing(label) else label


def _frame_cell(cell: Any) -> Any:
    if isinstance(cell, os.PathLike):
        return os.fspath(cell)
    if isinstance(cell, Mapping):  # an image as Parquet data sets store it
        return cell.get("bytes") or cell.get("path") or ""
    return cell if is_image(cell) or getattr(cell, "ndim", 0) > 1 else _as_label(cell)


def _is_missing(value: Any) -> bool:
    """None, NaN, or pandas' NA, which is not even unequal to itself."""
    return value is None or (value == value) is not True
