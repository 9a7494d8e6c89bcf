"""Memory for large results on the CPU, where mapping fresh pages costs more than most losses."""

import mmap
import sys
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

from xploss._core.types import Array

LARGE = 1 << 22
"""Bytes from which results get huge pages. torch's own get 512 times the page faults."""

ADVISE_HUGE, _ADVISE_FREE = 14, 8
"""Linux's MADV_HUGEPAGE and MADV_FREE, which a Python built on old headers has no names for."""
_HUGE_PAGE = 1 << 21
_HELD = 1 << 25
"""Bytes up to which a freed block stays this process's own, as it would with ``malloc``."""

SPARE: deque[mmap.mmap] = deque(maxlen=2)
"""The latest blocks to be freed, which a training loop is about to ask for again."""


if sys.platform == "linux":

    def raw(size: int) -> Array:
        """`size` bytes, which may hold anything."""
        block = _spare(size) or _mapped(size)
        owner = np.frombuffer(block, np.uint8)
        weakref.finalize(owner, _release, block).atexit = False
        return owner[:size]

    def _rounded(size: int) -> int:
        return size + -size % _HUGE_PAGE

    def _mapped(size: int) -> mmap.mmap:
        block = mmap.mmap(-1, _rounded(size), mmap.MAP_PRIVATE)
        with suppress(OSError):  # a kernel without huge pages
            block.madvise(ADVISE_HUGE)
        return block

    def _spare(size: int) -> mmap.mmap | None:
        for block in SPARE.copy():
            if size <= len(block) <= _rounded(size + size // 8):
                with suppress(ValueError):  # another thread took it
                    SPARE.remove(block)
                    return block
        return None

    def _release(block: mmap.mmap) -> None:
        with suppress(OSError):
            if len(block) > _HELD:
                block.madvise(_ADVISE_FREE)  # the system takes it back if memory runs short
            SPARE.append(block)

else:

    def raw(size: int) -> Array:
        return np.empty(size, np.uint8)
