"""Keeping libfs usable in a forked process, which inherits its parent's locks and pools but none of its threads."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from functools import cache

_OMP_PAUSE_SOFT = 1


def after_fork(reset: Callable[[], object]) -> None:
    """Call `reset` in each process that is forked from this one."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=reset)


class ForkSafeLock:
    """A reentrant lock that a forked process finds open, though a thread of its parent held it."""

    def __init__(self) -> None:
        self._renew()
        after_fork(self._renew)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_error: object) -> None:
        self._lock.release()

    def _renew(self) -> None:
        self._lock = threading.RLock()


@cache
def keep_openmp_usable_after_forks() -> None:
    """GNU OpenMP, on which torch runs on Linux, waits for ever in a forked process for its parent's threads.

    So those threads end just before each fork. Both processes start new ones when they next need them.
    """
    import torch

    if sys.platform != "linux":
        return
    end_threads = getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None)
    if end_threads is None:  # before OpenMP 5, the only way out is to need no threads
        after_fork(lambda: torch.set_num_threads(1))
    else:
        os.register_at_fork(before=lambda: end_threads(_OMP_PAUSE_SOFT))
