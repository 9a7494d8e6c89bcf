"""Memory for large results on the CPU."""

import ctypes
import mmap
import sys

import numpy as np

from xploss._core.types import Array

LARGE = 1 << 22
"""Bytes from which NumPy asks the system for huge pages. torch never does, and so takes 512
times the page faults, which cost more than most losses."""

_LINE = 64


def raw(size: int) -> Array:
    """`size` bytes that start on a cache line."""
    block = np.empty(size + _LINE, np.uint8)
    start = -block.ctypes.data % _LINE
    return block[start : start + size]


def advised(fresh: Array) -> Array:
    """Asks for huge pages, as NumPy does, under a contiguous array that another library made."""
    if sys.platform == "linux" and fresh.nbytes >= LARGE:
        skip = -fresh.ctypes.data % mmap.PAGESIZE
        start, size = (
            ctypes.c_void_p(fresh.ctypes.data + skip),
            ctypes.c_size_t(fresh.nbytes - skip),
        )
        ctypes.CDLL(None).madvise(start, size, mmap.MADV_HUGEPAGE)
    return fresh
