"""Running backbones over batches of images, in parallel on the CPU or overlapped on a GPU."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from itertools import cycle
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import numpy as np
import torch

from libfs._support.forks import ForkSafeLock, after_fork
from libfs._support.streams import core_count, cpu_streams, stream_count
from libfs.errors import LibfsError, UnreadableImageError
from libfs.extractors.backbone import Backbone
from libfs.extractors.devices import Target
from libfs.extractors.pixels import Job, Pixels, prepare

if TYPE_CHECKING:
    from libfs.extractors.network import Network


# Past this many pixels in one pass, activations outgrow the allocator's free lists, and each costs page faults.
_CPU_PASS_PIXELS = 4 * 224**2
# Once glibc has seen a block of up to 32 MiB freed, it reuses smaller ones instead of returning them to the system.
_RECYCLED_BYTES = 31 * 2**20
# On CUDA, one batch is copied while the other computes. MPS can abort the process if two threads use it.
_FEEDERS = {"cuda": 2}
_STARTING_THREADS = ForkSafeLock()


Outcome = dict[int, np.ndarray] | UnreadableImageError
Pending = Callable[[], list[Outcome]]


class Runner(ExitStack):
    """Turns batches of jobs into rows of features, by backbone position. Use it as a context manager."""

    batch_size: int
    workers: int

    def __init__(self, backbones: Sequence[Backbone], target: Target, max_pixels: int) -> None:
        super().__init__()
        self.backbones = backbones
        self.target = target
        self.max_pixels = max_pixels
        self.networks: dict[int, Network] = {}

    def submit(self, jobs: Sequence[Job]) -> Pending:
        """Start on one batch; calling the result waits for it. A backbone loads when it is first wanted."""
        wanted = {position for job in jobs for position in job.wanted}
        for position in sorted(wanted - self.networks.keys()):
            self.networks[position] = self._load(position)
        return self._start(jobs)

    def _load(self, position: int) -> "Network":
        from libfs.extractors.network import shared_network

        backbone = self.backbones[position]
        return shared_network(backbone, replace(self.target, int8=self.target.int8 and backbone.allows_int8))

    def _start(self, jobs: Sequence[Job]) -> Pending:
        raise NotImplementedError

    def _forward(self, position: int, pixels: list[np.ndarray]) -> np.ndarray:
        raise NotImplementedError

    def _prepare(self, job: Job) -> Pixels:
        return prepare(job, self.backbones, self.max_pixels)

    @torch.inference_mode()
    def _run(self, batch: list[Pixels]) -> list[Outcome]:
        """Replace each image's pixels with its features, rounded to the type that they are stored in."""
        for position, backbone in enumerate(self.backbones):
            images = [image for image in batch if isinstance(image, dict) and position in image]
            if not images:
                continue
            features = self._forward(position, [image[position] for image in images])
            with np.errstate(over="ignore"):
                rows = features.astype(backbone.storage)
            if not np.isfinite(rows).all():
                raise LibfsError(
                    f"{backbone.name} gave features that are not finite. Check its weights, or use precision float32."
                )
            for image, row in zip(images, rows):
                image[position] = row
        return batch


