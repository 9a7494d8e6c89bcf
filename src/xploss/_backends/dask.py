"""Dask arrays. Each chunk is one task on NumPy's kernels, and their summaries merge in a tree."""

import math
import uuid
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import array_api_compat.dask.array
import dask
import dask.array as da
import numpy as np

from xploss._backends import blocks, summaries
from xploss._backends.base import Backend
from xploss._backends.numpy import NUMPY
from xploss._backends.prepare import prepare
from xploss._backends.summaries import Form
from xploss._core.call import (
    BATCH,
    EVERYTHING,
    KEPT,
    ROW,
    Call,
    Definition,
    Values,
    Wanted,
    streams,
)
from xploss._core.engine import STATE, EngineName, engine, note
from xploss._core.types import Array

_DEFINITIONS: dict[str, Definition] = {}
"""A worker keeps the first copy of each, because recordings are cached by identity."""


@cache
def _key(definition: Definition) -> str:
    return uuid.uuid4().hex


class _Task(NamedTuple):
    """What runs on each chunk."""

    key: str
    call: Call
    engine: EngineName
    numbers: Values
    names: tuple[str, ...]

    def _run(self, function: Callable[[Call, Values], Array], chunks: tuple[Array, ...]) -> Array:
        call = self.call._replace(
            definition=_DEFINITIONS.setdefault(self.key, self.call.definition)
        )
        given = self.numbers | dict(zip(self.names, map(np.asarray, chunks), strict=True))
        operands = {slot.name: given[slot.name] for slot in call.frame.slots}
        call = blocks.narrowed(call, operands)
        with engine(self.engine), blocks.located("its Dask chunk"):
            return function(call, operands)

    def value(self, *chunks: Array) -> Array:
        def evaluate(call: Call, operands: Values) -> Array:
            return NUMPY.checked(call, operands, NUMPY.outputs(call, operands, Wanted())[0])

        return self._run(evaluate, chunks)

    def summary(self, *chunks: Array) -> Array:
        """It starts with an axis of size 1 for each that is reduced."""
        found = self._run(partial(summaries.gather, NUMPY), chunks)
        return found[(None,) * self.call.frame.roles.count(BATCH)]


def _same(x: Array, axis: Any, keepdims: bool) -> Array:
    return x


def _on_numpy(function: Callable[..., Array], form: Form, *arrays: Array) -> Array:
    return NUMPY.on_summaries(function, form, *arrays)


def _fold(form: Form, x: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
    stacked = x.reshape(math.prod(x.shape[: len(axis)]), *x.shape[len(axis) :])
    return _on_numpy(summaries.fold, form, stacked)[(None,) * (len(axis) * keepdims)]


def _chunkwise(call: Call, operands: Values, whole: int) -> tuple[_Task, list[Any]]:
    """The task, and `da.blockwise`'s arguments, with the axes in `whole` in one piece."""
    frame, arguments = call.frame, []
    arrays = {k: x for k, x in operands.items() if isinstance(x, da.Array)}
    arrays |= blocks.aligned(call, operands)
    for x in arrays.values():
        axes = tuple(range(x.ndim))
        arguments += [x.rechunk(dict.fromkeys(frame.axes(whole), -1)) if axes else x, axes]
    numbers = {name: x for name, x in operands.items() if name not in arrays}
    note(call.definition.name, "dask", "each chunk runs as NumPy arrays do, once it is computed")
    return _Task(_key(call.definition), call, STATE.get().engine, numbers, tuple(arrays)), arguments


def _blockwise(
    call: Call, task: Callable[..., Array], axes: tuple[int, ...], *arguments: Any, **options: Any
) -> Array:
    meta = np.empty((0,) * len(axes), call.dtype)
    name = f"{call.definition.name}-{uuid.uuid4().hex}"
    return da.blockwise(task, axes, *arguments, name=name, meta=meta, concatenate=True, **options)


def _scalars(finish: Callable[[Array], Any], summary: Array) -> Any:
    """A lazy number, or a named tuple of them if `finish` gives that."""
    like = finish(np.zeros((*(1 for _ in summary.shape[:-1]), summary.shape[-1]), summary.dtype))
    found = dask.delayed(finish)(summary)
    if not hasattr(like, "_make"):
        return da.from_delayed(found, (), like.dtype)
    return like._make(da.from_delayed(found[i], (), x.dtype) for i, x in enumerate(like))


class Dask(Backend):
    def _prepare(self, definition: Definition, arguments: Values) -> tuple[Call, Values]:
        for name, x in arguments.items():
            if not isinstance(x, da.Array):
                continue
            if math.isnan(x.size):
                raise ValueError(
                    f"{definition.name}: {name} has chunks of unknown size, so its shape cannot "
                    f"be checked. Pass {name}.compute_chunk_sizes()."
                )
            if isinstance(x._meta, np.ma.MaskedArray):
                raise TypeError(
                    f"{definition.name}: {name} holds masked arrays, whose mask would be lost. "
                    f"Pass da.ma.getdata({name}), with mask=~da.ma.getmaskarray({name})."
                )
        return prepare(self, definition, arguments)

    def evaluate(self, definition: Definition, arguments: Values) -> Array:
        call, operands = self._prepare(definition, arguments)
        frame, lazy = call.frame, [x for x in operands.values() if self.owns(x)]
        if not all(isinstance(x._meta, np.ndarray) for x in lazy):
            return super().evaluate(definition, arguments)
        removed = frame.axes(~frame.result & ~ROW)
        split = any(
            x.numblocks[a] > 1 for x in blocks.aligned(call, operands).values() for a in removed
        )
        if split and streams(definition):
            return self.on_summaries(summaries.finish, *self._summary(call, operands))
        task, chunks = _chunkwise(call, operands, EVERYTHING & ~frame.result)
        return _blockwise(call, task.value, frame.axes(frame.result), *chunks)

    def summarise(self, definition: Definition, arguments: Values) -> tuple[Form, Array]:
        return self._summary(*self._prepare(definition, arguments))

    def _summary(self, call: Call, operands: Values) -> tuple[Form, Array]:
        frame, form = call.frame, summaries.form(call)
        task, chunks = _chunkwise(call, operands, ROW)
        batch, last = frame.axes(BATCH), len(frame.shape)
        parts = _blockwise(
            call,
            task.summary,
            (*batch, *frame.axes(KEPT), last),
            *chunks,
            adjust_chunks=dict.fromkeys(batch, 1),
            new_axes={last: sum(form.widths)},
        )
        if not batch:
            return form, parts
        axis = tuple(range(len(batch)))
        meta = np.empty((0,) * (parts.ndim - len(batch)), call.dtype)
        fold = partial(_fold, form)
        return form, da.reduction(
            parts, _same, fold, axis, dtype=call.dtype, name="merge", meta=meta
        )

    def on_summaries(self, function: Callable[..., Any], form: Form, *arrays: Array) -> Array:
        task, axes = partial(_on_numpy, function, form), tuple(range(arrays[0].ndim))
        kept = axes if function is not summaries.finish else () if form.combined else axes[:-1]
        if not kept:
            return _scalars(task, *arrays)
        arguments = [item for x in arrays for item in (x.rechunk({-1: -1}), axes)]
        meta = np.empty((0,) * len(kept), arrays[0].dtype)
        return da.blockwise(
            task, kept, *arguments, token=function.__name__, meta=meta, concatenate=True
        )


DASK = Dask(array_api_compat.dask.array)
