"""The one way in: whatever a user hands over becomes an `ImageTable`."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from libfs.cache.feature_file import is_hdf5, open_feature_file
from libfs.data import in_memory
from libfs.data.folders import has_image_extension, is_image_file, read_folder
from libfs.data.label_files import LabelFileOptions, read_label_file
from libfs.data.label_files.formats import SUFFIXES
from libfs.data.label_files.yolo import is_yolo_folder
from libfs.data.statuses import marked_columns
from libfs.data.table import KNOWN_TAGS, NO_LABEL, USE_TAGS, ImageTable, Source, join_tables
from libfs.data.tally import Tally, list_counts, warn
from libfs.errors import LibfsError
from libfs.extractors.parts import Box

_FEATURE_SUFFIXES = (".h5", ".hdf5")


def read_source(
    images: Any,
    labels: Any = None,
    *,
    path_column: str | Sequence[str] | None = None,
    label_column: str | None = None,
    image_root: str | os.PathLike[str] | None = None,
    encoding: str | None = None,
    tally: Tally | None = None,
) -> ImageTable:
    """List images and their labels, without decoding any. Every function that takes images calls this.

    Call it yourself to look at a source, or to say how an unclear label file is meant.

    Parameters
    ----------
    images
        Any of these, or a list of them:

        - a folder, with one subfolder per class if it is labelled;
        - a label file (CSV, ``.xlsx``, JSON Lines or a Label Studio export), or a DataFrame of the same columns;
        - boxes: a label file with the columns ``xmin, ymin, xmax, ymax``, a COCO or MegaDetector file, a YOLO
          ``data.yaml`` or folder, or a `libfs.Region`;
        - a feature file, or a standard data set as ``NAME/SPLIT:FOLDER``;
        - an image: a path, encoded bytes, a PIL image, an array (height x width x channels) or a tensor (channels
          first), of integers or of floats from 0 to 1;
        - a batch of images as one array or tensor;
        - a torch ``Dataset`` of images, or of pairs of image and label.
    labels : sequence, optional
        One label per image, in place of any that the images bring.
    path_column : str or list of str, optional
        The column that names the images. Several are joined, as folder and file name.
    label_column : str, optional
        The column that holds the labels.
    image_root : path, optional
        The folder from which a label file's paths start. By default it is the file's own.
    encoding : str, optional
        The encoding of a label file that is not Unicode, such as ``"cp1251"``. By default it is detected.
    tally : Tally, optional
        Makes later steps skip and count unreadable images, where they would raise.

    Returns
    -------
    ImageTable

    Examples
    --------
    >>> table = libfs.read_source(["labelled/", "unsorted/0.png"])
    >>> table.labels[0], table.labels[-1]
    ('blue', '')
    """
    options = LabelFileOptions(path_column, label_column, image_root, encoding)
    table = join_tables(list(_tables(images, options, tally)))
    if labels is not None:
        table = _with_labels(table, labels)
    return table if tally is None else replace(table, tally=tally)


def _tables(given: Any, options: LabelFileOptions, tally: Tally | None) -> Iterator[ImageTable]:
    if _is_whole_source(given) or isinstance(given, str | os.PathLike):
        yield _read_whole(given, options, tally)
        return
    if in_memory.is_image(given):
        given = [given]
    if not isinstance(given, Iterable) or isinstance(given, Mapping):
        raise in_memory.not_accepted(given)
    if in_memory.is_pixels(given):
        in_memory.check_batch(given)
    items = list(given)
    if not items:
        yield in_memory.read_items([])
    for are_sources, run in groupby(items, _is_whole_source):
        if are_sources:
            yield from (_read_whole(source, options, tally) for source in run)
        else:
            yield in_memory.read_items(run)


def _is_whole_source(item: Any) -> bool:
    """In a list, a file that is no source of another kind is an image, and is judged when it is decoded."""
    if not isinstance(item, str | os.PathLike):
        return isinstance(item, ImageTable) or in_memory.is_frame(item) or in_memory.is_dataset(item)
    if has_image_extension(item):
        return os.path.isdir(item)
    path = Path(item)
    return not path.is_file() or path.suffix.lower() in (*SUFFIXES, *_FEATURE_SUFFIXES) or is_hdf5(path)


def _read_whole(source: Any, options: LabelFileOptions, tally: Tally | None) -> ImageTable:
    if isinstance(source, ImageTable):
        return source
    if isinstance(source, str | os.PathLike):
        table = _read_path(source, options)
    elif in_memory.is_frame(source):
        table = in_memory.read_frame(source, options)
    else:
        table = in_memory.read_dataset(source)
    if left_out := table.sources[0].left_out:
        report = tally.report if tally else warn
        report(f"Left out of {table.name}: {list_counts(left_out)}.")
        if tally:
            tally.left_out += left_out
    for place, reason in table.sources[0].skipped:
        (tally or Tally()).skip(place, reason)
    return table


def _read_path(name: str | os.PathLike[str], options: LabelFileOptions) -> ImageTable:
    path = Path(name)
    if path.is_dir():
        return read_label_file(path, options) if is_yolo_folder(path) else read_folder(path, options)
    if not path.is_file():
        from libfs.data.datasets import names_dataset, read_dataset

        if isinstance(name, str) and names_dataset(name):
            return read_dataset(name)
        if path.exists():
            raise LibfsError(f"{path} is a pipe or a device, which libfs cannot read. Save it as a file first.")
        raise LibfsError(f"{path} does not exist. Give a folder of images, a label file, a feature file or an image.")
    if path.suffix.lower() in SUFFIXES:
        return read_label_file(path, options)
    if path.suffix.lower() in _FEATURE_SUFFIXES or is_hdf5(path):
        return _read_feature_file(path)
    if is_image_file(path):
        return ImageTable.of(Source(str(path), "list"), [str(path)], [NO_LABEL])
    raise LibfsError(
        f"{path} is not a folder, a label file ({', '.join(SUFFIXES)}), a feature file or an image. "
        "Unpack an archive first, and save another kind of spreadsheet as .xlsx or CSV."
    )


def _read_feature_file(path: Path) -> ImageTable:
    stored = open_feature_file(path)
    folder = os.path.realpath(path.parent)
    images = [os.path.normpath(os.path.join(folder, name)) for name in stored.paths]
    boxes = None if stored.boxes is None else [Box(*edges) if any(edges) else None for edges in stored.boxes.tolist()]
    source = Source(str(path), "feature file", stored)
    columns = marked_columns(stored.metadata.get("marks", {}), len(images))
    if tags := stored.metadata.get("tags"):
        columns[KNOWN_TAGS] = [NO_LABEL if row is None else tuple(row) for row in tags["rows"]]
        problem = f"{path} holds tags, not one label per image. {USE_TAGS}" if tags["only"] else ""
        source = replace(source, tag_columns=tuple(tags["columns"]), label_problem=problem)
    return ImageTable.of(source, images, stored.labels, boxes=boxes, columns=columns)


def _with_labels(table: ImageTable, labels: Any) -> ImageTable:
    """The caller's labels are the only ones, so nothing is left of what the sources said of theirs."""
    listed = in_memory.read_labels(labels)
    if len(listed) != len(table):
        raise LibfsError(f"got {len(table):,} images but {len(listed):,} labels.")
    if NO_LABEL in listed:
        raise LibfsError(f"{table.path_of(listed.index(NO_LABEL))} has no label. Leave such images out.")
    sources = tuple(Source(old.name, "list", old.stored, image_problem=old.image_problem) for old in table.sources)
    return replace(table, labels=listed, sources=sources)
