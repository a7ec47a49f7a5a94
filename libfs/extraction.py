"""Features for a list of images: from the cache where it has them, and from the backbones otherwise."""

import json
import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from libfs import images as image_inputs
from libfs.cache.store import RowStore, default_cache_folder
from libfs.errors import LibfsError, UnreadableImageError
from libfs.extractors.backbone import Backbone
from libfs.extractors.decoding import MAX_PIXELS
from libfs.extractors.devices import choose_device, choose_precision
from libfs.extractors.layers import Target
from libfs.extractors.runtime import Job, Pending, Runner, open_runner
from libfs.images import ImageInput
from libfs.progress import Progress

_WINDOW_IMAGES = 1024
_GROUP_IMAGES = 128
_GROUP_BYTES = 2**25


@dataclass(frozen=True)
class Settings:
    """How features are computed, as opposed to which. `FeatureExtractor` documents the fields."""

    cache: bool | str | os.PathLike[str] = True
    device: str = "auto"
    precision: str = "auto"
    batch_size: int | None = None
    max_pixels: int = MAX_PIXELS
    progress: bool | None = None

    def __post_init__(self) -> None:
        if self.batch_size is not None and self.batch_size < 1:
            raise LibfsError(f"the batch size must be at least 1, not {self.batch_size}.")

    @property
    def cache_folder(self) -> Path | None:
        if isinstance(self.cache, bool | None):
            return default_cache_folder() if self.cache else None
        return Path(self.cache).expanduser()

    @property
    def resolved_precision(self) -> str:
        return choose_precision(self.precision, choose_device(self.device))


class Extracted(NamedTuple):
    """Rows for the images at `positions`. `skipped` gives the reason for each unreadable image's position."""

    features: np.ndarray
    positions: list[int]
    keys: list[bytes]
    skipped: dict[int, str]
    computed: int


@dataclass
class _Entry:
    """What is known of one image. Copies of an image share `rows` and `problems`."""

    position: int
    signature: bytes | None
    key: bytes = b""
    content: bytes | Image.Image = b""
    rows: dict[int, np.ndarray] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    computed: bool = False


def extract(
    images: Sequence[ImageInput], backbones: Sequence[Backbone], settings: Settings, *, skip: bool = False
) -> Iterator[Extracted]:
    """Yield the rows in order and in bounded memory. The backbones must be pinned to their weights."""
    device, precision = choose_device(settings.device), settings.resolved_precision
    with ExitStack() as stack:
        stores, signatures = [], None
        if (folder := settings.cache_folder) and not any(backbone.is_pixels for backbone in backbones):
            signatures = RowStore(folder, "file-keys")
            stack.callback(_flush_if_possible, signatures)
            for backbone in backbones:
                description = json.dumps(backbone.to_json() | {"precision": precision})
                stores.append(RowStore(folder, backbone.fingerprint(precision), description))
                stack.callback(stores[-1].flush)
        target = Target(device, getattr(torch, precision))
        runner = stack.enter_context(
            open_runner(
                backbones, target, images=len(images), batch_size=settings.batch_size, max_pixels=settings.max_pixels
            )
        )
        progress = stack.enter_context(Progress("Extracting", len(images), "images", settings.progress))
        yield from _Run(images, stores, signatures, runner, progress, skip).windows()


def _flush_if_possible(signatures: RowStore) -> None:
    with suppress(LibfsError):  # signatures only save time, and a read-only cache must still answer
        signatures.flush()


