"""Sending the images that the cache lacks through the backbones."""

from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from libfs._support.progress import Progress
from libfs.errors import UnreadableImageError
from libfs.extractors.backbone import Backbone
from libfs.extractors.devices import Target, choose_devices
from libfs.extractors.pixels import DecodingSharer, Job
from libfs.extractors.runtime import Pending, Runner, open_runner
from libfs.features.cached import Stores
from libfs.features.settings import Settings
from libfs.features.window import Unfilled, Window, byte_count

_BATCH_BYTES = 2**27
BATCHES_PER_WORKER = 3


class _Request(NamedTuple):
    row_key: bytes
    wanted: tuple[int, ...]


class _Place(NamedTuple):
    window: Window
    row: int


class _RunningBatch(NamedTuple):
    requests: list[_Request]
    wait: Pending


class Feeder(ExitStack):
    """Keeps a bounded number of batches running. Copies of an image wait for the first."""

    def __init__(
        self, backbones: Sequence[Backbone], settings: Settings, stores: Stores, progress: Progress, computed: set[int]
    ) -> None:
        super().__init__()
        stores.check_writable()
        self.stores, self.progress, self.computed = stores, progress, computed
        self.runner = self.enter_context(runner_for(backbones, settings, progress.total))
        self.waiting: dict[_Request, list[_Place]] = {}  # in the order of asking
        self.batch: dict[_Request, Job] = {}
        self.batch_bytes = 0
        self.decodings = DecodingSharer()
        self.running: deque[_RunningBatch] = deque()
        self.networks_loaded = False

    def start(self, image: Unfilled) -> None:
        request = _Request(image.window.row_key(image.row), image.wanted)
        is_copy = request in self.waiting
        self.waiting.setdefault(request, []).append(_Place(image.window, image.row))
        if not is_copy:
            if not self.batch or next(reversed(self.batch.values())).image is not image.content:
                self.batch_bytes += byte_count(image.content)
            self.batch[request] = self.decodings.share(job_for(image))
            if len(self.batch) == self.runner.batch_size or self.batch_bytes >= _BATCH_BYTES:
                self._submit()

    def finish(self, window: Window) -> None:
        """Wait for the oldest window's images."""
        if self.batch and self._is_for(next(iter(self.batch)), window):
            self._submit()
        while self.running and self._is_for(self.running[0].requests[0], window):
            self._collect()

    def _is_for(self, request: _Request, window: Window) -> bool:
        first_place = self.waiting[request][0]
        return first_place.window is window

    def _submit(self) -> None:
        batch, self.batch, self.batch_bytes = self.batch, {}, 0
        self.running.append(_RunningBatch(list(batch), self.runner.submit(list(batch.values()))))
        if not self.networks_loaded:  # loading them says nothing about the rate
            self.progress.restart_clock()
            self.networks_loaded = True
        while len(self.running) > BATCHES_PER_WORKER * self.runner.workers:
            self._collect()

    def _collect(self) -> None:
        batch = self.running.popleft()
        for request, outcome in zip(batch.requests, batch.wait()):
            places = self.waiting.pop(request)
            if isinstance(outcome, UnreadableImageError):
                for window, row in places:
                    window.fail(row, str(outcome))
            else:
                self.stores.put(request.row_key, outcome)
                self.computed.add(int(places[0].window.positions[places[0].row]))
                for window, row in places:
                    window.fill(row, outcome)
            self.progress.advance(len(places))


def job_for(image: Unfilled) -> Job:
    value_range = image.identity.value_range(image.window.table.ranges)
    return Job(image.content, image.wanted, value_range, image.window.part_of(image.row))


def runner_for(backbones: Sequence[Backbone], settings: Settings, image_count: int) -> Runner:
    targets = [Target.of(device, settings.resolved_precision) for device in choose_devices(settings.device)]
    return open_runner(
        backbones, targets, images=image_count, batch_size=settings.batch_size, max_pixels=settings.max_pixels
    )
