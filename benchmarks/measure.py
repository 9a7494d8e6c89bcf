"""Clocks and memory gauges."""

import ctypes
import gc
import math
import random
import re
import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.contestants import Contestant
from xploss._backends import pages

_LONG = 0.15
"""Seconds from which one call is a fair sample, whatever ran before it."""


class Effort(NamedTuple):
    rounds: int
    batch_seconds: float
    """A contestant's turn in a round repeats its call for about this long."""
    copy_bytes: int
    """The size of the buffer that measures the copy rate."""
    memory: bool = True
    """Whether to measure peak memory, which takes one more call."""


def _wall_seconds(contestant: Contestant, calls: int) -> float:
    run, wait = contestant.run, contestant.wait or (lambda _: None)
    start = time.perf_counter()
    for _ in range(calls - 1):
        run()
    wait(run())
    return time.perf_counter() - start


def _cuda_seconds(contestant: Contestant, calls: int) -> float:
    spans = []
    # Restoring must stay off the clock, so each call that needs it gets events of its own.
    for repeats in [1] * calls if contestant.restore else [calls]:
        if contestant.restore:
            contestant.restore()
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(repeats):
            contestant.run()
        end.record()
        spans.append((start, end))
    torch.cuda.synchronize()
    return float(sum(start.elapsed_time(end) for start, end in spans)) / 1e3


def seconds(contestants: Mapping[str, Contestant], device: str, effort: Effort) -> dict[str, float]:
    """The median time of a call. Contestants take turns, so that drift hits all alike."""
    samples: dict[str, list[float]] = {name: [] for name in contestants}
    order = random.Random(0)
    for _ in range(effort.rounds):
        for name in order.sample(list(contestants), len(contestants)):
            contestant = contestants[name]
            clock = _cuda_seconds if device == "cuda" and not contestant.wait else _wall_seconds
            if min(samples[name], default=0) > _LONG:
                samples[name].append(clock(contestant, 1))
                continue
            # This call also outlasts the spinning threads of the contestant before.
            estimate = clock(contestant, 1)
            calls = math.ceil(effort.batch_seconds / min([estimate, *samples[name]]))
            samples[name].append(clock(contestant, calls) / calls)
    return {name: statistics.median(times) for name, times in samples.items()}


def copy_rate(device: str, effort: Effort) -> float:
    """Bytes read plus bytes written per second, by a copy on all of torch's threads."""
    source = torch.rand(effort.copy_bytes // 4, device=device)
    sink = torch.zeros_like(source)
    copy = Contestant(lambda: (sink.copy_(source),))
    return 2 * source.nbytes / seconds({"copy": copy}, device, effort)["copy"]


def _status_bytes(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)


def _map_from(size: int) -> None:
    """Has glibc map each block of `size` bytes or more on its own."""
    trim_threshold, mmap_threshold = -1, -3
    with suppress(OSError):
        mallopt = ctypes.CDLL("libc.so.6").mallopt
        mallopt(mmap_threshold, size)
        mallopt(trim_threshold, 2 * size)


@contextmanager
def prompt_release() -> Iterator[None]:
    """Freed arrays go back to the system at once, so resident memory is live memory. Slow."""
    _map_from(2**17)
    try:
        yield
    finally:
        _map_from(2**25)  # the limit that glibc's own adjustment climbs towards


def _resident_peak(contestant: Contestant) -> int | None:
    try:
        # Freed memory that an allocator still holds would be reused without showing.
        pages.SPARE.clear()
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except OSError:
        return None
    before = _status_bytes("VmRSS")
    results = contestant.run()
    peak = _status_bytes("VmHWM")
    del results
    return max(peak - before, 0)


def peak_bytes(contestant: Contestant, device: str) -> int | None:
    """The most memory that one call adds, results included. None if the system cannot say."""
    if contestant.planned_bytes:
        return contestant.planned_bytes()
    if contestant.restore:
        contestant.restore()
    gc.collect()
    if device == "cpu":
        return _resident_peak(contestant)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    contestant.run()
    return int(torch.cuda.max_memory_allocated() - before)
