"""What the benchmark scripts share."""

import platform
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import torch

from libfs.tables import Table

T = TypeVar("T")

FIVE_CNNS = ["resnet18", "resnet34", "resnet50", "densenet121", "densenet201"]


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
