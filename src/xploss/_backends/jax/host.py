"""Calls the CPU kernels from inside an XLA program, on XLA's own buffers.

XLA's CPU backend writes out every array that a formula shares or selects from, so a careful
formula costs it several sweeps where a kernel takes one.
"""

import atexit
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from xploss._backends import pages
from xploss._backends.jax.shards import is_alone
from xploss._backends.numpy import plan
from xploss._compiler.graph import ARITHMETIC, ordered
from xploss._compiler.record import record
from xploss._core.call import BATCH, Call, Values, Wanted
from xploss._core.types import Array
from xploss._kernels.layout import dense_strides

_LARGE = 1 << 14
"""Elements from which a kernel makes up for the trip through Python."""


def suits(call: Call, operands: Values) -> bool:
    """With several devices, XLA would gather a sharded array to feed the kernel."""
    shape = call.frame.shape
    return (
        all(isinstance(n, int) for n in shape)
        and math.prod(shape) >= _LARGE
        and jax.default_backend() == "cpu"
        and all(is_alone(x) for x in operands.values() if isinstance(x, jax.Array))
    )


def _serves(call: Call, wanted: Wanted) -> bool:
    """XLA sums plain arithmetic as it goes, as fast as a kernel."""
    if wanted.slopes:
        return set(wanted.slopes) <= call.frame.dense()
    nodes = ordered(record(call, wanted).simplified)
    return any(node.span & BATCH and node.op not in (*ARITHMETIC, "input") for node in nodes)


def aligned(call: Call, wanted: Wanted, outputs: list[Array]) -> list[Array]:
    """XLA's `outputs`, in the shapes that `evaluate` gives."""
    shapes = (call.frame.aligned(output.span) for output in record(call, wanted).outputs)
    return list(map(jax.numpy.broadcast_to, outputs, shapes))


def evaluate(
    call: Call, wanted: Wanted, stored: Values, otherwise: Callable[[], list[Array]]
) -> list[Array]:
    """The outputs, in the frame's rank. A program for another platform gets `otherwise`."""

    def xla() -> list[Array]:
        return aligned(call, wanted, otherwise())

    if not _serves(call, wanted):
        return xla()
    return list(jax.lax.platform_dependent(cpu=partial(_swept, call, wanted, stored), default=xla))


def _swept(call: Call, wanted: Wanted, stored: Values) -> list[Array]:
    frame, outputs = call.frame, record(call, wanted).outputs
    names = [slot.name for slot in frame.slots]
    arrays = [stored[name] for name in names]
    layouts = tuple((x.dtype, x.shape, _strides(x)) for x in arrays)
    run = plan(call, wanted, layouts).run
    blanks = [
        jax.ShapeDtypeStruct(frame.extent(span), stored[like].dtype if like else call.dtype)
        for _, span, like in outputs
    ]

    def sweep(_: Any, results: list[Any], *buffers: Any) -> None:
        into = [pages.advised(np.asarray(buffer)) for buffer in results]
        found = run(dict(zip(names, map(np.asarray, buffers), strict=True)), into)
        for result, x in zip(into, found, strict=True):
            if x is not result:
                result[...] = x

    _drain_at_exit()
    found = buffer_callback(sweep, blanks, vmap_method="sequential")(*arrays)
    return [
        x.reshape(frame.aligned(output.span)).astype(call.dtype)
        for x, output in zip(found, outputs, strict=True)
    ]


@cache
def _drain_at_exit() -> None:
    """A program that called into Python while it was shutting down would abort the process."""
    # XLA runs a device's programs in order, so wait for one that is queued behind them all.
    last = buffer_callback(lambda *_: None, jax.ShapeDtypeStruct((), np.float32))
    atexit.register(lambda: jax.jit(last)().block_until_ready())


def _strides(x: Array) -> tuple[int, ...]:
    return tuple(x.dtype.itemsize * step for step in dense_strides(x.shape, range(x.ndim)))
