"""NumPy arrays, and whatever NumPy can convert."""

import math
import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from xploss._backends import blocks, kernels, pages, summaries
from xploss._backends.base import KERNEL_DTYPES, Backend
from xploss._backends.linear.sweep import Sweep
from xploss._backends.prepare import prepare
from xploss._backends.recall import recall, remember, signature
from xploss._backends.seeds import Derived, Seed
from xploss._core.call import Call, Definition, Values, Wanted
from xploss._core.engine import STATE, note
from xploss._core.linear import Job
from xploss._core.types import Array, Shape
from xploss._kernels.layout import dense_strides
from xploss._kernels.plan import Run, View

_SMALL = 64
"""Elements below which a value alone is portable, so that trying a loss out compiles nothing."""
_IN_CACHE = 1 << 22


class NumPy(Backend):
    has_autodiff = False
    sorts_between_kernels = True

    def owns(self, value: Any) -> bool:
        return type(value) is np.ndarray

    def dtype_name(self, array: Array) -> str:
        return _name(array.dtype)

    def layout(self, value: Any) -> tuple[Any, ...] | None:
        if type(value) is not np.ndarray:
            return None
        return value.shape, value.strides, value.dtype, value.flags.aligned

    def device(self, array: Array) -> None:
        return None

    def adopt(self, array: Array, anchor: Array) -> Array:
        return array

    def readable(self, array: Array) -> bool:
        return True

    def sum(self, x: Array, axes: tuple[int, ...], keepdims: bool = False) -> Array:
        # NumPy adds pairwise only along contiguous memory. Elsewhere long sums drift.
        if x.dtype != np.float64:
            return x.sum(axes, np.float64, keepdims=keepdims).astype(x.dtype)
        order = [axis for axis in range(x.ndim) if axis not in axes] + list(axes)
        x = np.ascontiguousarray(x.transpose(order)).transpose(np.argsort(order))
        return x.sum(axes, keepdims=keepdims)

    def view(self, array: Array) -> View:
        strides = tuple([stride // array.itemsize for stride in array.strides])
        return View(_name(array.dtype), array.shape, strides)

    def memory(self, device: None) -> "Memory":
        return Memory()

    def evaluate(self, definition: Definition, arguments: Values) -> Array:
        key = _key(definition, arguments)
        if run := recall(key, definition, arguments):
            return _plain(run(arguments)[0])
        call, operands = prepare(self, definition, arguments)
        if blocks.suits(call, arguments):
            return self.on_summaries(summaries.finish, *self.summarise(definition, arguments))
        run = _program(call, operands, Wanted(), checked=True)
        remember(key, run, operands, arguments)
        return _plain(run(operands)[0])

    def differentiate(
        self, definition: Definition, arguments: Values, seeds: dict[str, Seed]
    ) -> Derived:
        second = next(iter(seeds.values())).second
        key = _key(definition, arguments, second, *seeds)
        if not (run := recall(key, definition, arguments)):
            call, operands = prepare(self, definition, arguments)
            if not (call.frame.shape and seeds.keys() <= call.frame.dense()):
                return self.answer(call, operands, seeds)
            run = _program(call, operands, Wanted(slopes=tuple(seeds), second=second), checked=True)
            remember(key, run, operands, arguments)
            arguments = operands
        value, *slopes = run(arguments)
        return Derived(seeds, [value if value.ndim else value[()], *slopes])

    def summarise(self, definition: Definition, arguments: Values) -> tuple[summaries.Form, Array]:
        call, operands = prepare(self, definition, arguments)
        gather = blocks.gather if blocks.suits(call, arguments) else summaries.gather
        return summaries.form(call), gather(self, call, operands)

    def outputs(self, call: Call, operands: Values, wanted: Wanted) -> list[Array]:
        return list(map(_plain, _program(call, operands, wanted)(operands)))

    def linear(self, job: Job, operands: Values) -> list[Array]:
        with self.quiet():
            return Sweep(self, Products(), job, operands).outputs

    def products(self) -> "Products":
        return Products()


class Products:
    """`xploss._backends.linear.sweep.Products`."""

    def empty(self, shape: Shape, dtype: str, like: Array) -> Array:
        return np.empty(shape, dtype)

    def project(self, x: Array, matrix: Array, bias: Array | None, out: Array) -> None:
        np.matmul(x, matrix.T, out=out)
        if bias is not None:
            out += bias

    def add_product(self, total: Array, a: Array, b: Array, first: bool) -> None:
        if first:
            np.matmul(a, b, out=total)
            return
        rows = max(1, _IN_CACHE // total[0].nbytes)  # NumPy cannot add as it multiplies
        for start in range(0, len(total), rows):
            total[start : start + rows] += a[start : start + rows] @ b

    def kept(self, mask: Array) -> Array:
        return np.flatnonzero(mask)


class Memory:
    """`xploss._kernels.plan.Memory`."""

    # NumPy's binary interface puts the address first after the header. `ctypes.data` takes 1 µs.
    handle, data_at = staticmethod(id), object.__basicsize__

    def allocator(self, shape: Shape, strides: Shape, dtype: str) -> Callable[[], Array]:
        kind = np.dtype(dtype)
        size, steps = kind.itemsize * math.prod(shape), [kind.itemsize * s for s in strides]
        if size >= pages.LARGE:
            return lambda: np.ndarray(shape, kind, pages.raw(size), strides=steps)
        if strides == dense_strides(shape, range(len(shape))):
            return partial(np.empty, shape, kind)
        return lambda: np.ndarray(shape, kind, strides=steps)

    def positions(self, count: int) -> Array:
        return np.arange(count, dtype=np.int32)

    def threads(self) -> tuple[int, int]:
        return threads(), 0


NUMPY = NumPy(np)


@cache
def threads() -> int:
    """As numba counts them."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(int(os.environ.get("NUMBA_NUM_THREADS") or cores or 1), 1)


def _plain(x: Array) -> Array:
    return x if x.ndim else x[()]


def _key(definition: Definition, arguments: Values, *wanted: Any) -> Any:
    engine, routes = STATE.get()
    return signature(NUMPY, arguments, [definition, engine, *wanted]) if routes is None else None


def _program(call: Call, operands: Values, wanted: Wanted, checked: bool = False) -> Run:
    obstacle = _obstacle(call, operands, wanted)
    if not obstacle:
        note(call.definition.name, "numba", "the arrays are NumPy's")
        return (kernels.checking if checked else kernels.linked)(NUMPY, call, wanted, operands)
    note(call.definition.name, "portable", obstacle)

    def run(operands: Values) -> list[Array]:
        if wanted.slopes or wanted.statistics:
            found = NUMPY.derived(call, operands, wanted)
        else:
            found = [NUMPY.formula(call, operands)]
        return [NUMPY.checked(call, operands, found[0]), *found[1:]] if checked else found

    return run


@cache
def _name(dtype: Any) -> str:
    return str(dtype.name)


def _obstacle(call: Call, operands: Values, wanted: Wanted) -> str:
    engine = STATE.get().engine
    if engine == "auto" and not wanted.slopes and 0 < math.prod(call.frame.shape) < _SMALL:
        return f"the value of fewer than {_SMALL} NumPy elements is not worth loading a compiler"
    if others := set(wanted.slopes) - call.frame.dense():
        return f"the kernels give no gradient by {others.pop()}"
    for name, x in operands.items():
        if type(x) is np.ndarray and not (
            x.dtype.isnative and x.flags.aligned and _name(x.dtype) in KERNEL_DTYPES
        ):
            return f"the kernels do not read {name}'s format, {x.dtype}, or its alignment"
    return NUMPY.obstacle(call)
