"""The processor as torch offers it: its fast library, and worker threads that divide its cores among them."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("architecture") == "x86_64"
# More streams than this queue for the interpreter lock, and each holds a batch's working memory.
_MAX_STREAMS = 8


def stream_count(jobs: int) -> int:
    return max(1, min(torch.get_num_threads(), _MAX_STREAMS, jobs))


@contextmanager
def cpu_streams(count: int) -> Iterator[ThreadPoolExecutor]:
    """Small independent jobs, one per core, outrun one job spread over all cores. The caller's settings stay."""
    cores = torch.get_num_threads()
    started = threading.Barrier(count + 1)

    def take_share_of_cores() -> None:
        torch.get_num_threads()  # torch sets a thread up on first use, which would undo the next line
        torch.set_num_threads(max(1, cores // count))
        started.wait()

    pool = ThreadPoolExecutor(count, "libfs", take_share_of_cores)
    try:
        try:
            for _ in range(count):
                pool.submit(int)
            started.wait()
        except BaseException:
            started.abort()
            raise
        finally:
            torch.set_num_threads(cores)  # the workers' calls also changed the default for new threads
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
