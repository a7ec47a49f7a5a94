"""Passes over a list of images that look each one up, and send what the cache lacks to the backbones."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from libfs._support.progress import Progress
from libfs.data import images as image_inputs
from libfs.data.images import ImageInput
from libfs.errors import UnreadableImageError
from libfs.extractors.backbone import Backbone
from libfs.extractors.devices import choose_devices
from libfs.extractors.fused.layers import Target
from libfs.extractors.runtime import Job, Pending, Runner, open_runner
from libfs.features.cached import Shelf
from libfs.features.settings import Settings

_WINDOW_IMAGES = 512
_GROUP_IMAGES = 128
_GROUP_BYTES = 2**25
_BATCH_BYTES = 2**27


class Extracted(NamedTuple):
    """Rows for the images at `positions`. `skipped` gives the reason for each unreadable image's position."""

    features: np.ndarray
    positions: list[int]
    keys: list[bytes]
    skipped: dict[int, str]
    computed: int


@dataclass
class Entry:
    """What is known of one image. `rows` are by the backbone's position."""

    position: int
    signature: bytes | None = None
    key: bytes = b""
    content: bytes | Image.Image = b""
    rows: dict[int, np.ndarray] = field(default_factory=dict)

    def lacks(self, backbones: Sequence[Backbone]) -> tuple[int, ...]:
        return tuple(position for position in range(len(backbones)) if position not in self.rows)


class Run:
    """One call's images, and what its passes have learned about them."""

    def __init__(self, images: Sequence[ImageInput], skip: bool) -> None:
        self.images, self.skip = images, skip
        self.failed: dict[int, str] = {}
        self.computed = np.zeros(len(images), bool)

    def windows(self, backbones: Sequence[Backbone], settings: Settings) -> Iterator[Extracted]:
        """Each window is started before the one before it is finished, so that the workers never idle."""
        with (
            Shelf(backbones, settings, len(self.images)) as shelf,
            runner_for(backbones, settings, len(self.images)) as runner,
            Progress("Extracting", len(self.images), "images", settings.progress) as progress,
        ):
            feeder = _Feeder(self, shelf, runner, progress)
            previous: list[Entry] = []
            for window in self.blank_windows():
                for group in self.lacking(window, backbones, shelf, progress):
                    feeder.start(group)
                if previous:
                    yield self._assemble(feeder.finish(previous), backbones)
                previous = window
            if previous:
                yield self._assemble(feeder.finish(previous), backbones)

    def blank_windows(self) -> Iterator[list[Entry]]:
        for start in range(0, len(self.images), _WINDOW_IMAGES):
            yield [Entry(position) for position in range(start, min(start + _WINDOW_IMAGES, len(self.images)))]

    def lacking(
        self, window: list[Entry], backbones: Sequence[Backbone], shelf: Shelf, progress: Progress
    ) -> Iterator[list[Entry]]:
        """Fill entries from the cache. Those that still lack rows come back with their content, in small groups."""
        if shelf.file_keys:
            for entry in window:
                entry.signature = image_inputs.signature(self.images[entry.position])
            keys = shelf.recall_keys([entry.signature for entry in window if entry.signature])
            for entry in window:
                entry.key = keys.get(entry.signature or b"", b"")
            _look_up([entry for entry in window if entry.key], shelf)
        unread = [entry for entry in window if entry.lacks(backbones) and entry.position not in self.failed]
        progress.advance(len(window) - len(unread), free=True)
        for group in self._read(unread, shelf):
            readable = [entry for entry in group if entry.position not in self.failed]
            _look_up(readable, shelf)
            wanting = [entry for entry in readable if entry.lacks(backbones)]
            progress.advance(len(group) - len(wanting), free=True)
            yield wanting
            for entry in group:
                entry.content = b""

    def fail(self, position: int, reason: str) -> None:
        if not self.skip:
            raise UnreadableImageError(
                f"cannot read {image_inputs.name_of(self.images[position], position)}: {reason}."
            )
        self.failed[position] = reason

    def _read(self, entries: list[Entry], shelf: Shelf) -> Iterator[list[Entry]]:
        group: list[Entry] = []
        size = 0
        for entry in entries:
            group.append(entry)
            try:
                key, content = image_inputs.read(self.images[entry.position])
            except UnreadableImageError as error:
                self.fail(entry.position, str(error))
                continue
            entry.content = content
            if key != entry.key:
                entry.key, entry.rows = key, {}
                if entry.signature:
                    shelf.remember_key(entry.signature, key)
            size += _size_of(content)
            if size >= _GROUP_BYTES or len(group) >= _GROUP_IMAGES:
                yield group
                group, size = [], 0
        yield group

    def _assemble(self, window: list[Entry], backbones: Sequence[Backbone]) -> Extracted:
        good = [entry for entry in window if entry.position not in self.failed]
        storage = np.result_type(*(backbone.storage for backbone in backbones))
        features = np.empty((len(good), sum(backbone.width for backbone in backbones)), storage)
        for row, entry in zip(features, good):
            np.concatenate([entry.rows[position] for position in range(len(backbones))], out=row)
        positions = [entry.position for entry in good]
        skipped = {entry.position: self.failed[entry.position] for entry in window if entry.position in self.failed}
        return Extracted(
            features, positions, [entry.key for entry in good], skipped, int(self.computed[positions].sum())
        )


