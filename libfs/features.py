"""Features for sources of any kind, and their way into and out of feature files."""

import os
import warnings
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import accumulate, groupby
from pathlib import Path

import numpy as np
import torch

from libfs import __version__
from libfs.atomic import check_output
from libfs.blocks import Block
from libfs.cache.feature_file import FeatureFile, Rows, open_feature_file, write_feature_file
from libfs.errors import LibfsError, LibfsWarning
from libfs.extraction import Settings, extract
from libfs.extractors.backbone import Backbone, blocks_of
from libfs.extractors.naming import BackboneNames, describe
from libfs.extractors.weights import pin
from libfs.sources import Source
from libfs.spreadsheets import path_from


def _warn(message: str) -> None:
    warnings.warn(message, LibfsWarning, stacklevel=1)


@dataclass
class Tally:
    """Counts what became of the images. With a tally, unreadable images are skipped and reported."""

    report: Callable[[str], None] = _warn
    computed: int = 0
    reused: int = 0
    skipped: list[str] = field(default_factory=list)

    def skip(self, place: str, reason: str) -> None:
        self.skipped.append(place)
        self.report(f"Skipped {place}: {reason}.")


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
    check_output(path)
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
    sources = _without_overridden(sources)
    batches = (
        rows._replace(paths=[path_from(str(path.parent), name) for name in rows.paths])
        for rows in stream_rows(sources, backbones, settings, tally)
    )
    return write_feature_file(path, batches, metadata, {b.digest: b.weights for b in backbones if b.weights})


def _without_overridden(sources: Sequence[Source]) -> list[Source]:
    """A file that a later source labels is left out of the earlier ones, as `fit` would."""
    if len(sources) == 1:
        return list(sources)
    kept: list[Source] = []
    later: set[str] = set()
    for source in reversed(sources):
        paths = [os.path.realpath(source.path_of(i)) for i in range(len(source.images))]
        kept.insert(0, source.take([i for i, path in enumerate(paths) if path not in later]))
        later.update(path for path, label in zip(paths, source.labels) if label)
    return kept


def stored_backbones(stored: FeatureFile) -> tuple[Backbone, ...]:
    return tuple(
        Backbone.from_json(data, stored.attachments.get(data["digest"])) for data in stored.metadata["backbones"]
    )


def choose_backbones(names: BackboneNames | None, sources: Sequence[Source]) -> tuple[Backbone, ...]:
    """The named backbones, or else those of the first feature file, or else the default library."""
    held = next((stored_backbones(source.stored) for source in sources if source.stored), ())
    if names is None and held:
        return held
    by_name = {backbone.name: backbone for backbone in held}
    # A feature file knows its weights already, and they may not be on this machine.
    return tuple(
        by_name.get(backbone.name, backbone) if held and not backbone.digest else pin(backbone)
        for backbone in describe("default" if names is None else names)
    )


def stream_rows(
    sources: Sequence[Source], backbones: Sequence[Backbone], settings: Settings, tally: Tally | None = None
) -> Iterator[Rows]:
    """The sources' rows in order, in batches that are never empty. Features keep their stored type."""
    parts: list[Iterator[Rows]] = []
    for are_stored, group in groupby(sources, lambda source: source.stored is not None):
        if are_stored:
            parts += [_stored_rows(s, s.stored, _columns(s.stored, backbones), tally) for s in group if s.stored]
        else:
            parts.append(_extracted_rows(list(group), backbones, settings, tally))
    count = 0
    for part in parts:
        for rows in part:
            count += len(rows.paths)
            if rows.paths:
                yield rows
    if not count:
        raise LibfsError(f"no image in {', '.join(source.name for source in sources)} is readable.")


def load_rows(
    sources: Sequence[Source], backbones: Sequence[Backbone], settings: Settings, tally: Tally | None = None
) -> Rows:
    """All rows at once, with float32 features."""
    features = np.empty((sum(len(s.images) for s in sources), sum(b.width for b in backbones)), np.float32)
    whole = Rows([], [], [], features)
    for rows in stream_rows(sources, backbones, settings, tally):
        widen(rows.features, out=features[len(whole.paths) : len(whole.paths) + len(rows.paths)])
        whole.paths.extend(rows.paths)
        whole.labels.extend(rows.labels)
        whole.keys.extend(rows.keys)
    return whole._replace(features=features[: len(whole.paths)])


def load_labelled(
    sources: Sequence[Source], backbones: Sequence[Backbone], settings: Settings, tally: Tally | None = None
) -> Rows:
    """The rows that have a label."""
    labelled = [with_labels(source) for source in sources]
    rows = load_rows(labelled, backbones, settings, tally)
    if lost := sorted({label for source in labelled for label in source.labels} - set(rows.labels)):
        warnings.warn(f"no image of these classes is readable: {', '.join(lost)}.", LibfsWarning, stacklevel=2)
    return rows


def with_labels(source: Source) -> Source:
    kept = source.labelled()
    if count := len(source.images) - len(kept.images):
        warn_of_unlabelled(source, count)
    return kept


def warn_of_unlabelled(source: Source, count: int) -> None:
    warnings.warn(f"{source.name}: left out {count} images that have no label yet.", LibfsWarning, stacklevel=2)


def widen(features: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """To float32, by torch, which converts float16 many times faster than NumPy."""
    out = np.empty(features.shape, np.float32) if out is None else out
    torch.from_numpy(out).copy_(torch.from_numpy(features))
    return out


def _extracted_rows(
    sources: list[Source], backbones: Sequence[Backbone], settings: Settings, tally: Tally | None
) -> Iterator[Rows]:
    images = [image for source in sources for image in source.images]
    starts = [0, *accumulate(len(source.images) for source in sources)]

    def origin(position: int) -> tuple[Source, int]:
        index = bisect_right(starts, position) - 1
        return sources[index], position - starts[index]

    for part in extract(images, backbones, settings, skip=tally is not None):
        if tally:
            tally.computed += part.computed
            tally.reused += len(part.positions) - part.computed
            for position, reason in part.skipped.items():
                tally.skip(Source.place_of(*origin(position)), reason)
        origins = [origin(position) for position in part.positions]
        yield Rows([s.path_of(i) for s, i in origins], [s.labels[i] for s, i in origins], part.keys, part.features)


def _stored_rows(source: Source, stored: FeatureFile, columns: list[slice], tally: Tally | None) -> Iterator[Rows]:
    wanted = np.arange(len(source.images)) if source.rows is None else np.asarray(source.rows)
    for start, batch in stored.batches():
        positions = range(*np.searchsorted(wanted, [start, start + len(batch)]))
        rows = wanted[positions.start : positions.stop]
        batch = batch if len(rows) == len(batch) else batch[rows - start]
        if tally:
            tally.reused += len(rows)
        yield Rows(
            [source.path_of(i) for i in positions],
            [source.labels[i] for i in positions],
            [stored.keys[row] for row in rows],
            np.concatenate([batch[:, part] for part in columns], axis=1),
        )


def _columns(stored: FeatureFile, backbones: Sequence[Backbone]) -> list[slice]:
    """Where a feature file keeps each of the backbones."""
    held = stored_backbones(stored)
    ends = accumulate(backbone.width for backbone in held)
    places = {backbone.identity: slice(end - backbone.width, end) for backbone, end in zip(held, ends)}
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