class CpuRunner(Runner):
    """Independent streams, each of which decodes a small batch and runs it while it is still in cache."""

    def __init__(
        self, backbones: Sequence[Backbone], target: Target, max_pixels: int, batch_size: int | None, images: int
    ) -> None:
        super().__init__(backbones, target, max_pixels)
        # A user's module runs in one thread at a time, which should then have all the cores.
        self.workers = 1 if any(backbone.is_module for backbone in backbones) else stream_count(images)
        self.asked_size = batch_size
        self.batch_size = batch_size or max(1, min(4, images // self.workers))
        torch.empty(_RECYCLED_BYTES, dtype=torch.uint8)
        if self.workers > 1:
            self.streams = self.enter_context(cpu_streams(self.workers))

    def _start(self, jobs: Sequence[Job]) -> Pending:
        def work() -> list[Outcome]:
            return self._run([self._prepare(job) for job in jobs])

        return self.streams.submit(work).result if self.workers > 1 else work

    def _forward(self, position: int, pixels: list[np.ndarray]) -> np.ndarray:
        size = self.asked_size or max(1, _CPU_PASS_PIXELS // self.backbones[position].view.size ** 2)
        if self.networks[position].encoder.target.int8:
            size = 1  # a batch's shape changes the last bit of sums, and rounding to integers would magnify that
        passes = torch.from_numpy(np.stack(pixels)).split(size)
        return torch.cat([self.networks[position](part) for part in passes]).numpy()


class GpuRunner(Runner):
    """All cores decode, and only the device's feeder threads use it."""

    def __init__(self, backbones: Sequence[Backbone], target: Target, max_pixels: int, batch_size: int | None) -> None:
        super().__init__(backbones, target, max_pixels)
        self.cuda = target.device.type == "cuda"
        self.workers = _FEEDERS.get(target.device.type, 1)
        self.batch_size = batch_size or (128 if self.cuda else 32)
        self.largest_fit = dict.fromkeys(range(len(backbones)), self.batch_size)
        with _STARTING_THREADS:
            self.decoders = _decoders(core_count())
            self.feeders = _feeders(target.device)
        self.started: WeakSet[Future[Any]] = WeakSet()
        self.callback(self._stop)

    def _load(self, position: int) -> "Network":
        load = super()._load

        def load_whole() -> "Network":
            network = load(position)
            if self.cuda:  # the other feeder's stream must find the weights copied
                torch.cuda.current_stream(self.target.device).synchronize()
            return network

        try:
            return self.feeders.submit(load_whole).result()
        except RuntimeError as error:
            if _is_out_of_memory(error):
                raise self._no_room(position) from error
            raise

    def _start(self, jobs: Sequence[Job]) -> Pending:
        decoding = [self.decoders.submit(self._prepare, job) for job in jobs]
        running = self.feeders.submit(lambda: self._run([image.result() for image in decoding]))
        self.started.update([*decoding, running])
        return running.result

    def _stop(self) -> None:
        """The threads outlive this runner, so its unfinished work must not."""
        under_way = [future for future in list(self.started) if not future.cancel()]
        wait(under_way)

    def _forward(self, position: int, pixels: list[np.ndarray]) -> np.ndarray:
        staged = torch.empty((len(pixels), *pixels[0].shape), dtype=torch.uint8, pin_memory=self.cuda)
        np.stack(pixels, out=staged.numpy())
        network, device = self.networks[position], self.target.device
        while True:
            size = min(self.largest_fit[position], len(pixels))
            try:
                parts = [network(part.to(device, non_blocking=self.cuda)) for part in staged.split(size)]
                return torch.cat(parts).cpu().numpy()
            except RuntimeError as error:
                if not _is_out_of_memory(error):
                    raise
                if size == 1:
                    raise self._no_room(position) from error
                self.largest_fit[position] = size // 2

    def _no_room(self, position: int) -> LibfsError:
        name = self.backbones[position].name
        return LibfsError(f"{self.target.device} has too little free memory for {name}. Use device cpu.")


class SharedRunner(Runner):
    """Deals batches to several runners in turn."""

    def __init__(self, runners: Sequence[Runner]) -> None:
        first = runners[0]
        super().__init__(first.backbones, first.target, first.max_pixels)
        self.runners = cycle([self.enter_context(runner) for runner in runners])
        self.batch_size = first.batch_size
        self.workers = sum(runner.workers for runner in runners)

    def submit(self, jobs: Sequence[Job]) -> Pending:
        return next(self.runners).submit(jobs)


def open_runner(
    backbones: Sequence[Backbone], targets: Sequence[Target], *, images: int, batch_size: int | None, max_pixels: int
) -> Runner:
    """A runner sized for a job of at most `images` images."""
    if targets[0].device.type == "cpu":
        return CpuRunner(backbones, targets[0], max_pixels, batch_size, images)
    return SharedRunner([GpuRunner(backbones, target, max_pixels, batch_size) for target in targets])


@cache
def _feeders(device: torch.device) -> ThreadPoolExecutor:
    """One set per device and process: cuDNN keeps its plans per thread, and torch its freed memory per stream."""

    def take_a_stream() -> None:
        if device.type == "cuda":
            torch.cuda.set_stream(torch.cuda.Stream(device))

    return ThreadPoolExecutor(_FEEDERS.get(device.type, 1), f"libfs-{device}", take_a_stream)


@cache
def _decoders(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, "libfs-decoder")


def _is_out_of_memory(error: RuntimeError) -> bool:
    """MPS, cuBLAS and cuDNN have no error type of their own for this."""
    return "out of memory" in str(error) or "ALLOC_FAILED" in str(error)


after_fork(_feeders.cache_clear)
after_fork(_decoders.cache_clear)
