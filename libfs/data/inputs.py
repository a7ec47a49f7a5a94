"""Where images and labels come from: folders, CSV files, feature files, single images and data sets."""

import os
from pathlib import Path
from typing import Any

from libfs.cache.feature_file import is_hdf5, open_feature_file
from libfs.data.datasets import names_dataset, read_dataset
from libfs.data.folders import read_folder
from libfs.data.label_files import SUFFIXES, read_label_file
from libfs.data.table import Source
from libfs.errors import LibfsError
from libfs.extractors.decoding import EXTENSIONS

__all__ = ["Source", "read_source", "read_sources"]


def read_sources(sources: Any) -> list[Source]:
    """One source, or a list of them."""
    return [read_source(one) for one in ([sources] if isinstance(sources, str | os.PathLike | Source) else sources)]


def read_source(source: str | os.PathLike[str] | Source) -> Source:
    """List the images and labels of a folder, CSV file, feature file, image file or `NAME/SPLIT:FOLDER`."""
    if isinstance(source, Source):
        return source
    if isinstance(source, str) and names_dataset(source):
        return read_dataset(source)
    path = Path(source)
    if path.is_dir():
        return read_folder(path)
    if not path.is_file():
        raise LibfsError(f"{path} does not exist. Give a folder of images, a CSV file or a feature file.")
    if path.suffix.lower() in SUFFIXES:
        return read_label_file(path)
    if path.suffix.lower() in (".h5", ".hdf5") or is_hdf5(path):
        stored = open_feature_file(path)
        folder = os.path.realpath(path.parent)
        paths = [os.path.normpath(os.path.join(folder, name)) for name in stored.paths]
        return Source(str(path), "feature file", list(paths), stored.labels, stored=stored)
    if path.suffix.lower() in EXTENSIONS:
        return Source(str(path), "image", [str(path)], [""])
    raise LibfsError(f"{path} is not a folder, a CSV file, a feature file or an image. Unpack any archive first.")
