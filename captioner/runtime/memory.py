"""Keeping freed memory in the process, for work on a CPU."""

import ctypes
import os
import platform
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """glibc gives large tensors back to the system, so each step faults them in again.

    The setting holds for the whole process, so only our own commands make it. Users who tune
    malloc themselves, and machines with a GPU, are left alone.
    """
    tuned = any(name.startswith("MALLOC_") for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not tuned and not Path("/dev/nvidiactl").exists():
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
