"""Keeping the memory that a training step frees, for the next step."""

import ctypes
import platform

# From glibc's malloc.h.
_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3
_THREAD_HEAP_BYTES = 64 * 2**20
_LARGEST_MMAP_THRESHOLD = 32 * 2**20


def keep_freed_memory() -> None:
    """For a process that does nothing but train.

    glibc gives back what a step frees, more or less of it by the luck of the heap's layout, and the
    next step faults those pages in again. Told to leave a whole heap spare, it keeps a thread's.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TOP_PAD, _THREAD_HEAP_BYTES)
        # Any setting stops glibc from raising this by itself.
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_MMAP_THRESHOLD)
