"""Readers of the data sets that come as arrays. An image is named `FILE#ROW`."""

import gzip
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from libfs.data.datasets.splits import ImagesByClass, by_class
from libfs.data.images import LazyImage
from libfs.errors import LibfsError

QUICKDRAW_IMAGES_PER_CLASS = 600
_DRAWING_SIDE = 28


def read_quickdraw(folder: Path) -> ImagesByClass:
    classes: ImagesByClass = {}
    for path in sorted(folder.glob("[!.]*.npy")):
        try:
            rows = np.lib.format.open_memmap(path, mode="r")
        except ValueError as error:
            raise LibfsError(f"{path} is cut short or is no array of numbers.") from error
        if rows.dtype != np.uint8 or rows.shape[1:] != (_DRAWING_SIDE**2,) or not len(rows):
            raise LibfsError(f"{path} holds {rows.dtype} values of shape {rows.shape}.")
        taken = range(min(len(rows), QUICKDRAW_IMAGES_PER_CLASS))
        classes[path.stem] = [LazyImage(f"{path}#{row}", partial(_load_drawing, path, row)) for row in taken]
    return classes


def _load_drawing(path: Path, row: int) -> Image.Image:
    # Mapped anew each time: one open map per class would pass macOS's limit of 256 open files.
    pixels = np.array(np.lib.format.open_memmap(path, mode="r")[row])
    return Image.fromarray(pixels.reshape(_DRAWING_SIDE, _DRAWING_SIDE))


def _read_cifar(reader_name: str, folder: Path, parts: Sequence[str] = ("train", "test")) -> ImagesByClass:
    """The batches are pickles, which torchvision opens only once their checksums match."""
    from torchvision import datasets

    reader = type(reader_name, (getattr(datasets, reader_name),), {"base_folder": ""})  # any folder name will do
    images, labels = [], []
    for part in parts:
        try:
            batches = reader(folder, train=part == "train", download=False)
        except RuntimeError as error:
            raise LibfsError("a file is missing or differs from the published Python version.") from error
        images += _as_images(folder / part, batches.data)
        labels += [batches.classes[target] for target in batches.targets]
    return by_class(images, labels)


read_cifar10 = partial(_read_cifar, "CIFAR10")
read_cifar100 = partial(_read_cifar, "CIFAR100")


def read_mnist(folder: Path, parts: Sequence[str] = ("train", "t10k")) -> ImagesByClass:
    from torchvision.datasets.mnist import read_image_file, read_label_file

    images, labels = [], []
    for part in parts:
        path = folder / f"{part}-images-idx3-ubyte"
        images += _as_images(path, _read_idx(path, read_image_file))
        labels += [str(digit) for digit in _read_idx(folder / f"{part}-labels-idx1-ubyte", read_label_file)]
    return by_class(images, labels)


def _read_idx(path: Path, read: Callable[[str], Any]) -> np.ndarray:
    packed = path.with_suffix(".gz")
    if path.is_file() or not packed.is_file():
        return read(str(path)).numpy()
    with TemporaryDirectory() as scratch:  # torchvision reads only unpacked files, and the copy may be read-only
        unpacked = Path(scratch, path.name)
        unpacked.write_bytes(gzip.decompress(packed.read_bytes()))
        return read(str(unpacked)).numpy()


def _as_images(path: Path, pixels: np.ndarray) -> list[LazyImage]:
    return [LazyImage(f"{path}#{row}", partial(Image.fromarray, image)) for row, image in enumerate(pixels)]
