"""Readers of the data sets that come as image files, in class folders or with an index."""

import json
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from PIL import Image

from libfs._support.spreadsheets import read_text
from libfs.data.datasets.splits import ImagesByClass, by_class
from libfs.data.folders import read_folder
from libfs.data.images import LazyImage
from libfs.errors import LibfsError
from libfs.extractors.decoding import cut, decode


def read_class_folders(folder: Path, depth: int = 1) -> ImagesByClass:
    """Images at any other depth than `depth` folders down belong to no class."""
    source = read_folder(folder)
    found = by_class(source.images, source.labels)
    return {label: images for label, images in found.items() if label and label.count("/") == depth - 1}


def read_images_folder(folder: Path) -> ImagesByClass:
    return read_class_folders(folder / "images")


def read_traffic_signs(folder: Path) -> ImagesByClass:
    return read_class_folders(folder / "Final_Training" / "Images")


def read_aircraft(folder: Path) -> ImagesByClass:
    """Images are cropped to their boxes, as in Meta-Dataset, which also removes the banner at the bottom."""
    boxes = _read_index(folder / "images_box.txt")
    variants = _read_index(folder / "images_variant_trainval.txt") | _read_index(folder / "images_variant_test.txt")
    paths = [str(folder / "images" / f"{image_id}.jpg") for image_id in variants]
    require_files(paths)
    crops = []
    for image_id, path in zip(variants, paths):
        left, top, right, bottom = map(int, boxes[image_id].split())
        crops.append(LazyImage(f"{path}#box", partial(_crop, path, (left, top, right, bottom))))
    return by_class(crops, variants.values())


def read_flowers(folder: Path) -> ImagesByClass:
    from scipy.io import loadmat

    numbers = loadmat(str(folder / "imagelabels.mat"))["labels"].ravel().tolist()
    paths = [str(folder / "jpg" / f"image_{i:05d}.jpg") for i in range(1, len(numbers) + 1)]
    require_files(paths)
    return by_class(paths, [f"{int(number):03d}" for number in numbers])


def read_fungi(folder: Path) -> ImagesByClass:
    """Names repeat, so a label starts with the category's id."""
    paths, labels = [], []
    for part in ("train", "val"):
        index = json.loads((folder / f"{part}.json").read_bytes())
        files = {image["id"]: image["file_name"] for image in index["images"]}
        names = {category["id"]: f"{category['id']:04d}.{category['name']}" for category in index["categories"]}
        paths += [str(folder / files[note["image_id"]]) for note in index["annotations"]]
        labels += [names[note["category_id"]] for note in index["annotations"]]
    require_files(paths)
    return by_class(paths, labels)


def require_files(paths: Sequence[str]) -> None:
    """Catch an index without its images. Single missing files are reported when they are read."""
    if paths and not any(map(os.path.isfile, paths)):
        raise LibfsError(f"none of the {len(paths):,} listed images is there, such as {paths[0]}.")


def _read_index(path: Path) -> dict[str, str]:
    lines = (line.strip().split(maxsplit=1) for line in read_text(path)[0].splitlines())
    return dict(filter(None, lines))


def _crop(path: str, box: tuple[int, int, int, int]) -> Image.Image:
    return cut(decode(Path(path).read_bytes()), box)
