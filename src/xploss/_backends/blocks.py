"""Runs a call on one block of its operands at a time, so that each is read from disk once."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from xploss._backends import summaries
from xploss._core.call import BATCH, ENTRIES, KEPT, ROW, Call, Values, streams
from xploss._core.types import Array

if TYPE_CHECKING:
    from xploss._backends.base import Backend

BLOCK = 1 << 21
"""Elements in a block of a memory map."""


def aligned(call: Call, operands: Values) -> Values:
    """The operands that have axes, with the frame's rank."""
    return {s.name: operands[s.name].reshape(s.shape) for s in call.frame.slots if s.shape}


def narrowed(call: Call, blocks: Values) -> Call:
    """The same call on `blocks` of its `aligned` operands."""
    frame = call.frame
    slots = tuple(s._replace(shape=blocks[s.name].shape) if s.shape else s for s in frame.slots)
    shape = np.broadcast_shapes(frame.aligned(ROW), *(slot.shape or () for slot in slots))
    return call._replace(frame=frame._replace(shape=shape, slots=slots))


@contextmanager
def located(block: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{error} That position counts from the start of {block}.") from None


def suits(call: Call, arguments: Values) -> bool:
    """Whether `call` reduces large memory maps."""
    frame = call.frame
    return (
        math.prod(frame.shape) > BLOCK
        and any(isinstance(x, np.memmap) for x in arguments.values())
        and frame.result != ENTRIES
        and BATCH in frame.roles
        and streams(call.definition)
    )


def _places(call: Call, first: Array) -> Iterator[tuple[slice, ...]]:
    """Blocks of whole rows, in the order in which `first` lies in memory."""
    frame = call.frame
    steps, room = list(frame.shape), max(1, BLOCK // frame.measure("size", ROW))
    order = sorted(range(len(steps)), key=lambda axis: abs(first.strides[axis]))
    for axis in (axis for axis in order if frame.roles[axis] != ROW):
        steps[axis] = min(steps[axis], room)
        room //= steps[axis]
    for starts in product(*(range(0, frame.shape[a], steps[a]) for a in reversed(order))):
        start = dict(zip(reversed(order), starts, strict=True))
        yield tuple(slice(start[axis], start[axis] + step) for axis, step in enumerate(steps))


def gather(backend: Backend, call: Call, operands: Values) -> Array:
    """`xploss._backends.summaries.gather`, for NumPy arrays."""
    frame, form, arrays = call.frame, summaries.form(call), aligned(call, operands)
    total = np.empty((*frame.extent(KEPT), sum(form.widths)), call.dtype)
    for place in _places(call, arrays[frame.slots[0].name]):
        blocks = {
            name: x[tuple(at if n > 1 else slice(1) for at, n in zip(place, x.shape, strict=True))]
            for name, x in arrays.items()
        }
        with located(f"the block at {[at.start for at in place]}"):
            part = summaries.gather(backend, narrowed(call, blocks), operands | blocks)
        kept = tuple(place[axis] for axis in frame.axes(KEPT))
        if any(place[axis].start for axis in frame.axes(BATCH)):
            part = backend.on_summaries(summaries.merge, form, total[kept], part)
        total[kept] = part
    return total
