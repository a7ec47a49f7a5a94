"""What the benchmark scripts share."""

import platform
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

import libfs
from libfs._support.tables import Table
from libfs.data.table import ImageTable
from libfs.episodes.labelled import LabelledFeatures, gather
from libfs.features.settings import Settings

T = TypeVar("T")

FIVE_CNNS = ["resnet18", "resnet34", "resnet50", "densenet121", "densenet201"]


def held_out(folder: str) -> ImageTable:
    """The half of a data set's classes that played no part in choosing the default's settings."""
    source = libfs.read_source(folder).labelled()
    names = sorted(set(source.labels), key=Path)
    kept = {names[i] for i in np.random.default_rng(1).permutation(len(names))[len(names) // 2 :]}
    return source.take(i for i, label in enumerate(source.labels) if label in kept)


def features_of(source: ImageTable, library: str | list[str]) -> LabelledFeatures:
    return gather(source, library, Settings(), lambda _: None)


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
