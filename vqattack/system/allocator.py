"""Tuning the C allocator for large tensors."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Tell glibc, for the rest of this process, to keep freed memory for reuse.

    Faulting a large tensor's pages in again can take longer than the convolution that fills
    them. The command does this for itself; it cannot be undone, so Python callers choose.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting, value in {_TRIM_THRESHOLD: 2**31 - 1, _MMAP_MAX: 0, _ARENA_MAX: 1}.items():
            ctypes.CDLL(None).mallopt(setting, value)
