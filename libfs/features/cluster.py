"""Extraction on Ray Data actors. They read the images from shared storage, and this process writes the cache."""

import logging
import os
import pickle
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np
import torch

from libfs._support.progress import Progress
from libfs.data import images as image_inputs
from libfs.errors import LibfsError, UnreadableImageError, unknown_name
from libfs.extractors.backbone import Backbone
from libfs.extractors.devices import PRECISIONS
from libfs.extractors.runtime import Job
from libfs.features.cached import Shelf
from libfs.features.extraction import Run, runner_for
from libfs.features.settings import Settings

_RETRIES = 3
_PLACEMENT_SECONDS = 600
_CPU_BLOCK, _GPU_BLOCK = 32, 512
_CPUS_PER_GPU = 8
_UNLESS_SET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_BACKEND_LOG_LEVEL": "fatal"}
_LOOPBACK = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


@contextmanager
def connected(settings: Settings) -> Iterator[Settings]:
    """Start or join Ray unless it is running, and give the settings with the workers' device and precision.

    Only what was started here is shut down.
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
        own = replace(settings, device="cuda" if gpus and settings.device != "cpu" else "cpu", ray=None)
        if settings.ray != "local" and settings.precision == "auto":
            ask = ray.remote(num_gpus=int(own.device == "cuda"), max_retries=_RETRIES)(lambda: own.resolved_precision)
            with _explained(ray):
                own = replace(own, precision=ray.get(ask.remote(), timeout=_PLACEMENT_SECONDS))
        precision = own.resolved_precision if own.precision == "auto" else own.precision
        yield replace(own, precision=precision, ray=settings.ray)


def joblib_on_ray() -> AbstractContextManager[Any]:
    """While this is entered, episodes spread over the connected cluster."""
    from joblib import parallel_config
    from ray.util.joblib import register_ray

    register_ray()
    return parallel_config(backend="ray", n_jobs=-1)


def fill_cache(run: Run, backbones: Sequence[Backbone], settings: Settings) -> None:
    """Extract what the cache lacks. `settings` come from `connected`."""
    import ray

    with Shelf(backbones, settings, len(run.images)) as shelf:
        tasks, copies = _survey(run, backbones, shelf, settings)
        if not tasks:
            return
        shelf.check_writable()
        expected = [backbone.fingerprint(settings.precision) for backbone in backbones]
        with Progress("Extracting on Ray", len(tasks), "images", settings.progress) as progress, _explained(ray):
            for block in _dataset(ray, tasks, backbones, settings).iter_batches(
                batch_size=None, batch_format="pyarrow"
            ):
                for position, packed in zip(block["position"].to_pylist(), block["result"].to_pylist()):
                    key, fingerprints, outcome = pickle.loads(packed)
                    if fingerprints != expected:
                        raise LibfsError("a Ray worker extracts differently. Install the same libfs on every node.")
                    if isinstance(outcome, dict):
                        shelf.put(key, outcome)
                        run.computed[position] = True
                        continue
                    if not key and os.path.isfile(name := str(run.images[position])):
                        raise LibfsError(
                            f"a Ray worker cannot read {name} ({outcome}). All nodes need it at that path."
                        )
                    for own in (position, *copies.get(position, ())):
                        run.fail(own, outcome)
                progress.advance(len(block))


class _Actor:
    """Runs the same decoding and networks as a plain run, and returns an unreadable image as a row."""

    def __init__(self, backbones: Sequence[Backbone], settings: Settings, threads: int) -> None:
        torch.set_num_threads(threads)
        self.runner = runner_for(backbones, settings, _CPU_BLOCK)
        self.fingerprints = [backbone.fingerprint(settings.precision) for backbone in backbones]

    def __call__(self, block: Any) -> dict[str, Any]:
        tasks, size = [pickle.loads(packed) for packed in block["task"].to_pylist()], self.runner.batch_size
        keys, jobs, problems = [], [], {}
        for number, (image, wanted) in enumerate(tasks):
            try:
                key, content = image_inputs.read(image)
            except UnreadableImageError as error:
                key, content, problems[number] = b"", b"", error
            keys.append(key)
            jobs.append(Job(content, wanted))
        pending = [self.runner.submit(jobs[start : start + size]) for start in range(0, len(jobs), size)]
        outcomes = [problems.get(n, own) for n, own in enumerate(own for wait in pending for own in wait())]
        results = [
            pickle.dumps((key, self.fingerprints, own if isinstance(own, dict) else str(own)))
            for key, own in zip(keys, outcomes)
        ]
        return {"position": block["position"].to_numpy(), "result": np.array(results, dtype=object)}


def _survey(
    run: Run, backbones: Sequence[Backbone], shelf: Shelf, settings: Settings
) -> tuple[dict[int, bytes], dict[int, list[int]]]:
    """The task for each image that lacks rows, and the positions of its copies, which need none."""
    tasks: dict[int, bytes] = {}
    copies: dict[int, list[int]] = {}
    firsts: dict[bytes, int] = {}
    with Progress("Looking up", len(run.images), "images", settings.progress) as progress:
        for window in run.blank_windows():
            for group in run.lacking(window, backbones, shelf, progress):
                for entry in group:
                    if (first := firsts.setdefault(entry.key, entry.position)) != entry.position:
                        copies.setdefault(first, []).append(entry.position)
                        continue
                    image = run.images[first]
                    sent = os.path.abspath(image) if isinstance(image, str) else entry.content
                    tasks[first] = pickle.dumps((sent, entry.lacks(backbones)))
                progress.advance(len(group))
    return tasks, copies


def _dataset(ray: Any, tasks: dict[int, bytes], backbones: Sequence[Backbone], settings: Settings) -> Any:
    import pyarrow

    resources, on_gpu = ray.cluster_resources(), settings.device == "cuda"
    cpus = int(resources.get("CPU", 0))
    if not cpus:
        raise LibfsError("the Ray cluster has no CPU to run on.")
    slots = min(cpus, int(resources["GPU"])) if on_gpu else cpus
    threads = min(_CPUS_PER_GPU, cpus // slots)
    size = max(1, min(_GPU_BLOCK if on_gpu else _CPU_BLOCK, len(tasks) // (4 * slots)))
    table = pyarrow.table({"position": list(tasks), "task": pyarrow.array(tasks.values(), pyarrow.large_binary())})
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
