"""Worker threads that divide the processor's cores among them."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

from libfs._support.forks import ForkSafeLock

# More streams than this queue for the interpreter lock, and each holds a batch's working memory.
_MAX_STREAMS = 8
# Held while torch's thread count for new threads is not the user's, so that no other caller takes it for theirs.
_STARTING = ForkSafeLock()


def core_count() -> int:
    """The number of cores that torch may use from this thread."""
    with _STARTING:
        return torch.get_num_threads()


def stream_count(jobs: int) -> int:
    """The number of streams that suits this many independent jobs."""
    return max(1, min(core_count(), _MAX_STREAMS, jobs))


@contextmanager
def cpu_streams(count: int) -> Iterator[ThreadPoolExecutor]:
    """Small independent jobs, one per core, outrun one job spread over all cores. The caller's settings stay."""
    cores = core_count()
    all_started = threading.Barrier(count + 1)

    def take_share_of_cores() -> None:
        torch.get_num_threads()  # torch sets a thread up on first use, which would undo the next line
        torch.set_num_threads(max(1, cores // count))
        all_started.wait()

    pool = ThreadPoolExecutor(count, "libfs", take_share_of_cores)
    try:
        with _STARTING:
            try:
                _start_threads(pool, count)
                all_started.wait()
            except BaseException:
                all_started.abort()
                raise
            finally:
                torch.set_num_threads(cores)  # the workers' calls also changed the count for new threads
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _start_threads(pool: ThreadPoolExecutor, count: int) -> None:
    """A pool starts a thread only for a job that finds none idle."""
    for _ in range(count):
        pool.submit(lambda: None)
