"""Keeping freed memory in the process, for work on a CPU."""

import ctypes
import functools
import os
import platform

_TRIM_THRESHOLD, _MMAP_MAX = -1, -4


@functools.cache
def keep_freed_memory(device: str) -> None:
    """glibc gives large tensors back to the system, so each step faults them in again.

    The setting holds for the whole process. Users who tune malloc themselves are left alone.
    """
    tuned = any(name.startswith("MALLOC_") for name in os.environ)
    if device == "cpu" and platform.libc_ver()[0] == "glibc" and not tuned:
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
