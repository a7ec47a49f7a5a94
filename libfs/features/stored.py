"""Reading the rows of a feature file."""

import os
from collections.abc import Iterator, Sequence

import numpy as np

from libfs.blocks import Block, adjacent_slices
from libfs.cache.feature_file import FeatureFile, open_feature_file
from libfs.data.table import ImageTable
from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone, blocks_of
from libfs.features.rows import Rows
from libfs.features.window import WINDOW_IMAGES, place_rows


def read_features(path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray, tuple[Block, ...]]:
    """Read a file that `libfs extract` or `libfs.extract` wrote.

    Parameters
    ----------
    path : path
        The feature file.

    Returns
    -------
    features : ndarray of float32, shape (n, d)
    labels : ndarray of str, shape (n,)
        "" for an image without a label.
    blocks : tuple of Block
        Which columns come from which backbone. Heads take this as their `blocks`.

    Examples
    --------
    >>> _ = libfs.extract("labelled/", "labelled.h5")
    >>> features, labels, blocks = libfs.read_features("labelled.h5")
    >>> len(features), str(labels[0])
    (12, 'blue')
    """
    stored = open_feature_file(path)
    blocks = blocks_of(stored_backbones(stored))
    features = np.empty((len(stored.paths), sum(block.width for block in blocks)), np.float32)
    with stored.reader() as reader:
        for start in range(0, len(features), WINDOW_IMAGES):
            target = features[start : start + WINDOW_IMAGES]
            place_rows(reader.read(np.arange(start, start + len(target))), target)
    return features, np.array(stored.labels), blocks


def stored_backbones(stored: FeatureFile) -> tuple[Backbone, ...]:
    return tuple(
        Backbone.from_json(data, stored.attachments.get(data["digest"])) for data in stored.metadata["backbones"]
    )


def stored_ranges(stored: FeatureFile) -> dict[str, tuple[float, float]]:
    return {kind: (low, high) for kind, (low, high) in stored.metadata.get("pixel_ranges", {}).items()}


def stored_rows(
    table: ImageTable, positions: np.ndarray, stored: FeatureFile, backbones: Sequence[Backbone]
) -> Iterator[Rows]:
    """The rows at `positions` of a table, all of which come from `stored`. An unsuitable file is refused at once."""
    _check_ranges(stored, table)
    columns = _columns(stored, backbones)
    targets = adjacent_slices([backbone.width for backbone in backbones])

    def batches() -> Iterator[Rows]:
        with stored.reader() as reader:
            for start in range(0, len(positions), WINDOW_IMAGES):
                batch = positions[start : start + WINDOW_IMAGES]
                held = reader.read(table.lines[batch])
                features = np.empty((len(batch), targets[-1].stop), np.float32)
                for column, target in zip(columns, targets):
                    place_rows(held[:, column], features[:, target])
                if table.tally:
                    table.tally.reused += len(batch)
                yield Rows(table, batch, [stored.keys[line] for line in table.lines[batch].tolist()], features)

    return batches()


def stored_views(
    stored: FeatureFile, backbones: Sequence[Backbone], names: Sequence[str], keys: Sequence[bytes]
) -> dict[bytes, np.ndarray]:
    """The named views [views, d] for each of the content keys of which the file holds them."""
    held = stored.read_views()
    if held is None or not set(names) <= set(held.names):
        return {}
    order = [held.names.index(name) for name in names]
    columns, wanted = _columns(stored, backbones), set(keys)
    return {
        key: np.concatenate([features[order, column] for column in columns], axis=1)
        for key, features in zip(held.keys, held.features)
        if key in wanted
    }


def _check_ranges(stored: FeatureFile, table: ImageTable) -> None:
    for kind, (low, high) in stored_ranges(stored).items():
        needed = table.ranges.get(kind, (low, high))
        if needed != (low, high):
            raise LibfsError(
                f"the deep images of {stored.path} were scaled from {low:g} to {high:g}, but {needed[0]:g} to "
                f"{needed[1]:g} is needed. Extract them again with --pixel-range {needed[0]:g} {needed[1]:g}."
            )


def _columns(stored: FeatureFile, backbones: Sequence[Backbone]) -> list[slice]:
    """Where a feature file keeps each of the backbones."""
    held = stored_backbones(stored)
    slices = adjacent_slices([backbone.width for backbone in held])
    places = {backbone.identity: columns for backbone, columns in zip(held, slices)}
    for backbone in backbones:
        if backbone.is_pixels:
            raise LibfsError(f"{backbone.name} needs pixels, but {stored.path} holds features. Give the images.")
        if backbone.identity not in places:
            names = [other.name for other in held]
            problem = " with other weights or preprocessing" if backbone.name in names else ""
            raise LibfsError(
                f"{stored.path} holds features of {', '.join(names)}{problem}, but {backbone.name} is needed. "
                "Extract the images again with the same backbones, or give the images themselves."
            )
    return [places[backbone.identity] for backbone in backbones]
