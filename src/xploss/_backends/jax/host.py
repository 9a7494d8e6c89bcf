"""Calls the CPU kernels from inside an XLA program, on XLA's own buffers.

XLA's CPU backend writes out every array that a formula shares or selects from, so a careful
formula costs it several sweeps where a kernel takes one.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap, sequential_vmap
from jax.extend.core import Primitive
from jax.interpreters import mlir

from xploss._backends.jax.shards import is_alone
from xploss._compiler.asides import pause, unrolled
from xploss._compiler.graph import ARITHMETIC, ordered
from xploss._compiler.record import Recording, record
from xploss._compiler.stages import POSITIONS
from xploss._core.call import BATCH, ROW, Call, Values, Wanted
from xploss._core.types import Array
from xploss._kernels.layout import dense_strides
from xploss._kernels.plan import Plan, View

_SMALLEST = 1 << 6
"""Elements from which a kernel is worth compiling."""
_LARGE = 1 << 14
"""Elements from which a loop over kernels beats a vectorised formula."""

_SWEEP = Primitive("xploss_sweep")
"""Becomes `kernels` in a program for this process's CPU, and `formula` in any other."""
_SWEEP.multiple_results = True
_SWEEP.def_impl(lambda *arrays, formula, **_: formula(*arrays))
_SWEEP.def_abstract_eval(lambda *_, blanks, **__: [jax.core.ShapedArray(*x) for x in blanks])


def stays_here(context: Any) -> bool:
    module = context.module_context
    return tuple(module.platforms) == ("cpu",) and not module.lowering_parameters.for_export


def _lower(context: Any, *arrays: Any, kernels: Any, formula: Any, blanks: Any) -> Any:
    return mlir.lower_fun(kernels if stays_here(context) else formula)(context, *arrays)


mlir.register_lowering(_SWEEP, _lower)


def suits(call: Call, operands: Values) -> bool:
    """With several devices, XLA would gather a sharded array to feed the kernel."""
    shape = call.frame.shape
    return (
        all(isinstance(n, int) for n in shape)
        and math.prod(shape) >= _SMALLEST
        and jax.default_backend() == "cpu"
        and all(is_alone(x) for x in operands.values() if isinstance(x, jax.Array))
    )


def spares_a_sort(call: Call, operands: Values) -> bool:
    """Whether a kernel can do all of a formula that sorts, because its rows are short."""
    if call.frame.fusable or ROW not in call.frame.roles or not suits(call, operands):
        return False
    return pause(_recording(call, Wanted())) is None


def _recording(call: Call, wanted: Wanted) -> Recording:
    return unrolled(record(call, wanted), call.frame.measure("size", ROW), call.dtype)


def _serves(call: Call, wanted: Wanted) -> bool:
    """XLA fuses plain arithmetic, and one sum of it, with whatever makes its operands."""
    if wanted.slopes:
        return set(wanted.slopes) <= call.frame.dense()
    nodes = ordered(record(call, wanted).simplified)
    wide = [node.op for node in nodes if any(arg.span & BATCH for arg in node.args)]
    return not set(wide) <= {*ARITHMETIC, "sum"} or wide.count("sum") > 1


def aligned(call: Call, wanted: Wanted, outputs: list[Array]) -> list[Array]:
    """XLA's `outputs`, in the shapes that `evaluate` gives."""
    shapes = (call.frame.aligned(output.span) for output in record(call, wanted).outputs)
    return list(map(jnp.broadcast_to, outputs, shapes))


@cache
def _widened(recording: Recording, names: frozenset[str]) -> Recording:
    """With the slopes by `names` in the working precision."""
    return Recording(
        tuple(x._replace(like=None) if x.like in names else x for x in recording.outputs)
    )


def evaluate(
    call: Call, wanted: Wanted, stored: Values, otherwise: Callable[[Values], list[Array]]
) -> list[Array]:
    """The outputs, in the frame's rank. `otherwise` is the same as a formula of the operands."""
    if not _serves(call, wanted):
        return aligned(call, wanted, otherwise(stored))
    frame, names = call.frame, [slot.name for slot in call.frame.slots]
    # A slope is not yet scaled, and float16 lacks the range for that.
    halves = frozenset(name for name in wanted.slopes if stored[name].dtype == jnp.float16)
    recording = _widened(_recording(call, wanted), halves)
    blanks = tuple(
        (frame.aligned(span), stored[like].dtype if like else jnp.dtype(call.dtype))
        for _, span, like in recording.outputs
    )

    def formula(*arrays: Array) -> list[Array]:
        found = aligned(call, wanted, otherwise(dict(zip(names, arrays, strict=True))))
        return [x.astype(dtype) for x, (_, dtype) in zip(found, blanks, strict=True)]

    kernels = partial(_kernels, call, wanted, recording, blanks)

    def sweep(*arrays: Array) -> list[Array]:
        return list(_SWEEP.bind(*arrays, kernels=kernels, formula=formula, blanks=blanks))

    if math.prod(frame.shape) >= _LARGE:
        mappable = sequential_vmap(sweep)
    else:
        mappable = custom_vmap(sweep)
        mappable.def_vmap(partial(_vectorised, formula))
    return [x.astype(call.dtype) for x in mappable(*(stored[name] for name in names))]


def _vectorised(formula: Any, _: int, mapped: list[bool], *arrays: Array) -> Any:
    found = jax.vmap(formula, tuple(0 if own else None for own in mapped))(*arrays)
    return found, [True] * len(found)


def _kernels(
    call: Call, wanted: Wanted, recording: Recording, blanks: Any, *arrays: Array
) -> list[Array]:
    from xploss._backends.jax import ffi  # loads the compiler
    from xploss._kernels import cpu

    views = (View(x.dtype.name, x.shape, dense_strides(x.shape, range(x.ndim))) for x in arrays)
    program = cpu.assemble(Plan(call, wanted, tuple(views), cpu, recording=recording))
    held = {slot.name: x for slot, x in zip(call.frame.slots, arrays, strict=True)}
    held[POSITIONS] = jnp.arange(call.frame.measure("size", ROW), dtype=jnp.int32)
    results = [jax.ShapeDtypeStruct(*blank) for blank in blanks]
    return ffi.call(program, [held[name] for name in program.operands], results)
