"""Extraction on Ray Data actors. They read the images from shared storage, and this process writes the cache."""

import logging
import os
import pickle
import sys
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from joblib import parallel_config

from libfs._support.progress import Progress
from libfs.data import images
from libfs.errors import LibfsError, UnreadableImageError, unknown_name
from libfs.extractors.backbone import Backbone
from libfs.extractors.devices import PRECISIONS
from libfs.extractors.pixels import DecodingSharer, Job
from libfs.extractors.runtime import Pending
from libfs.features.cached import Stores
from libfs.features.extraction import Extraction
from libfs.features.feeder import BATCHES_PER_WORKER, job_for, runner_for
from libfs.features.settings import Settings

_RETRIES = 3
_PLACEMENT_SECONDS = 600
_CPU_BLOCK, _GPU_BLOCK = 32, 512
_CPUS_PER_GPU = 8
_UNLESS_SET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_BACKEND_LOG_LEVEL": "fatal"}
_LOOPBACK = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


@contextmanager
def connect(settings: Settings) -> Iterator[Settings]:
    """Start or join Ray unless it is running, and give the settings with the workers' device and precision.

    Meanwhile, episodes spread over the cluster. Only what was started here is shut down.
    """
    if settings.device not in ("auto", "cpu", "cuda"):
        raise unknown_name("device for Ray", settings.device, ["auto", "cpu", "cuda"])
    if settings.precision not in PRECISIONS:
        raise unknown_name("precision", settings.precision, PRECISIONS)
    with ExitStack() as stack:
        ray = _initialised(settings.ray or "local", stack)
        gpus = ray.cluster_resources().get("GPU", 0)
        if settings.device == "cuda" and not gpus:
            raise LibfsError("the Ray cluster has no GPU. Use device cpu or auto.")
        there = replace(settings, device="cuda" if gpus and settings.device != "cpu" else "cpu", ray=None)
        if settings.ray != "local" and settings.precision == "auto":
            on_a_worker = ray.remote(num_gpus=int(there.device == "cuda"), max_retries=_RETRIES)
            with _explained(ray):
                answer = on_a_worker(lambda: there.resolved_precision).remote()
                there = replace(there, precision=ray.get(answer, timeout=_PLACEMENT_SECONDS))
        precision = there.resolved_precision if there.precision == "auto" else there.precision
        from ray.util.joblib import register_ray

        register_ray()
        stack.enter_context(parallel_config(backend="ray", n_jobs=-1))
        yield replace(there, precision=precision, ray=settings.ray)


class _Task(NamedTuple):
    """Jobs for parts of one image. If that is a path, the worker reads it and checks that it has this content `key`."""

    jobs: list[Job]
    key: bytes


class _Answer(NamedTuple):
    fingerprints: list[str]
    rows: dict[int, np.ndarray] | None = None
    failure: str = ""
    unreachable: bool = False


def fill_cache(extraction: Extraction, backbones: Sequence[Backbone], settings: Settings) -> None:
    """Extract what the cache lacks. `settings` come from `connect`."""
    import ray

    with Stores(backbones, settings, len(extraction.positions)) as stores:
        tasks, positions_by_key = _survey(extraction, backbones, stores, settings)
        if not tasks:
            return
        stores.check_writable()
        row_keys = list(positions_by_key)
        first_jobs = np.cumsum([0, *(len(task.jobs) for task in tasks)])
        expected = [backbone.fingerprint(settings.precision) for backbone in backbones]
        with Progress("Extracting on Ray", len(tasks), "images", settings.progress) as progress, _explained(ray):
            dataset = _dataset(ray, list(map(pickle.dumps, tasks)), backbones, settings)
            for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
                for number, packed in zip(block["number"].to_pylist(), block["answer"].to_pylist()):
                    for job, answer in enumerate(pickle.loads(packed), first_jobs[number]):
                        if answer.fingerprints != expected:
                            raise LibfsError("a Ray worker extracts differently. Install the same libfs on every node.")
                        _keep(answer, row_keys[job], positions_by_key[row_keys[job]], extraction, stores)
                progress.advance(len(block))


def _keep(answer: _Answer, row_key: bytes, positions: list[int], extraction: Extraction, stores: Stores) -> None:
    if answer.rows is not None:
        stores.put(row_key, answer.rows)
        extraction.computed.add(positions[0])
    elif answer.unreachable and os.path.isfile(name := extraction.table.path_of(positions[0])):
        raise LibfsError(f"a Ray worker cannot read {name} ({answer.failure}). All nodes need it at that path.")
    elif answer.failure:
        extraction.failures |= dict.fromkeys(positions, answer.failure)


