"""The one way from a table to its rows of features: stored ones from feature files, and extracted ones for the rest."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from libfs.data.images import image_part_of, key_with_box
from libfs.data.statuses import NONE_OF_THESE
from libfs.data.table import NO_LABEL, ImageTable
from libfs.data.tally import warn
from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone
from libfs.extractors.decoding import Kind
from libfs.features.cached import Identity
from libfs.features.extraction import Extraction
from libfs.features.settings import Settings
from libfs.features.window import Window, place_rows


class Rows(NamedTuple):
    """The float32 `features` [n, d] of the images at `positions` in `table`, with their content keys.

    The key of a box covers its position too, so two boxes of one image are two different rows.
    """

    table: ImageTable
    positions: np.ndarray
    keys: list[bytes]
    features: np.ndarray

    @property
    def paths(self) -> list[str]:
        return [self.table.path_of(position) for position in self.positions.tolist()]

    @property
    def names(self) -> list[str]:
        """For messages: the paths, each with its box."""
        return [self.table.name_of(position) for position in self.positions.tolist()]

    @property
    def labels(self) -> list[Any]:
        return [self.table.labels[position] for position in self.positions.tolist()]

    @property
    def groups(self) -> list[Any] | None:
        """What must be held out together: the table's groups, and the boxes of each image."""
        groups = self.table.groups and [self.table.groups[position] for position in self.positions.tolist()]
        return _joined_by_image(self.keys, groups) if self.table.boxes else groups

    def box_columns(self, row: int) -> dict[str, int | None]:
        """As `ImageTable.box_columns`, for a position among these rows."""
        return self.table.box_columns(self.positions[row])


def stream_rows(table: ImageTable, backbones: Sequence[Backbone], settings: Settings) -> Iterator[Rows]:
    """The table's rows in order, in batches that are never empty. Unreadable images go to `table.skip`."""
    for source in table.sources:
        if source.image_problem:
            raise LibfsError(source.image_problem)
    parts = []  # made at once, so that an unsuitable feature file is refused before any extraction
    for stored, run in groupby(range(len(table)), lambda position: table.sources[table.origins[position]].stored):
        positions = np.fromiter(run, int)
        if stored is None:
            parts.append(_extracted_rows(table, positions, backbones, settings))
        else:
            from libfs.features.stored import stored_rows

            parts.append(stored_rows(table, positions, stored, backbones))
    count = 0
    for part in parts:
        for rows in part:
            count += len(rows.keys)
            if rows.keys:
                yield rows
    if len(table) and not count:
        raise NoReadableImageError(f"no image in {table.name} is readable.")


def load_rows(table: ImageTable, backbones: Sequence[Backbone], settings: Settings, dtype: type = np.float32) -> Rows:
    """All rows at once. Where the backbones store float16, that `dtype` loses nothing."""
    features: np.ndarray = np.empty((len(table), sum(backbone.width for backbone in backbones)), dtype)
    positions = np.empty(len(table), int)
    keys: list[bytes] = []
    for rows in stream_rows(table, backbones, settings):
        part = slice(len(keys), len(keys) + len(rows.keys))
        place_rows(rows.features, features[part])
        positions[part] = rows.positions
        keys += rows.keys
    loaded = Rows(table, positions[: len(keys)], keys, features[: len(keys)])
    if len(keys) < len(table) and (lost := set(table.labels) - {NO_LABEL, NONE_OF_THESE, *loaded.labels}):
        warn(f"no image of these classes is readable: {', '.join(sorted(map(str, lost)))}.")
    return loaded


class NoReadableImageError(LibfsError):
    """Every image was skipped."""


def _joined_by_image(keys: list[bytes], groups: list[Any] | None) -> list[str]:
    """A name for each row that those of one image share, and those of one group."""
    from scipy.cluster.hierarchy import DisjointSet

    images = [image_part_of(key).hex() for key in keys]
    together = DisjointSet(images)
    first_image_of: dict[Any, str] = {}
    for image, group in zip(images, groups or ()):
        together.merge(image, first_image_of.setdefault(group, image))
    return [together[image] for image in images]


def _extracted_rows(
    table: ImageTable, positions: np.ndarray, backbones: Sequence[Backbone], settings: Settings
) -> Iterator[Rows]:
    extraction = Extraction(table, positions)
    notices: dict[str, list[int]] = {}
    for window in extraction.run(backbones, settings):
        identities = _readable(window)
        kept = list(identities)
        if table.tally:
            computed = extraction.computed.intersection(window.positions[kept].tolist())
            extraction.computed -= computed
            table.tally.computed += len(computed)
            table.tally.reused += len(kept) - len(computed)
        for row, identity in identities.items():
            for notice in _notices_about(identity, table):
                notices.setdefault(notice, []).append(window.positions[row])
        features = window.features if len(kept) == len(window.features) else window.features[kept]
        keys = [key_with_box(identity.key, window.part_of(row).box) for row, identity in identities.items()]
        yield Rows(table, window.positions[kept], keys, features)
    for notice, affected in notices.items():
        report = table.tally.report if table.tally else warn
        report(f"{len(affected):,} images, such as {table.path_of(affected[0])}, {notice}.")


def _readable(window: Window) -> dict[int, Identity]:
    """The identities of a window's good rows. The others are skipped here."""
    identities = {}
    for row, (position, identity) in enumerate(zip(window.positions.tolist(), window.identities)):
        if position in window.failures:
            window.table.skip(position, window.failures[position])
        elif identity:
            identities[row] = identity
    return identities


def _notices_about(identity: Identity, table: ImageTable) -> Iterator[str]:
    traits = identity.traits
    if traits.pages_left_out:
        yield "have several pages or frames, of which only one is used"
    if traits.channels_left_out:
        yield "have more than three channels, of which only the first three are used"
    if traits.kind != Kind.PLAIN and (bounds := identity.value_range(table.ranges)):
        low, high = bounds
        margin = high - low
        if traits.low < low - margin or traits.high > high + margin:
            yield f"have values far outside the range of {low:g} to {high:g}, which are cut off (see --pixel-range)"