def runner_for(backbones: Sequence[Backbone], settings: Settings, images: int) -> Runner:
    dtype = getattr(torch, settings.resolved_precision)
    targets = [Target(device, dtype) for device in choose_devices(settings.device)]
    return open_runner(
        backbones, targets, images=images, batch_size=settings.batch_size, max_pixels=settings.max_pixels
    )


def _size_of(content: bytes | Image.Image) -> int:
    return len(content) if isinstance(content, bytes) else 4 * content.width * content.height


def _look_up(entries: list[Entry], shelf: Shelf) -> None:
    for position, store in enumerate(shelf.stores):
        rows = store.get([entry.key for entry in entries if position not in entry.rows])
        for entry in entries:
            if entry.key in rows:
                entry.rows[position] = rows[entry.key]


@dataclass
class _Feeder:
    """Keeps a bounded number of batches running. Copies of an image wait for the first."""

    run: Run
    shelf: Shelf
    runner: Runner
    progress: Progress
    running: deque[tuple[list[Entry], Pending]] = field(default_factory=deque)
    waiting: dict[bytes, list[Entry]] = field(default_factory=dict)
    batch: list[tuple[Entry, Job]] = field(default_factory=list)
    batch_bytes: int = 0
    begun: bool = False

    def start(self, entries: list[Entry]) -> None:
        for entry in entries:
            self.waiting.setdefault(entry.key, []).append(entry)
        for entry in [entry for entry in entries if self.waiting[entry.key][0] is entry]:
            self.batch.append((entry, Job(entry.content, entry.lacks(self.runner.backbones))))
            self.batch_bytes += _size_of(entry.content)
            if len(self.batch) == self.runner.batch_size or self.batch_bytes >= _BATCH_BYTES:
                self._submit()

    def _submit(self) -> None:
        batch, self.batch, self.batch_bytes = self.batch, [], 0
        if not self.begun:
            self.shelf.check_writable()
        self.running.append(([entry for entry, _ in batch], self.runner.submit([job for _, job in batch])))
        if not self.begun:  # loading the networks says nothing about the rate
            self.progress.restart_clock()
            self.begun = True
        while len(self.running) > 3 * self.runner.workers:
            self._collect()

    def finish(self, window: list[Entry]) -> list[Entry]:
        if self.batch and self.batch[0][0].position <= window[-1].position:
            self._submit()
        while self.running and self.running[0][0][0].position <= window[-1].position:
            self._collect()
        return window

    def _collect(self) -> None:
        batch, wait = self.running.popleft()
        for first, outcome in zip(batch, wait()):
            copies = self.waiting.pop(first.key)
            if isinstance(outcome, UnreadableImageError):
                for entry in copies:
                    self.run.fail(entry.position, str(outcome))
            else:
                self.shelf.put(first.key, outcome)
                self.run.computed[first.position] = True
                for entry in copies:
                    entry.rows = first.rows | outcome
            self.progress.advance(len(copies))
