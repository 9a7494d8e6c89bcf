"""Worker threads. numba's own would kill a forked child, such as a data loader's worker."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="xploss")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # threads do not survive a fork


def spread(work: Callable[[int, int], None], parts: int, threads: int) -> None:
    """Call ``work(first, last)`` on ranges that cover `parts`, one range in this thread."""
    own, *others = pairwise(parts * i // threads for i in range(threads + 1))
    futures = []
    try:
        for first, last in others:
            try:
                futures.append(_pool().submit(work, first, last))
            except RuntimeError:  # the interpreter is shutting down
                work(first, last)
        work(*own)
    finally:
        wait(futures)  # even when interrupted: the workers write to the caller's memory
    for future in futures:
        future.result()
