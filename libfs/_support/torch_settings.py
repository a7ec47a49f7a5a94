"""Borrowing torch's process-wide settings, so that they are as they were once the last thread has finished."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch

from libfs._support.forks import ForkSafeLock, after_fork

_RANDOM_STATE = ForkSafeLock()


class SharedChange:
    """A change to the whole process that the first thread to enter makes, and the last one to leave undoes.

    If each thread saved and restored the setting, one that came second would save, and restore, the changed value.
    """

    def __init__(self, change: Callable[[], AbstractContextManager[Any]]) -> None:
        self._change = change
        self._lock = ForkSafeLock()
        self._users = 0
        self._undo = ExitStack()
        after_fork(self._forget_users)

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._undo.enter_context(self._change())
            self._users += 1

    def __exit__(self, *_error: object) -> None:
        with self._lock:
            self._users = max(0, self._users - 1)
            if self._users == 0:
                self._undo.close()

    def _forget_users(self) -> None:
        self._users = 0
        self._undo.close()


@contextmanager
def _without_tf32() -> Iterator[None]:
    backends: list[Any] = [torch.backends.cudnn.conv, torch.backends.cuda.matmul]  # type: ignore[attr-defined]
    with ExitStack() as undo:
        for backend in backends:
            if backend.fp32_precision == "tf32":
                undo.callback(setattr, backend, "fp32_precision", "tf32")
                backend.fp32_precision = "ieee"
        yield


_FULL_FLOAT32 = SharedChange(_without_tf32)


@contextmanager
def full_float32(device: torch.device) -> Iterator[None]:
    """Keep float32 work on `device` in float32. NVIDIA cards round its convolutions to TF32 unless told not to."""
    with ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(_FULL_FLOAT32)
        yield


@contextmanager
def private_random_state(device: torch.device | None = None) -> Iterator[None]:
    """Undo whatever is drawn from torch's global generator, and from that of a CUDA `device`.

    Threads take turns, since they share those generators. Do not wait inside for a thread that enters too.
    """
    cards = [device] if device is not None and device.type == "cuda" else []
    with _RANDOM_STATE, torch.random.fork_rng(devices=cards):
        yield
