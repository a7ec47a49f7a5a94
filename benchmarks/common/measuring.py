"""What the benchmark scripts share."""

import platform
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

import libfs
from libfs._support.tables import Table
from libfs.data.inputs import Source
from libfs.episodes.data import Data, gather
from libfs.features.passes import Settings

T = TypeVar("T")

FIVE_CNNS = ["resnet18", "resnet34", "resnet50", "densenet121", "densenet201"]


def held_out(folder: str) -> Source:
    """The half of a data set's classes that played no part in choosing the default's settings."""
    source = libfs.read_source(folder).labelled()
    names = sorted(set(source.labels), key=Path)
    kept = {names[i] for i in np.random.default_rng(1).permutation(len(names))[len(names) // 2 :]}
    return replace(source.take([i for i, label in enumerate(source.labels) if label in kept]), name=Path(folder).name)


def features_of(source: Source, library: str | list[str]) -> Data:
    return gather(source, None, lambda _: None, library=library, settings=Settings())


def timed(work: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    """The least time of `repeats` runs, and the result."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - started)
    return min(seconds), result


def publish(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(Table(header, rows).to_markdown(), flush=True)


def hardware(device: str = "cpu") -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    gpu = f", {torch.cuda.get_device_name(device)}" if device.startswith("cuda") else ""
    processor = named[1] if named else platform.processor()
    return f"{processor}, {torch.get_num_threads()} threads{gpu}, torch {torch.__version__}"
