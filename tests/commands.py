"""Commands in processes of their own, forked from a server that has imported torch already."""

import multiprocessing
import os
import resource
import signal

from libfs.cache import store
from libfs.cli import main
from libfs.data import images

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["libfs.model.classifier", "libfs.extractors.models", "libfs.cli"])


def start(log, *arguments, **conditions):
    """Standard error goes to `log`."""
    process = CONTEXT.Process(target=_run, args=(str(log), [str(a) for a in arguments]), kwargs=conditions)
    process.start()
    return process


def finish(log, *arguments, **conditions):
    process = start(log, *arguments, **conditions)
    process.join()
    return process.exitcode, log.read_text()


def _run(log, arguments, flush_seconds=0.03, file_limit=None, spare_memory=None, repeat_until=None, read_only=False):
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    store.FLUSH_SECONDS, images._SETTLED_NANOSECONDS = flush_seconds, 0
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    if spare_memory:
        import psutil

        limit = psutil.Process().memory_info().vms + spare_memory
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
    if read_only:  # root may write anywhere, so answer as the system would for anyone else
        os.access = lambda path, mode, **_: mode != os.W_OK or bool(os.stat(path).st_mode & 0o200)
    while repeat_until and not os.path.exists(repeat_until):
        try:
            main(arguments)
        except SystemExit as stop:
            if stop.code:
                raise
    main(arguments)