class _Actor:
    """Runs the same decoding and networks as a plain run, and returns an unreadable image as a row."""

    def __init__(self, backbones: Sequence[Backbone], settings: Settings, threads: int) -> None:
        torch.set_num_threads(threads)
        self.runner = runner_for(backbones, settings, _CPU_BLOCK)
        self.fingerprints = [backbone.fingerprint(settings.precision) for backbone in backbones]

    def __call__(self, block: Any) -> dict[str, Any]:
        tasks: list[_Task] = list(map(pickle.loads, block["task"].to_pylist()))
        answers = [[_Answer(self.fingerprints)] * len(task.jobs) for task in tasks]
        size, jobs = self.runner.batch_size, self._readable_jobs(tasks, answers)
        running: deque[tuple[list[tuple[int, int]], Pending]] = deque()

        def collect() -> None:
            places, wait = running.popleft()
            for (task, job), outcome in zip(places, wait()):
                if isinstance(outcome, UnreadableImageError):
                    answers[task][job] = _Answer(self.fingerprints, failure=str(outcome))
                else:
                    answers[task][job] = _Answer(self.fingerprints, rows=outcome)

        while batch := dict(islice(jobs, size)):
            running.append((list(batch), self.runner.submit(list(batch.values()))))
            if len(running) > BATCHES_PER_WORKER * self.runner.workers:
                collect()
        while running:
            collect()
        return {"number": block["number"].to_numpy(), "answer": np.array(list(map(pickle.dumps, answers)), object)}

    def _readable_jobs(self, tasks: list[_Task], answers: list[list[_Answer]]) -> Iterator[tuple[tuple[int, int], Job]]:
        """Each job with its place in `answers`. Those whose image cannot be read are answered here."""
        decodings = DecodingSharer()
        for number, (jobs, key) in enumerate(tasks):
            image = jobs[0].image
            try:
                found_key, content = images.read(image) if isinstance(image, str) else (key, image)
            except UnreadableImageError as error:
                answers[number] = [_Answer(self.fingerprints, failure=str(error), unreachable=True)] * len(jobs)
                continue
            if found_key == key:  # else the file has changed, and the driver extracts it anew
                for place, job in enumerate(jobs):
                    yield (number, place), decodings.share(job._replace(image=content))


def _survey(
    extraction: Extraction, backbones: Sequence[Backbone], stores: Stores, settings: Settings
) -> tuple[list[_Task], dict[bytes, list[int]]]:
    """A job for each row that the cache lacks, in tasks by image, and in the same order the rows that wait for it."""
    tasks: list[_Task] = []
    positions_by_key: dict[bytes, list[int]] = {}
    with Progress("Looking up", len(extraction.positions), extraction.unit, settings.progress) as progress:
        for window in extraction.blank_windows(backbones):
            for unfilled in chain.from_iterable(window.fill_from_cache(stores)):
                position = int(window.positions[unfilled.row])
                waiting = positions_by_key.setdefault(window.row_key(unfilled.row), [])
                if not waiting:
                    job, image = job_for(unfilled), extraction.table.images[position]
                    job = job._replace(image=os.path.abspath(image)) if isinstance(image, str) else job  # type: ignore[arg-type]
                    if not tasks or tasks[-1].key != unfilled.identity.key:
                        tasks.append(_Task([], unfilled.identity.key))
                    tasks[-1].jobs.append(job)
                waiting.append(position)
            progress.advance(len(window.positions))
    return tasks, positions_by_key


def _dataset(ray: Any, tasks: list[bytes], backbones: Sequence[Backbone], settings: Settings) -> Any:
    import pyarrow

    resources, on_gpu = ray.cluster_resources(), settings.device == "cuda"
    cpus = int(resources.get("CPU", 0))
    if not cpus:
        raise LibfsError("the Ray cluster has no CPU to run on.")
    slots = min(cpus, int(resources["GPU"])) if on_gpu else cpus
    threads = min(_CPUS_PER_GPU, cpus // slots)
    size = max(1, min(_GPU_BLOCK if on_gpu else _CPU_BLOCK, len(tasks) // (4 * slots)))
    table = pyarrow.table({"number": np.arange(len(tasks)), "task": pyarrow.array(tasks, pyarrow.large_binary())})
    blocks = [table.take(np.arange(start, min(start + size, len(table)))) for start in range(0, len(table), size)]
    dataset = ray.data.from_arrow(blocks)
    context = dataset.context
    context.enable_progress_bars = context.print_on_execution_start = False
    context.wait_for_min_actors_s = _PLACEMENT_SECONDS
    # Ray 2.61 deprecates the only way that it offers to bound retries, which are endless by default.
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
    return dataset.map_batches(
        _Actor,
        fn_constructor_args=(backbones, settings, threads),
        batch_size=size,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=min(slots, len(blocks))),
        num_cpus=threads,
        num_gpus=int(on_gpu),
        max_restarts=_RETRIES,
        max_task_retries=_RETRIES,
    )


def _initialised(address: str, stack: ExitStack) -> Any:
    environment = {name: os.environ.get(name, value) for name, value in _UNLESS_SET.items()}
    if not ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
        stack.enter_context(mock.patch.dict(os.environ, environment | ({_LOOPBACK: "0"} if address == "local" else {})))
    try:
        import ray
        import ray.data
    except ImportError as error:
        raise LibfsError("running on Ray needs the `ray` extra: pip install 'ray[data]'") from error
    if ray.is_initialized():
        return ray
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    stack.callback(ray.shutdown)
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address != "local":
        try:
            ray.init(address, **quiet)
        except (ConnectionError, ValueError) as error:
            raise LibfsError(f"cannot join Ray at {address}: {error}") from error
        return ray
    # Ray reads the loopback setting when it is first imported, which may have been long ago.
    stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
    # Even without a dashboard and with reporting off, Ray's API server asks cloud metadata addresses where it runs.
    with mock.patch("ray._private.node.Node.start_api_server"):
        ray.init("local", include_dashboard=False, num_cpus=torch.get_num_threads(), **quiet)
    return ray


@contextmanager
def _explained(ray: Any) -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None)
        reason = str(cause) if isinstance(cause, LibfsError) else str(error).strip().splitlines()[-1]
        raise LibfsError(f"the work failed on Ray: {reason.rstrip('.')}. Finished rows are in the cache.") from error
