"""Keeping the memory that a training step frees, for the next step."""

import ctypes
import platform

# From glibc's malloc.h.
_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3
_THREAD_HEAP_BYTES = 64 * 2**20
_LARGEST_MMAP_THRESHOLD = 32 * 2**20


def keep_freed_memory() -> None:
    """For a process that does nothing but train, on a thread other than its first.

    glibc unmaps such a thread's heaps as they empty, which is after every step, and the next step
    then faults every page in again. It keeps them if it is to keep a whole heap's worth spare.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TOP_PAD, _THREAD_HEAP_BYTES)
        # Any setting stops glibc from raising this by itself.
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_MMAP_THRESHOLD)
