"""What is decided before any image is extracted: the backbones, whose labels count, and the range of deep images."""

import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from PIL import Image

from libfs._support.progress import Progress
from libfs.data.images import key_with_box
from libfs.data.labels import Change, needs_settling, settle_labels
from libfs.data.table import NO_LABEL, ImageTable, PixelRanges
from libfs.errors import UnreadableImageError
from libfs.extractors.backbone import Backbone
from libfs.extractors.decoding import Kind, Traits, range_for
from libfs.extractors.naming import BackboneNames, describe
from libfs.extractors.weights import pin
from libfs.features.cached import Identity, Stores
from libfs.features.settings import Settings
from libfs.features.stored import stored_backbones, stored_ranges

_DEEP_KINDS = (Kind.INTEGER, Kind.FLOAT)
_NEVER_DEEP = (".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".heic")
_RANGE_SAMPLE = 2000


def choose_backbones(names: BackboneNames | None, tables: Sequence[ImageTable]) -> tuple[Backbone, ...]:
    """The named backbones, or else those of the first feature file, or else the default library."""
    held = next((stored_backbones(stored) for table in tables for stored in table.feature_files), ())
    if names is None and held:
        return held
    # A feature file knows its weights already, and they may not be on this machine.
    by_name = {backbone.name: backbone for backbone in held}
    return tuple(
        by_name[backbone.name] if backbone.name in by_name and not backbone.digest else pin(backbone)
        for backbone in describe("default" if names is None else names)
    )


def with_latest_labels(table: ImageTable, settings: Settings) -> tuple[ImageTable, list[Change]]:
    """The table as `settle_labels` leaves it. Only labelled images are read for that, and only if need be."""
    if not needs_settling(table):
        return table, []
    labelled = [row for row, label in enumerate(table.labels) if label != NO_LABEL]
    keys = dict(zip(labelled, content_keys(table.take(labelled), settings)))
    return settle_labels(table, [keys.get(row) for row in range(len(table))])


def content_keys(table: ImageTable, settings: Settings) -> list[bytes | None]:
    """None stands for an unreadable image, which the extraction will report."""
    files = [table.sources[origin].stored for origin in table.origins.tolist()]
    unstored = [row for row, stored in enumerate(files) if not stored]
    identities = _identify([table.images[row] for row in unstored], settings)
    read = (key_with_box(found.key, table.box_of(row)) if found else None for row, found in zip(unstored, identities))
    return [stored.keys[line] if stored else next(read) for stored, line in zip(files, table.lines.tolist())]


def with_ranges(table: ImageTable, settings: Settings, known: PixelRanges | None = None) -> ImageTable:
    """The table with one range for each kind of deep image in it.

    It is the one in the settings, or else the one that is `known` or in a feature file, or else found from the images.
    """
    if settings.pixel_range is not None:
        return with_model_ranges(table, settings, {})
    ranges: dict[str, tuple[float, float]] = {}
    for stored in reversed(table.feature_files):
        ranges |= stored_ranges(stored)
    return replace(table, ranges=_found_ranges(table, settings) | ranges | dict(known or {}))


def with_model_ranges(table: ImageTable, settings: Settings, ranges: PixelRanges) -> ImageTable:
    """The table with a fitted model's ranges, unless the settings give another."""
    if settings.pixel_range is not None:
        low, high = settings.pixel_range
        ranges = {kind.name.lower(): (float(low), float(high)) for kind in _DEEP_KINDS}
    return replace(table, ranges=ranges)


def _found_ranges(table: ImageTable, settings: Settings) -> dict[str, tuple[float, float]]:
    is_stored = np.array([source.stored is not None for source in table.sources])[table.origins]
    candidates = [image for image, stored in zip(table.images, is_stored) if not stored and _may_be_deep(image)]
    step = max(1, math.ceil(len(candidates) / _RANGE_SAMPLE))
    by_kind: dict[Kind, list[Traits]] = {}
    for identity in _identify(candidates[::step], settings):
        if identity and identity.traits.kind in _DEEP_KINDS:
            by_kind.setdefault(identity.traits.kind, []).append(identity.traits)
    ranges = {kind.name.lower(): range_for(traits) for kind, traits in by_kind.items()}
    return {kind: (float(low), float(high)) for kind, (low, high) in ranges.items()}


def _may_be_deep(image: object) -> bool:
    if isinstance(image, str):
        return os.path.splitext(image)[1].lower() not in _NEVER_DEEP
    if isinstance(image, Image.Image):
        return image.mode not in ("RGB", "RGBA", "L")
    return not re.search("uint8|float", str(getattr(image, "dtype", "")))


def _identify(images: Sequence[object], settings: Settings) -> list[Identity | None]:
    identities: list[Identity | None] = []
    with (
        Stores((), settings, len(images)) as stores,
        Progress("Reading", len(images), "images", settings.progress) as bar,
    ):
        for image, identity in zip(images, stores.recall(images)):
            with suppress(UnreadableImageError):
                identity = identity or stores.read(image, None)[0]
            identities.append(identity)
            bar.advance(1)
    return identities
