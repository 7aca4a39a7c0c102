"""Tuning the C allocator for large tensors."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -3, -4, -8
_LARGEST_KEPT = 384 << 20
"""Larger blocks, such as a 4K frame's feature maps, would leave gigabytes of holes."""


def keep_freed_memory() -> None:
    """Tell glibc, for the rest of this process, to keep freed memory for reuse.

    Faulting a large tensor's pages in again can take longer than the convolution that fills
    them. The command does this for itself; it cannot be undone, so Python callers choose.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_ARENA_MAX, 1)
        if not mallopt(_MMAP_THRESHOLD, _LARGEST_KEPT):  # Older versions allow only 32 MiB.
            mallopt(_MMAP_MAX, 0)