@dataclass
class _Run:
    images: Sequence[ImageInput]
    stores: list[RowStore]
    signatures: RowStore | None
    runner: Runner
    progress: Progress
    skip: bool
    running: deque[tuple[list[_Entry], Pending]] = field(default_factory=deque)
    in_flight: dict[bytes, _Entry] = field(default_factory=dict)

    def windows(self) -> Iterator[Extracted]:
        """Each window is started before the one before it is finished, so that the workers never idle."""
        previous: list[_Entry] = []
        for start in range(0, len(self.images), _WINDOW_IMAGES):
            window = self._start(range(start, min(start + _WINDOW_IMAGES, len(self.images))))
            if previous:
                yield self._finish(previous)
            previous = window
        if previous:
            yield self._finish(previous)

    def _start(self, positions: range) -> list[_Entry]:
        window = [
            _Entry(position, image_inputs.signature(self.images[position]) if self.signatures else None)
            for position in positions
        ]
        if self.signatures:
            keys = self.signatures.get([entry.signature for entry in window if entry.signature])
            known = [entry for entry in window if entry.signature in keys]
            for entry in known:
                entry.key = keys[entry.signature or b""].tobytes()
            self._look_up(known)
        lacking = [entry for entry in window if self._lacks(entry)]
        self.progress.advance(len(window) - len(lacking), free=True)
        for group in self._read(lacking):
            self._look_up(group)
            fresh = [entry for entry in group if self._claim(entry)]
            self.progress.advance(len(group) - len(fresh), free=True)
            for first in range(0, len(fresh), self.runner.batch_size):
                self._submit(fresh[first : first + self.runner.batch_size])
        return window

    def _lacks(self, entry: _Entry) -> tuple[int, ...]:
        return tuple(position for position in range(len(self.runner.backbones)) if position not in entry.rows)

    def _look_up(self, entries: list[_Entry]) -> None:
        for position, store in enumerate(self.stores):
            rows = store.get([entry.key for entry in entries if position not in entry.rows])
            for entry in entries:
                if entry.key in rows:
                    entry.rows[position] = rows[entry.key]

    def _read(self, entries: list[_Entry]) -> Iterator[list[_Entry]]:
        """Give entries their content and its key, in groups of bounded size."""
        group: list[_Entry] = []
        size = 0
        for entry in entries:
            try:
                key, entry.content = image_inputs.read(self.images[entry.position])
            except UnreadableImageError as error:
                self._fail(entry, error)
                self.progress.advance(1, free=True)
                continue
            if key != entry.key:
                entry.key, entry.rows = key, {}
                if self.signatures and entry.signature:
                    with suppress(LibfsError):
                        self.signatures.put(entry.signature, np.frombuffer(key, np.uint8))
            group.append(entry)
            content = entry.content
            size += len(content) if isinstance(content, bytes) else 4 * content.width * content.height
            if size >= _GROUP_BYTES or len(group) >= max(_GROUP_IMAGES, self.runner.batch_size):
                yield group
                group, size = [], 0
        yield group

    def _claim(self, entry: _Entry) -> bool:
        """Whether the entry needs computing, with no copy of it on the way already."""
        if self._lacks(entry):
            first = self.in_flight.setdefault(entry.key, entry)
            if first is entry:
                return True
            entry.rows, entry.problems = first.rows, first.problems
        entry.content = b""
        return False

    def _submit(self, batch: list[_Entry]) -> None:
        first = not self.runner.networks
        if first:
            for store in self.stores:
                store.check_writable()
        self.running.append((batch, self.runner.submit([Job(entry.content, self._lacks(entry)) for entry in batch])))
        if first:
            self.progress.restart_clock()
        for entry in batch:
            entry.content = b""
        while len(self.running) > 3 * self.runner.workers:
            self._collect()

    def _collect(self) -> None:
        batch, wait = self.running.popleft()
        for entry, outcome in zip(batch, wait()):
            del self.in_flight[entry.key]
            if isinstance(outcome, UnreadableImageError):
                self._fail(entry, outcome)
                continue
            entry.rows.update(outcome)
            entry.computed = True
            for position, row in outcome.items() if self.stores else ():
                self.stores[position].put(entry.key, row)
        self.progress.advance(len(batch))

    def _fail(self, entry: _Entry, error: UnreadableImageError) -> None:
        if not self.skip:
            name = image_inputs.name_of(self.images[entry.position], entry.position)
            raise UnreadableImageError(f"cannot read {name}: {error}.") from error
        entry.problems.append(str(error))

    def _finish(self, window: list[_Entry]) -> Extracted:
        while self.running and self.running[0][0][0].position <= window[-1].position:
            self._collect()
        good = [entry for entry in window if not entry.problems]
        backbones = self.runner.backbones
        features = np.empty(
            (len(good), sum(b.width for b in backbones)), np.result_type(*(b.storage for b in backbones))
        )
        for row, entry in zip(features, good):
            np.concatenate([entry.rows[position] for position in range(len(backbones))], out=row)
        return Extracted(
            features,
            [entry.position for entry in good],
            [entry.key for entry in good],
            {entry.position: entry.problems[0] for entry in window if entry.problems},
            sum(entry.computed for entry in good),
        )
