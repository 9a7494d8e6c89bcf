"""Shares a kernel's parts among threads, in machine code that never needs the GIL.

The caller starts at once, and does whatever the others have not taken by the time they wake.
So a thread that is slow, busy or lost in a fork costs nothing but its help.

A *team* is a function ``team(work, job, 0, 0)`` that calls ``work(job)`` on the caller and on
other threads. OpenMP's ``GOMP_parallel`` is one. Told a number, it would end its other threads.
"""

import ctypes
import os
from functools import cache
from typing import Any

from llvmlite import ir

from xploss._kernels.cpu import jit
from xploss._kernels.cpu.builder import I64, Builder, Word

_MOST = 256
"""Threads in a team."""
_LOOKS = 400
"""How often an idle worker looks for work before it sleeps: about a tenth of a millisecond."""
_YIELD = "SwitchToThread" if os.name == "nt" else "sched_yield"
_LINE = 8
"""Words in a cache line."""
_MODES = 16
"""Words that hold a ``fenv_t``."""

# The words of a job, which the floating-point modes and a line for each thread's cursor follow.
_KERNEL, _GEOMETRY, _ARGUMENTS, _PARTS, _THREADS, _ARRIVED, _CALLERS_MODES = range(7)
_CURSORS = _CALLERS_MODES + _MODES
# The words of the pool, which a lock and an "asleep" flag for each worker follow.
_TAKEN, _WORK, _JOB, _SEATS, _FINISHED, _STARTED, _WORKERS = range(7)
_POOL = _WORKERS + 2 * _MOST


def _emit_work(module: Any, name: str) -> None:
    """Each thread has a range of the parts, and then helps with the others' ranges."""
    b = Builder(module, f"{name}_work", 1)
    (job,), own_modes = b.arguments, b.words(_MODES)
    threads, seat = job[_THREADS], job.at(_ARRIVED).change("add", 1)
    with b.if_then(seat >= threads):
        b.finish()
    b.run("fegetenv", own_modes)
    b.run("fesetenv", job.at(_CALLERS_MODES))  # XLA's threads flush subnormals, and others do not
    with b.range(seat, seat + threads) as turn, b.forever() as leave_if:
        owner = turn % threads
        part = job.at(owner * _LINE + _CURSORS).change("add", 1)
        leave_if(part >= job[_PARTS] * (owner + 1) // threads)
        job[_KERNEL](job[_GEOMETRY], job[_ARGUMENTS], part, part + 1)
    b.run("fesetenv", own_modes)
    b.finish()


def _emit_spread(module: Any, name: str) -> None:
    b = Builder(module, name, 6)
    *fields, threads, team = b.arguments
    threads = threads.min(_MOST)
    job = b.words(threads * _LINE + _CURSORS)
    for index, field in enumerate((*fields, threads, b.word(0))):
        job[index] = field
    b.run("fegetenv", job.at(_CALLERS_MODES))
    with b.range(0, threads) as owner:
        job[owner * _LINE + _CURSORS] = fields[_PARTS] * owner // threads
    team(b.address(f"{name}_work"), job, 0, 0)
    b.finish()


def _wake(b: Builder, worker: Word) -> None:
    with b.if_then(worker.at(1).change("xchg", 0) == 1):
        b.run("PyThread_release_lock", worker[0])


def _emit_worker(module: Any, name: str) -> None:
    b = Builder(module, f"{name}_worker", 1)
    (worker,), pool = b.arguments, b.address(f"{name}_pool")
    seats, idle = pool.at(_SEATS), b.words(1)
    with b.forever():
        idle[0] = 0
        with b.forever() as leave_if:
            free = seats.read()
            with b.if_then(free > 0), b.if_then(seats.replace(free, free - 1)):
                pool[_WORK](pool[_JOB])
                pool.at(_FINISHED).change("add", 1)
                idle[0] = 0
            idle[0] += 1
            leave_if(idle[0] > _LOOKS)
            b.run(_YIELD)
        worker.at(1).change("xchg", 1)
        with b.if_then(seats.read() > 0):  # posted just before the flag was up
            _wake(b, worker)
        b.run("PyThread_acquire_lock", worker[0], 1)
    b.finish()


def _emit_team(module: Any, name: str) -> None:
    b = Builder(module, f"{name}_team", 4)
    (work, job, *_), pool = b.arguments, b.address(f"{name}_pool")
    threads = job[_THREADS]
    with b.if_then(b.not_(pool.at(_TAKEN).replace(0, 1))):  # the workers have another job
        b.finish(work(job))
    pool[_WORK], pool[_JOB], pool[_FINISHED] = work, job, 0
    pool.at(_SEATS).change("xchg", threads - 1)
    with b.range(0, threads - 1) as index:
        worker = pool.at(index * 2 + _WORKERS)
        with b.if_then(index == pool[_STARTED]):
            worker[0], pool[_STARTED] = b.run("PyThread_allocate_lock"), index + 1
            b.run("PyThread_acquire_lock", worker[0], 1)
            b.run("PyThread_start_new_thread", b.address(f"{name}_worker"), worker)
        _wake(b, worker)
    work(job)
    joined = threads - 1 - pool.at(_SEATS).change("xchg", 0)
    with b.forever() as leave_if:
        leave_if(pool.at(_FINISHED).read() == joined)
        b.run(_YIELD)
    pool.at(_TAKEN).change("xchg", 0)
    b.finish()


def _emit(module: Any, name: str) -> None:
    words = ir.ArrayType(I64, _POOL)
    ir.GlobalVariable(module, words, f"{name}_pool").initializer = words(None)
    for emit in (_emit_work, _emit_spread, _emit_worker, _emit_team):
        emit(module, name)


@cache
def symbols() -> tuple[str, str]:
    """The names of ``spread(kernel, geometry, arguments, parts, threads, team)`` and our team."""
    name = jit.load("threads", _emit)
    pool = jit.address(f"{name}_pool")
    if hasattr(os, "register_at_fork"):  # threads do not survive one
        os.register_at_fork(after_in_child=lambda: ctypes.memset(pool, 0, 8 * _POOL))
    return name, f"{name}_team"
