"""`libfs.extract`: features into the cache, and into a feature file."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from libfs import __version__
from libfs._support.outputs import check_output
from libfs._support.spreadsheets import label_text, path_from
from libfs.cache.feature_file import FEATURE_FILE, StoredRows, StoredViews, write_feature_file
from libfs.data.inputs import read_source
from libfs.data.statuses import marked_rows, with_none_as_label, with_none_as_status
from libfs.data.table import NO_LABEL, ImageTable
from libfs.data.tags import with_tags
from libfs.data.tally import Tally
from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone, blocks_of
from libfs.extractors.naming import BackboneNames
from libfs.features.planning import choose_backbones, with_latest_labels, with_ranges
from libfs.features.rows import Rows, stream_rows
from libfs.features.settings import Settings, connected
from libfs.features.views import VIEWS, choose_viewed, load_views
from libfs.features.window import place_rows


def extract(
    images: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    library: BackboneNames | None = None,
    draft: bool = True,
    views: bool = True,
    tally: Tally | None = None,
    **settings: Any,
) -> tuple[int, int]:
    """Turn images into features, in the cache and, if asked for, in a portable feature file.

    Parameters
    ----------
    images
        Anything that `libfs.read_source` takes. A later source overrides an earlier one's labels.
    output : path, optional
        The feature file to write.
    library : str or list, optional
        A library or backbones, as for `FeatureExtractor`. By default, those of a feature file among the sources,
        or else "default".
    draft : bool, default True
        Whether to decode large JPEGs at a reduced size.
    views : bool, default True
        Whether the feature file also holds the extra views that `FewShotClassifier.fit` takes of a few labelled
        images, so that it gives the same model as the images do.
    tally : Tally, optional
        Skips and counts unreadable images.
    **settings
        `device`, `cache` and the other keywords of `libfs.Settings`.

    Returns
    -------
    (int, int)
        The number of images, and of features per image.

    Examples
    --------
    >>> images, width = libfs.extract("labelled/", "labelled.h5")
    >>> images
    12
    """
    running = Settings.from_keywords(settings)
    if output is None and not running.cache:
        raise LibfsError("with no cache and no output file, the features would go nowhere.")
    if output is not None:
        check_output(output, FEATURE_FILE)
    table = read_source(images, tally=tally)
    if not len(table):
        raise LibfsError("no image was given.")
    backbones = choose_backbones(library, [table])
    if not draft:
        backbones = tuple(backbone.without_draft() for backbone in backbones)
    with connected(running) as running:
        if output is None:
            count = sum(len(rows.keys) for rows in stream_rows(with_ranges(table, running), backbones, running))
        else:
            table, _ = with_latest_labels(with_none_as_label(table), running)
            table = with_none_as_status(table)
            count = _write(Path(output), with_ranges(table, running), backbones, running, views)
    return count, sum(backbone.width for backbone in backbones)


def precisions_of(table: ImageTable, backbones: Sequence[Backbone], settings: Settings) -> list[str]:
    """Those in which the table's rows were, or will be, computed."""
    stored = {precision for file in table.feature_files for precision in file.metadata["precisions"]}
    is_extracted = any(source.stored is None for source in table.sources)
    extracted = {backbone.precision_under(settings.resolved_precision) for backbone in backbones if is_extracted}
    return sorted(stored | extracted)


def _write(path: Path, table: ImageTable, backbones: Sequence[Backbone], settings: Settings, with_views: bool) -> int:
    if any(backbone.is_pixels for backbone in backbones):
        raise LibfsError("this learner's features depend on the support set, so no feature file can hold them.")
    precisions = precisions_of(table, backbones, settings)
    metadata = {
        "libfs_version": __version__,
        "backbones": [backbone.to_json() for backbone in backbones],
        "blocks": [asdict(block) for block in blocks_of(backbones)],
        "precisions": precisions,
        "fingerprints": {backbone.name: list(map(backbone.fingerprint, precisions)) for backbone in backbones},
        "pixel_ranges": dict(table.ranges),
    }
    storage = np.result_type(*(backbone.storage for backbone in backbones))
    positions: list[int] = []
    keys: list[bytes] = []

    def to_store(rows: Rows) -> StoredRows:
        positions.extend(rows.positions.tolist())
        keys.extend(rows.keys)
        features = np.empty(rows.features.shape, storage)
        place_rows(rows.features, features)
        paths = [path_from(str(path.parent), name) for name in rows.paths]
        return StoredRows(paths, list(map(label_text, rows.labels)), rows.keys, features, _box_array(rows))

    def finish() -> tuple[StoredViews | None, dict[str, Any]]:
        rows = Rows(table, np.array(positions), keys, np.empty(0))
        written = table.take(positions)
        tagged = _as_tags(written)
        views = _views_of(rows, tagged, backbones, settings, storage) if with_views else None
        about_rows: dict[str, Any] = {"marks": marked_rows(written)}
        if tagged:
            about_rows["tags"] = _described_tags(tagged, rows.labels)
        return views, about_rows

    attachments = {backbone.digest: backbone.weights for backbone in backbones if backbone.weights}
    batches = map(to_store, stream_rows(table, backbones, settings))
    return write_feature_file(path, batches, metadata, attachments, finish)


def _as_tags(table: ImageTable) -> ImageTable | None:
    """The table as a fit of tags would read it, unless its labels as text say the same or are no tags at all."""
    try:
        tagged = with_tags(table, quiet=True)
    except LibfsError:
        return None
    plain = [label if label == NO_LABEL else (label,) for label in table.labels]
    return None if tagged.labels == plain else tagged


def _described_tags(tagged: ImageTable, labels: list[Any]) -> dict[str, Any]:
    """`only` says that the labels make no sense as one class per image."""
    has_problem = any(stored.metadata.get("tags", {}).get("only") for stored in tagged.feature_files)
    return {
        "rows": [None if tags == NO_LABEL else tags for tags in tagged.labels],
        "columns": list(dict.fromkeys(tag for source in tagged.sources for tag in source.tags or ())),
        "only": has_problem or set(labels) == {NO_LABEL} or any(isinstance(label, tuple) for label in labels),
    }


def _views_of(
    rows: Rows, tagged: ImageTable | None, backbones: Sequence[Backbone], settings: Settings, storage: np.dtype
) -> StoredViews | None:
    """Those that a fit would take, whether of classes or of tags."""
    chosen = set(choose_viewed(rows.keys, rows.labels))
    if tagged:
        chosen.update(choose_viewed(rows.keys, tagged.labels))
    views = load_views(rows, backbones, settings, sorted(chosen))
    viewed = [rows.keys[owner] for owner in views.owners]
    return StoredViews(list(VIEWS), viewed, views.features.astype(storage)) if viewed else None


def _box_array(rows: Rows) -> np.ndarray | None:
    if not rows.table.boxes:
        return None
    return np.array([rows.table.boxes[position] or (0, 0, 0, 0) for position in rows.positions.tolist()], np.int32)
