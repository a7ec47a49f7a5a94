"""From sources to a feature file, and from a feature file to arrays."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from libfs import __version__
from libfs._support.outputs import check_output
from libfs._support.spreadsheets import path_from
from libfs.blocks import Block
from libfs.cache.feature_file import FEATURE_FILE, open_feature_file, write_feature_file
from libfs.data import images
from libfs.data.inputs import Source
from libfs.data.tally import Tally
from libfs.errors import LibfsError, UnreadableImageError
from libfs.extractors.backbone import Backbone, blocks_of
from libfs.features.passes import Settings
from libfs.features.rows import stored_backbones, stream_rows, widen


def read_features(path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray, tuple[Block, ...]]:
    """The float32 features [n, d], labels [n] and blocks of a file written by `libfs extract`."""
    stored = open_feature_file(path)
    blocks = blocks_of(stored_backbones(stored))
    features = np.empty((len(stored.paths), sum(block.width for block in blocks)), np.float32)
    for start, batch in stored.batches():
        widen(batch, out=features[start : start + len(batch)])
    return features, np.array(stored.labels), blocks


def write_features(
    path: Path, sources: Sequence[Source], backbones: Sequence[Backbone], settings: Settings, tally: Tally | None
) -> int:
    check_output(path, FEATURE_FILE)
    if any(backbone.is_pixels for backbone in backbones):
        raise LibfsError("this learner's features depend on the support set, so no feature file can hold them.")
    precisions = {
        p for s in sources for p in (s.stored.metadata["precisions"] if s.stored else [settings.resolved_precision])
    }
    metadata = {
        "libfs_version": __version__,
        "backbones": [backbone.to_json() for backbone in backbones],
        "blocks": [asdict(block) for block in blocks_of(backbones)],
        "precisions": sorted(precisions),
        "fingerprints": {b.name: [b.fingerprint(precision) for precision in sorted(precisions)] for b in backbones},
    }
    # A feature file may hold these backbones in a wider type than a fresh extraction gives.
    storage = np.result_type(*(backbone.storage for backbone in backbones))
    batches = (
        rows._replace(
            paths=[path_from(str(path.parent), name) for name in rows.paths],
            features=rows.features.astype(storage, copy=False),
        )
        for rows in stream_rows(_without_overridden(sources), backbones, settings, tally)
    )
    return write_feature_file(path, batches, metadata, {b.digest: b.weights for b in backbones if b.weights})


def _without_overridden(sources: Sequence[Source]) -> list[Source]:
    """An image that a later source labels is left out of the earlier ones.

    A labelled image is known by its content, as in `fit`. One without a label is known by its path, so that every
    copy of it still gets a prediction.
    """
    if len(sources) == 1:
        return list(sources)
    labels_compete = sum(any(source.labels) for source in sources) > 1
    kept: list[Source] = []
    later: set[str | bytes] = set()
    for source in reversed(sources):
        paths = [os.path.realpath(source.path_of(i)) for i in range(len(source.images))]
        keys = [_key_of(source, i) if label and labels_compete else None for i, label in enumerate(source.labels)]
        stays = [(key if label else path) not in later for path, key, label in zip(paths, keys, source.labels)]
        kept.append(source.take(np.flatnonzero(stays).tolist()))
        later.update(filter(None, keys), (path for path, label in zip(paths, source.labels) if label))
    return kept[::-1]


def _key_of(source: Source, position: int) -> bytes | None:
    if source.stored:
        return source.stored.keys[source.rows[position] if source.rows else position]
    try:
        return images.read(source.images[position])[0]
    except UnreadableImageError:  # the extraction reports it
        return None
