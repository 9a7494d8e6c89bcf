"""A derivative rule for JAX, from the recorded graph.

Autodiff of a careful formula keeps many arrays of the input's size. The recorded gradient is
one expression, which XLA fuses with the value, or hands to a kernel in `host` or `pallas`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero

from xploss._backends.jax import host, pallas, quotients
from xploss._compiler.interpret import interpret
from xploss._compiler.record import record
from xploss._core.call import BATCH, KEPT, ROW, Call, Space, Values, Wanted
from xploss._core.types import Array


def _jvp(function: Callable[[Values], Any], values: Values, tangents: Values) -> Any:
    """JAX's own derivative, by the operands that have a tangent."""
    primals = {name: values[name] for name in tangents}
    return jax.jvp(lambda moving: function(values | moving), (primals,), (tangents,))


def with_rule(function: Callable[[Values], Any], rule: Callable[[Values, Values], Any]) -> Any:
    def on_nonzero(primals: tuple[Values], tangents: tuple[Values]) -> Any:
        moving = {
            name: tangent
            for name, tangent in tangents[0].items()
            if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0
        }
        return rule(primals[0], moving)

    wrapped = jax.custom_jvp(lambda values: function(values))
    wrapped.defjvp(on_nonzero, symbolic_zeros=True)
    return wrapped


def compute(call: Call, space: Space, values: Values, operands: Values) -> Array:
    """What ``call.definition.compute`` returns.

    A kernel needs `operands` too, which is `values` as the caller gave them.
    """
    swept = pallas.suits(call, operands)
    hosted = not swept and host.suits(call, operands)
    # XLA fuses a conversion into whatever reads it, but a kernel must get its input as stored.
    narrow = {
        name: operands[name].reshape(values[name].shape)
        for name in (values if hosted else ("prediction", "target") if swept else ())
        if isinstance(operands.get(name), jax.Array)
        and operands[name].dtype.name in ("bfloat16", "float16")
    }

    def widened(stored: Values) -> Values:
        return {name: x.astype(call.dtype) if name in narrow else x for name, x in stored.items()}

    def fast(wanted: Wanted, stored: Values) -> list[Array]:
        def xla(stored: Values) -> list[Array]:
            return interpret(record(call, wanted).simplified, space, widened(stored))

        if hosted:
            return host.evaluate(call, wanted, stored, xla)
        if swept and wanted == pallas.WANTED:
            return pallas.evaluate(call, space, stored, widened(stored), partial(xla, stored))
        return xla(stored)

    def careful(wanted: Wanted, stored: Values) -> list[Array]:
        roots = [output.node for output in record(call, wanted).outputs]
        found = interpret(quotients.steadied(roots), space, widened(stored))
        return host.aligned(call, wanted, found) if hosted else found

    def plainly(stored: Values) -> Array:
        value = call.definition.compute(space, widened(stored))
        return host.aligned(call, Wanted(), [value])[0] if hosted else value

    def rule(values: Values, tangents: Values) -> tuple[Array, Array]:
        if not tangents.keys() <= {"prediction", "target", *call.frame.dense()}:
            return _jvp(plainly, values, tangents)  # type: ignore[no-any-return]
        tangents = widened(tangents)
        wanted = Wanted(slopes=tuple(tangents))
        # Higher derivatives differentiate this rule, and need the graph with its guards.
        outputs = with_rule(partial(fast, wanted), partial(_jvp, partial(careful, wanted)))
        value, *slopes = outputs(values)
        # Each element feeds one entry of the result, so the sum's slope is that entry's too.
        terms = [slope * tangent for slope, tangent in zip(slopes, tangents.values(), strict=True)]
        total = sum(terms[1:], terms[0])
        for role, axes in ((ROW, space.row), (BATCH, space.batch), (KEPT, space.kept)):
            total = total if role & call.frame.result else axes.sum(total)
        return value, total.reshape(value.shape)

    return with_rule(lambda values: fast(Wanted(), values)[0], rule)(values | narrow)
