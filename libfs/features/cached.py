"""The cache as extraction uses it: a store per backbone, and one of content keys by file signature."""

import json
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np

from libfs.cache.store import FILE_KEYS, RowStore, open_store
from libfs.errors import LibfsError
from libfs.extractors.backbone import Backbone
from libfs.features.settings import Settings

# For this few images, reading the files costs less than keeping their signatures.
_QUICKER_TO_HASH = 4


class Shelf(ExitStack):
    """Without a cache folder it holds nothing. Leaving it, for any reason, makes the rows put so far durable."""

    def __init__(self, backbones: Sequence[Backbone], settings: Settings, images: int) -> None:
        super().__init__()
        self.stores: list[RowStore] = []
        self.file_keys: RowStore | None = None
        if folder := settings.cache_folder:
            if images > _QUICKER_TO_HASH:
                self.file_keys = self.enter_context(open_store(folder, FILE_KEYS))
                self.callback(self._flush_keys, self.file_keys)
            precision = settings.resolved_precision
            for backbone in backbones:
                label = _label(replace(backbone, weights=None), precision)
                self.stores.append(self.enter_context(open_store(folder, *label)))

    def check_writable(self) -> None:
        for store in self.stores:
            store.check_writable()

    def put(self, key: bytes, rows: dict[int, np.ndarray]) -> None:
        for position, row in rows.items() if self.stores else ():
            self.stores[position].put(key, row)

    def recall_keys(self, signatures: Sequence[bytes]) -> dict[bytes, bytes]:
        found = self.file_keys.get(signatures) if self.file_keys else {}
        return {signature: key.tobytes() for signature, key in found.items()}

    def remember_key(self, signature: bytes, key: bytes) -> None:
        if self.file_keys:
            with suppress(LibfsError):  # signatures only save time, and a read-only cache must still answer
                self.file_keys.put(signature, np.frombuffer(key, np.uint8))

    @staticmethod
    def _flush_keys(store: RowStore) -> None:
        with suppress(LibfsError):
            store.flush()


@lru_cache
def _label(backbone: Backbone, precision: str) -> tuple[str, str]:
    """A store's fingerprint and description."""
    return backbone.fingerprint(precision), json.dumps(backbone.to_json() | {"precision": precision})
