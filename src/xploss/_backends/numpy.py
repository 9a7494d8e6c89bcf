"""NumPy arrays, and whatever NumPy can convert."""

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from xploss._backends import blocks, pages, summaries
from xploss._backends.base import KERNEL_DTYPES, Backend
from xploss._backends.linear.sweep import Sweep
from xploss._backends.prepare import prepare
from xploss._backends.recall import check_floats, remember, signature
from xploss._backends.seeds import Derived, Seed
from xploss._core.call import Call, Definition, Values, Wanted
from xploss._core.engine import STATE, note
from xploss._core.linear import Job
from xploss._core.types import Array, Shape

if TYPE_CHECKING:
    from xploss._kernels.plan import Plan

_SMALL = 1 << 15
"""Elements below which a value alone is not worth loading numba for."""
_IN_CACHE = 1 << 22


class NumPy(Backend):
    has_autodiff = False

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

    def evaluate(self, definition: Definition, arguments: Values) -> Array:
        key = _key(definition, arguments)
        if known := _PROGRAMS.get(key):
            return _again(*known, arguments)[0]
        call, operands = prepare(self, definition, arguments)
        if blocks.suits(call, arguments):
            return self.on_summaries(summaries.finish, *self.summarise(definition, arguments))
        program = _program(call, operands, Wanted())
        remember(_PROGRAMS, key, (call, program), operands, arguments)
        return _again(call, program, operands)[0]

    def differentiate(
        self, definition: Definition, arguments: Values, seeds: dict[str, Seed]
    ) -> Derived:
        second = next(iter(seeds.values())).second
        key = _key(definition, arguments, second, *seeds)
        if known := _PROGRAMS.get(key):
            value, *slopes = _again(*known, arguments)
            return Derived(value, seeds, slopes)
        derived = super().differentiate(definition, arguments, seeds)
        if key is not None:
            call, operands = prepare(self, definition, arguments)
            if call.frame.shape and seeds.keys() <= call.frame.dense():
                program = _program(call, operands, Wanted(slopes=tuple(seeds), second=second))
                remember(_PROGRAMS, key, (call, program), operands, arguments)
        return derived

    def summarise(self, definition: Definition, arguments: Values) -> tuple[summaries.Form, Array]:
        call, operands = prepare(self, definition, arguments)
        gather = blocks.gather if blocks.suits(call, arguments) else summaries.gather
        return summaries.form(call), gather(self, call, operands)

    def outputs(self, call: Call, operands: Values, wanted: Wanted) -> list[Array]:
        return [x if x.ndim else x[()] for x in _program(call, operands, wanted)(operands)]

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
    """`xploss._kernels.kernel.Memory`."""

    def allocator(self, shape: Shape, strides: Shape, dtype: str) -> Callable[[], Array]:
        kind = np.dtype(dtype)
        size, steps = kind.itemsize * math.prod(shape), [kind.itemsize * s for s in strides]
        if size < pages.LARGE:
            return lambda: np.ndarray(shape, kind, strides=steps)
        return lambda: np.ndarray(shape, kind, pages.raw(size), strides=steps)

    def combine(self, op: str, partials: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(NUMPY.sum(partials, (0,)) if op == "sum" else partials.max(0))

    def positions(self, count: int) -> Array:
        return np.arange(count, dtype=np.int64)

    def address(self, array: Array) -> int:
        return array.ctypes.data  # type: ignore[no-any-return]

    def threads(self) -> int:
        import numba

        return int(numba.config.NUMBA_NUM_THREADS)


NUMPY = NumPy(np)

_Program = Callable[[Values], Sequence[Array]]
_PROGRAMS: dict[Any, tuple[Call, _Program]] = {}


def _key(definition: Definition, arguments: Values, *wanted: Any) -> Any:
    engine, routes = STATE.get()
    return signature(NUMPY, arguments, [definition, engine, *wanted]) if routes is None else None


def _again(call: Call, program: _Program, arguments: Values) -> list[Array]:
    check_floats(call.definition, arguments)
    value, *slopes = program(arguments)
    if not value.ndim:
        value = value[()]
    if value.ndim or value != value:
        NUMPY.checked(call, arguments, value)
    return [value, *slopes]


def _program(call: Call, operands: Values, wanted: Wanted) -> _Program:
    if obstacle := _obstacle(call, operands, wanted):
        note(call.definition.name, "portable", obstacle)
        if wanted.slopes or wanted.statistics:
            return partial(NUMPY.derived, call, wanted=wanted)
        return lambda operands: [NUMPY.formula(call, operands)]
    note(call.definition.name, "numba", "the arrays are NumPy's")
    layouts = tuple(
        (x.dtype, x.shape, x.strides) if type(x) is np.ndarray else None for x in operands.values()
    )
    return plan(call, wanted, layouts).run


@cache
def _name(dtype: Any) -> str:
    return str(dtype.name)


def _obstacle(call: Call, operands: Values, wanted: Wanted) -> str:
    engine = STATE.get().engine
    if engine == "auto" and not wanted.slopes and 0 < math.prod(call.frame.shape) < _SMALL:
        return f"the value of fewer than {_SMALL:,} NumPy elements is not worth loading numba"
    if others := set(wanted.slopes) - call.frame.dense():
        return f"the kernels give no gradient by {others.pop()}"
    for name, x in operands.items():
        if type(x) is np.ndarray and not (
            x.dtype.isnative and x.flags.aligned and _name(x.dtype) in KERNEL_DTYPES
        ):
            return f"the kernels do not read {name}'s format, {x.dtype}, or its alignment"
    return NUMPY.obstacle(call)


@lru_cache(maxsize=1024)
def plan(call: Call, wanted: Wanted, layouts: tuple[Any, ...]) -> "Plan":
    from xploss._kernels import cpu
    from xploss._kernels.plan import Plan, View

    def view(dtype: Any, shape: Shape, strides: Shape) -> View:
        return View(_name(dtype), shape, tuple(stride // dtype.itemsize for stride in strides))

    return Plan(call, wanted, tuple(x and view(*x) for x in layouts), Memory(), cpu)
