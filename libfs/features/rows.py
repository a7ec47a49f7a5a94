"""Features for sources of any kind: stored rows from feature files, and extracted rows for the rest."""

import warnings
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

import numpy as np
import torch

from libfs.cache.feature_file import FeatureFile, Rows
from libfs.data.inputs import Source
from libfs.data.tally import Tally
from libfs.errors import LibfsError, LibfsWarning
from libfs.extractors.backbone import Backbone
from libfs.extractors.naming import BackboneNames, describe
from libfs.extractors.weights import pin
from libfs.features.passes import Settings, extract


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
    wanted = np.arange(len(source.images)) if source.rows is None else np.asarray(source.rows, int)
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
