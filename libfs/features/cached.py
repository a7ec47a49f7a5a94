"""The cache as extraction uses it: a store of rows per backbone, and one of what is known of each file."""

import hashlib
import json
import struct
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from libfs.cache.store import FILE_TRAITS, RowStore, open_store
from libfs.data import images
from libfs.data.table import PixelRanges
from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone
from libfs.extractors.decoding import Content, Kind, Traits, inspect_image
from libfs.extractors.parts import WHOLE, Part
from libfs.features.settings import Settings

# For this few images, reading the files costs less than keeping their signatures.
_QUICKER_TO_HASH = 4
_TRAITS_LAYOUT = struct.Struct("<BddII")
_PLAIN = Traits()
_PLAIN_BYTES = _TRAITS_LAYOUT.pack(*_PLAIN)


class Identity(NamedTuple):
    """What an image is: its content key, and what decoding it involves."""

    key: bytes
    traits: Traits

    def value_range(self, ranges: PixelRanges) -> tuple[float, float] | None:
        return ranges.get(self.traits.kind.name.lower())

    def row_key(self, ranges: PixelRanges, part: Part = WHOLE) -> bytes:
        """The key of a part's features in the cache. That of a whole, ordinary image is its content key."""
        scaling = "" if self.traits.kind == Kind.PLAIN else f"range {self.value_range(ranges)}"
        details = scaling + part.description
        return hashlib.sha256(self.key + details.encode()).digest() if details else self.key


class _Reading(NamedTuple):
    image: images.ImageInput
    identity: Identity
    content: Content


class Stores(ExitStack):
    """Without a cache folder it holds nothing. Leaving it, for any reason, makes the rows put so far durable."""

    def __init__(self, backbones: Sequence[Backbone], settings: Settings, image_count: int) -> None:
        super().__init__()
        self.max_pixels = settings.max_pixels
        self.by_backbone: list[RowStore] = []
        self.files: RowStore | None = None
        self.latest: _Reading | None = None
        if folder := settings.cache_folder:
            if image_count > _QUICKER_TO_HASH:
                self.files = self.enter_context(open_store(folder, FILE_TRAITS))
                self.callback(_flush_if_writable, self.files)
            precision = settings.resolved_precision if backbones else ""
            for backbone in backbones:
                fingerprint, description = _describe(
                    replace(backbone, weights=None), backbone.precision_under(precision)
                )
                self.by_backbone.append(self.enter_context(open_store(folder, fingerprint, description)))

    def check_writable(self) -> None:
        for store in self.by_backbone:
            store.check_writable()

    def put(self, row_key: bytes, rows: dict[int, np.ndarray]) -> None:
        """`rows` are by the backbone's position."""
        if self.by_backbone:
            for position, row in rows.items():
                self.by_backbone[position].put(row_key, row)

    def recall(self, listed: Sequence[images.ImageInput]) -> list[Identity | None]:
        """The identities of the files that have not changed since they were last read."""
        identities: list[Identity | None] = [None] * len(listed)
        if self.files:
            signatures = {place: found for place, image in enumerate(listed) if (found := images.signature(image))}
            places = list(signatures)
            for numbers, rows in self.files.read(list(signatures.values())):
                for number, row in zip(numbers.tolist(), rows):
                    identities[places[number]] = _unpack(row.tobytes())
        return identities

    def read(self, image: images.ImageInput, recalled: Identity | None) -> tuple[Identity, Content]:
        """Read the image, unless it was the last to be read, and remember its identity.

        Raises `UnreadableImageError`.
        """
        if not (self.latest and images.handle_of(image) == images.handle_of(self.latest.image)):
            self.latest = _Reading(image, *self._read(image, recalled))
        return self.latest.identity, self.latest.content

    def _read(self, image: images.ImageInput, recalled: Identity | None) -> tuple[Identity, Content]:
        signature = images.signature(image) if self.files else None  # first, so that a change meanwhile shows
        key, content = images.read(image)
        if recalled and recalled.key == key:
            return recalled, content
        identity = Identity(key, inspect_image(content, self.max_pixels))
        if self.files and signature:
            with suppress(LibfsError):  # signatures only save time, and a read-only cache must still answer
                self.files.put(signature, np.frombuffer(key + _TRAITS_LAYOUT.pack(*identity.traits), np.uint8))
        return identity, content


def _unpack(row: bytes) -> Identity:
    key, packed = row[:32], row[32:]
    if packed == _PLAIN_BYTES:
        return Identity(key, _PLAIN)
    kind, *others = _TRAITS_LAYOUT.unpack(packed)
    return Identity(key, Traits(Kind(kind), *others))


def _flush_if_writable(store: RowStore) -> None:
    with suppress(LibfsError):
        store.flush()


@lru_cache
def _describe(backbone: Backbone, precision: str) -> tuple[str, str]:
    return backbone.fingerprint(precision), json.dumps(backbone.to_json() | {"precision": precision})
