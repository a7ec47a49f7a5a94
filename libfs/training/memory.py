"""Keeping freed memory between training steps."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# The numbers of glibc's `mallopt` settings.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4


@contextmanager
def reusing_memory() -> Iterator[None]:
    """glibc returns each large tensor to the system, and faulting it in again can take half of a CPU step.

    Afterwards the settings are those that glibc drifts to by itself under such work, since none can be read back.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        for setting, value in ((_MMAP_MAX, 2**16), (_MMAP_THRESHOLD, 2**25), (_TRIM_THRESHOLD, 2**26)):
            libc.mallopt(setting, value)
        libc.malloc_trim(0)
