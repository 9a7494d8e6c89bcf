"""A call's statistics as one array, which merges with others and finishes to the call's value.

A *summary* has the axes that the call keeps, and a last one along which the statistic's values
lie end to end. Each takes one place there, or one for each class.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

from xploss._backends.arrays import ArrayAxes, Arrays
from xploss._compiler.graph import Node
from xploss._compiler.record import record
from xploss._core.call import BATCH, KEPT, ROW, Call, Frame, Space, Values, Wanted
from xploss._core.statistics import Statistic, filled, leaves, merged
from xploss._core.types import Array

if TYPE_CHECKING:
    from xploss._backends.base import Backend

WANTED = Wanted(statistics=True)


class Form(NamedTuple):
    """How to read a summary."""

    state: Any
    """The statistic's type."""
    widths: tuple[int, ...]
    combined: bool
    """Whether finishing leaves one number for all the kept positions."""
    mode: str
    choices: tuple[tuple[str, Any], ...]

    def split(self, summary: Array) -> Values:
        names, ends = dict(leaves(self.state())), accumulate(self.widths)
        places = zip(names, self.widths, ends, strict=True)
        return {name: summary[..., end - width : end] for name, width, end in places}

    def read(self, summary: Array) -> Statistic:
        return filled(self.state(), self.split(summary))


def _sized_as(name: str) -> str:
    return name.replace(".carry", ".value")


def form(call: Call) -> Form:
    frame, state = call.frame, record(call, WANTED).state
    spans = {name: getattr(x, "span", 0) for name, x in leaves(state)}
    widths = tuple(frame.measure("size", spans[_sized_as(name)] & ROW) for name in spans)
    return Form(type(state), widths, not frame.result & KEPT, frame.mode, frame.choices)


@cache
def _jitted(function: Callable[..., Any]) -> Any:
    import jax

    return jax.jit(function, static_argnums=(0, 1), inline=True)


def run(backend: Backend, function: Callable[..., Any], static: Any, *arrays: Array) -> Any:
    """``function(backend, static, *arrays)``, whose many small steps are one program on JAX."""
    with backend.quiet():
        return (_jitted(function) if backend.name == "jax" else function)(backend, static, *arrays)


def _namespace(backend: Backend, summary: Array) -> Arrays:
    return Arrays(backend, backend.dtype_name(summary), backend.device(summary))


def joined(backend: Backend, state: Statistic, like: Array) -> Array:
    """The summary of `state`. A Python number becomes an array like its sum's, or `like`."""
    xp, values = backend.xp, dict(leaves(state))
    arrays = {name: x for name, x in values.items() if not isinstance(x, int | float)}
    parts = [
        x if name in arrays else xp.full_like(arrays.get(_sized_as(name), like), x)
        for name, x in values.items()
    ]
    return xp.concat(parts, axis=-1)


def _pack(backend: Backend, call: Call, *arrays: Array) -> Array:
    xp, frame, recording = backend.xp, call.frame, record(call, WANTED)
    found = {}
    for (node, span, _), x in zip(recording.outputs, arrays, strict=True):
        roles = [frame.roles[axis] for axis in frame.axes(span)]
        found[node] = xp.moveaxis(x, roles.index(ROW), -1) if span & ROW else x[..., None]
    state = {k: found[x] if isinstance(x, Node) else x for k, x in leaves(recording.state)}
    return joined(backend, filled(recording.state, state), next(iter(found.values()))[..., :1])


def gather(backend: Backend, call: Call, operands: Values) -> Array:
    arrays = backend.outputs(call, operands, WANTED)
    return backend.checked(call, operands, run(backend, _pack, call, *arrays))


def merge(backend: Backend, form: Form, a: Array, b: Array) -> Array:
    return joined(backend, merged(_namespace(backend, a), form.read(a), form.read(b)), a)


def fold(backend: Backend, form: Form, summaries: Array) -> Array:
    """Merge along the first axis, in pairs."""
    while (half := summaries.shape[0] // 2) > 0:
        pairs = merge(backend, form, summaries[:half, ...], summaries[half : 2 * half, ...])
        summaries = backend.xp.concat([pairs, summaries[2 * half :, ...]], axis=0)
    return summaries[0, ...]


def clear(backend: Backend, form: Form, summary: Array) -> Array:
    """The summary of no samples, with the same options."""
    parts, blank = form.split(summary), dict(leaves(form.state()))
    cleared = [
        x if name.endswith(".setting") else backend.xp.full_like(x, blank[name])
        for name, x in parts.items()
    ]
    return backend.xp.concat(cleared, axis=-1)


def finish(backend: Backend, form: Form, summary: Array) -> Any:
    xp, kept = _namespace(backend, summary), tuple(summary.shape[:-1])
    frame = Frame((*kept, max(form.widths)), (*(KEPT for _ in kept), ROW), (), KEPT, form.mode)
    columns, batch, row = (ArrayAxes(xp, frame, role) for role in (KEPT, BATCH, ROW))
    space = Space(xp, columns, batch, row, form.mode, {}, dict(form.choices))
    result = form.read(summary).finish(space)

    def shaped(x: Array) -> Array:
        return xp.reshape(x, kept) if kept and not form.combined else xp.reshape(x, ())[()]

    return result._make(map(shaped, result)) if hasattr(result, "_make") else shaped(result)
