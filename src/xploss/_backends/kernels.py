"""Kernels on the arrays of a library that lends them its memory: NumPy or torch."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from xploss._backends.arrays import ArrayAxes, Arrays
from xploss._compiler.asides import Pause, pause, unrolled
from xploss._compiler.record import Recording, record
from xploss._core.call import ENTRIES, ROW, Call, Values, Wanted
from xploss._core.types import Array
from xploss._kernels.plan import Plan, Run, View

if TYPE_CHECKING:
    from xploss._backends.base import Backend

DEVICES = {"cpu": ("numba", "xploss._kernels.cpu"), "cuda": ("triton", "xploss._kernels.cuda")}
"""For each type of device: the path's name, and the module that compiles for it."""
PROCESS = os.getpid()
"""The one that imported xploss. Any other is a fork of it."""


def linked(
    backend: Backend,
    call: Call,
    wanted: Wanted,
    operands: Values,
    guarded: bool = False,
    recording: Recording | None = None,
) -> Run:
    """A function of any operands that lie in memory as these do. See `Plan` for the rest."""
    arrays = [operands[slot.name] for slot in wanted.slots(call.frame)]
    views = tuple([backend.view(x) if backend.owns(x) else None for x in arrays])
    return _linked(backend, call, wanted, views, backend.device(arrays[0]), guarded, recording)


def _kind(place: Any) -> str:
    return "cpu" if place is None else str(place.type)


@lru_cache(maxsize=1024)
def _linked(
    backend: Backend,
    call: Call,
    wanted: Wanted,
    views: tuple[View | None, ...],
    place: Any,
    guarded: bool,
    recording: Recording | None,
) -> Run:
    length = call.frame.measure("size", ROW)
    recording = unrolled(recording or record(call, wanted), length, call.dtype)
    if cut := pause(recording):
        before = _linked(backend, call, wanted, views, place, False, cut.before)
        return _paused(backend, call, wanted, place, before, cut)
    device: Any = import_module(DEVICES[_kind(place)][1])
    run: Run = device.link(
        Plan(call, wanted, views, device, guarded, recording), backend.memory(place)
    )
    return run


def _paused(
    backend: Backend, call: Call, wanted: Wanted, place: Any, before: Run, cut: Pause
) -> Run:
    from xploss._backends.numpy import NUMPY  # which is built on this module

    frame, (function, role, each) = call.frame, cut.work
    sorter = NUMPY if _kind(place) == "cpu" else backend
    axes = ArrayAxes(Arrays(sorter, call.dtype, place), frame, role)
    shapes = [frame.aligned(output.span) for output in cut.before.outputs]
    slot = cut.result._replace(shape=frame.aligned(cut.result.span))
    later = call._replace(frame=frame._replace(slots=(*frame.slots, slot)))
    afters: dict[View, Run] = {}

    def run(operands: Values, into: Sequence[Array] | None = None) -> Sequence[Array]:
        arrays = before(operands)
        lent = arrays if sorter is backend else map(np.from_dlpack, arrays)
        arguments = [x.reshape(shape) for x, shape in zip(lent, shapes, strict=True)]
        with sorter.quiet():
            found = axes.aside(function, *arguments, each=each)
        found = found if sorter is backend else backend.adopt(found, arrays[0])
        operands, view = operands | {slot.name: found}, backend.view(found)
        if view not in afters:
            afters[view] = linked(backend, later, wanted, operands, recording=cut.after)
        return afters[view](operands, into)

    return run


def checking(backend: Backend, call: Call, wanted: Wanted, operands: Values) -> Run:
    """`linked`, for readable arrays. It raises if an operand is outside its domain."""
    frame = call.frame
    if not any(s.shape is not None and s.name in call.definition.domains for s in frame.slots):
        return linked(backend, call, wanted, operands)
    probe, scalar = frame.result == ENTRIES, not frame.extent(frame.result)
    unchecked = linked(backend, call, wanted._replace(probe=probe), operands)

    def run(operands: Values) -> Sequence[Array]:
        found = unchecked(operands)
        total = found[-1] if probe else found[0]
        if math.isnan(total.item()) if probe or scalar else backend.is_nan(total):
            with backend.quiet():
                backend.diagnose(call, operands)
        return found[:-1] if probe else found

    return run
