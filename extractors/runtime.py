"""Running backbones over batches of images, in parallel on the CPU or overlapped on a GPU."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import torch

from libfs._support.streams import cpu_streams, stream_count
from libfs.errors import LibfsError, UnreadableImageError
from libfs.extractors.backbone import Backbone
from libfs.extractors.fused.layers import Target
from libfs.extractors.pixels import Job, Pixels, prepare

if TYPE_CHECKING:
    from libfs.extractors.network import Network


# Past this many pixels in one pass, activations outgrow the allocator's free lists, and each costs page faults.
_CPU_PASS_PIXELS = 4 * 224**2
# Once glibc has seen a block of up to 32 MiB freed, it reuses smaller ones instead of returning them to the system.
_RECYCLED_BYTES = 31 * 2**20


Outcome = dict[int, np.ndarray] | UnreadableImageError
Pending = Callable[[], list[Outcome]]


class Runner(ExitStack):
    """Turns batches of jobs into rows of features, by backbone position. Use it as a context manager."""

    batch_size: int
    workers: int

    def __init__(self, backbones: Sequence[Backbone], target: Target, max_pixels: int) -> None:
        super().__init__()
        self.backbones, self.target, self.max_pixels = backbones, target, max_pixels
        self.networks: dict[int, Network] = {}

    def submit(self, jobs: Sequence[Job]) -> Pending:
        """Start on one batch; calling the result waits for it. A backbone loads when it is first wanted."""
        from libfs.extractors.network import shared_network

        for position in sorted({position for job in jobs for position in job.wanted} - set(self.networks)):
            try:
                self.networks[position] = shared_network(self.backbones[position], self.target)
            except torch.OutOfMemoryError as error:
                raise self._no_room(position) from error
        return self._start(jobs)

    def _no_room(self, position: int) -> LibfsError:
        name = self.backbones[position].name
        return LibfsError(f"{self.target.device} has too little free memory for {name}. Use device cpu.")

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
            if images:
                with np.errstate(over="ignore"):
                    rows = self._forward(position, [image[position] for image in images]).astype(backbone.storage)
                if not np.isfinite(rows).all():
                    raise LibfsError(
                        f"{backbone.name} gave features that are not finite. "
                        "Check its weights, or use precision float32."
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
        self.workers, self.asked_size = stream_count(images), batch_size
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
        return torch.cat(
            [self.networks[position](part) for part in torch.from_numpy(np.stack(pixels)).split(size)]
        ).numpy()


class GpuRunner(Runner):
    """All cores decode. Two feeders take turns, so that one batch is copied while the other computes."""

    def __init__(self, backbones: Sequence[Backbone], target: Target, max_pixels: int, batch_size: int | None) -> None:
        super().__init__(backbones, target, max_pixels)
        self.cuda = target.device.type == "cuda"
        self.workers = 2 if self.cuda else 1
        self.batch_size = batch_size or (128 if self.cuda else 32)
        self.largest_fit = dict.fromkeys(range(len(backbones)), self.batch_size)
        if self.cuda and target.dtype == torch.float32:
            self.enter_context(_full_float32())
        self.decoders = self._pool(torch.get_num_threads())
        self.feeders = self._pool(self.workers, self._own_stream if self.cuda else None)

    def _pool(self, workers: int, initializer: Callable[[], None] | None = None) -> ThreadPoolExecutor:
        pool = ThreadPoolExecutor(workers, "libfs", initializer)
        self.callback(pool.shutdown, cancel_futures=True)
        return pool

    def _own_stream(self) -> None:
        torch.cuda.set_stream(torch.cuda.Stream(self.target.device))

    def _start(self, jobs: Sequence[Job]) -> Pending:
        decoding = [self.decoders.submit(self._prepare, job) for job in jobs]
        return self.feeders.submit(lambda: self._run([image.result() for image in decoding])).result

    def _forward(self, position: int, pixels: list[np.ndarray]) -> np.ndarray:
        device = self.target.device
        staged = torch.empty((len(pixels), *pixels[0].shape), dtype=torch.uint8, pin_memory=self.cuda)
        np.stack(pixels, out=staged.numpy())
        if self.cuda:  # the weights were copied on the default stream
            torch.cuda.current_stream(device).wait_stream(torch.cuda.default_stream(device))
        while True:
            size = min(self.largest_fit[position], len(pixels))
            try:
                parts = [
                    self.networks[position](part.to(device, non_blocking=self.cuda)) for part in staged.split(size)
                ]
                return torch.cat(parts).cpu().numpy()
            except RuntimeError as error:  # MPS, cuBLAS and cuDNN have no error type of their own for this
                if "out of memory" not in str(error) and "ALLOC_FAILED" not in str(error):
                    raise
                if size == 1:
                    raise self._no_room(position) from error
                self.largest_fit[position] = size // 2


class SharedRunner(Runner):
    """Deals batches to several runners in turn."""

    def __init__(self, runners: Sequence[Runner]) -> None:
        super().__init__(runners[0].backbones, runners[0].target, runners[0].max_pixels)
        self.runners = cycle([self.enter_context(runner) for runner in runners])
        self.batch_size, self.workers = runners[0].batch_size, sum(runner.workers for runner in runners)

    def submit(self, jobs: Sequence[Job]) -> Pending:
        return next(self.runners).submit(jobs)


def open_runner(
    backbones: Sequence[Backbone], targets: Sequence[Target], *, images: int, batch_size: int | None, max_pixels: int
) -> Runner:
    """A runner sized for a job of at most `images` images."""
    if targets[0].device.type == "cpu":
        return CpuRunner(backbones, targets[0], max_pixels, batch_size, images)
    return SharedRunner([GpuRunner(backbones, target, max_pixels, batch_size) for target in targets])


@contextmanager
def _full_float32() -> Iterator[None]:
    """cuDNN rounds float32 convolutions to TF32 unless told not to."""
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before
