"""JAX arrays and tracers: the formula under XLA, which may call a kernel on large arrays."""

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xploss._backends.jax import explicit, host, pallas, quotients, rule, shards
from xploss._backends.jax.linear import run as run_linear
from xploss._backends.per_shard import Sharding, Work
from xploss._backends.prepare import prepare
from xploss._backends.recall import recalled
from xploss._backends.shards import across, indivisible, places, shrunk
from xploss._compiler.graph import ordered
from xploss._compiler.record import record
from xploss._core.call import Call, Definition, Space, Values, Wanted
from xploss._core.engine import STATE, note
from xploss._core.linear import Job
from xploss._core.types import Array


class Jax(Sharding):
    """With a `spec`, the arrays are shards inside ``shard_map``, and the results are global."""

    def __init__(self, spec: shards.Spec) -> None:
        super().__init__(jnp)
        self.spec = spec

    def owns(self, value: Any) -> bool:
        return isinstance(value, jax.Array)

    def layout(self, value: Any) -> tuple[Any, ...] | None:
        return (value.shape, value.dtype) if isinstance(value, jax.Array) else None

    def default_float(self) -> str:
        return "float64" if jax.config.jax_enable_x64 else "float32"

    def precision(self, dtype: str) -> str:
        return str(jax.dtypes.canonicalize_dtype(super().precision(dtype)))

    def index_dtype(self) -> Any:
        return jnp.result_type(int)

    def device(self, array: Array) -> None:
        return None

    def readable(self, array: Array) -> bool:
        array = self.detach(array) if isinstance(array, jax.core.Tracer) else array
        return not isinstance(array, jax.core.Tracer) and all(
            device.platform == "cpu" and device.process_index == jax.process_index()
            for device in array.devices()
        )

    def detach(self, x: Array) -> Array:
        return jax.lax.stop_gradient(x)

    def abs(self, x: Array) -> Array:
        return x * jnp.sign(x)

    def erf(self, xp: Any, x: Array) -> Array:
        return _erf(x)

    def log(self, x: Array) -> Array:
        return quotients.log(x)

    def log1p(self, x: Array) -> Array:
        return quotients.log1p(x)

    def is_nan(self, x: Array) -> bool:
        return bool(
            np.isnan(np.asarray(self.detach(x) if isinstance(x, jax.core.Tracer) else x).sum())
        )

    def binade(self, size: Array) -> Array:
        bits, digits = size.view(f"int{8 * size.itemsize}"), jnp.finfo(size.dtype).nmant
        return (bits >> digits << digits).view(size.dtype)

    def gathers(self, x: Array) -> bool:
        # Never along an axis that may be sharded.
        return shards.is_alone(x) or bool(jax.typeof(x).sharding.mesh.are_all_axes_manual)

    def _enter(self, call: Call, operands: Values, wanted: Wanted) -> tuple[Space, Values]:
        space, values = super()._enter(call, operands, wanted)
        if not self.spec:
            return space, values
        if indivisible(call.frame) and any(self.spec):
            shards.refuse(call.definition.name, self.spec, 0)
        return across(space, call.frame, shards.cuts(self.spec, call.frame.shape)), values

    def evaluate(self, definition: Definition, arguments: Values) -> Array:
        call, operands = recalled(self, definition, arguments)
        spared = not self.refusal() and host.spares_a_sort(call, operands)
        plain = bool(self.obstacle(call)) and not spared
        if STATE.get().routes is not None:
            note(definition.name, *_route(call, operands, plain))
        return self.checked(call, operands, _value(shards.SPEC.get(), call, plain)(operands))

    def outputs(self, call: Call, operands: Values, wanted: Wanted) -> list[Array]:
        note(call.definition.name, "xla", "XLA fuses the formula and its recorded derivative")
        return list(_outputs(shards.SPEC.get(), call, wanted)(operands))

    def value_and_grad(
        self, function: Callable[..., Array], arrays: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        arrays = [jnp.asarray(x) for x in arrays]
        if not all(jnp.issubdtype(x.dtype, jnp.inexact) for x in arrays):
            return super().value_and_grad(function, arrays)
        value, pull_back = jax.vjp(function, *arrays)
        return value, pull_back(jnp.ones_like(value))

    def unchecked(self, definition: Definition, arguments: Values) -> Array:
        call, operands = prepare(self, definition, arguments)
        return _value(self.spec, call, bool(self.obstacle(call)))(operands)

    def per_shard(self, work: Work, operands: Values) -> list[Array]:
        spec, own, rank = shards.SPEC.get(), work.own(operands), len(work.entries)
        if spec or not explicit.is_sharded(operands):
            return _on_shards(work, spec, work.classes, operands)
        spec = explicit.spec_of(operands, own, rank + 1)
        mesh = explicit.mesh_of(operands)
        classes = work.classes and work.classes // math.prod(mesh.shape[n] for n in spec[rank])
        local = partial(_on_shards, work, spec, classes)
        return list(explicit.mapped(local, operands, own, spec, () if work.total else range(rank)))

    def on_cpu(self, array: Array) -> bool:
        return bool(jax.default_backend() == "cpu")

    def product_dtype(self, arrays: Sequence[Array], working: str) -> str:
        return str(jnp.result_type(*arrays))

    def linear(self, job: Job, operands: Values) -> list[Array]:
        note(job.name, "xla", "XLA scans over chunks of tokens")
        return list(_linear(self, job, operands))


# A formula's own exp(-(x * x)) cancels against this slope, so the two must round alike.
_erf = jax.custom_jvp(lambda x: jax.lax.erf(x))
_erf.defjvps(lambda tangent, _, x: tangent * (2 / math.sqrt(math.pi) * jnp.exp(-(x * x))))

divided = cache(Jax)
JAX = divided(())
_linear = jax.jit(run_linear, static_argnums=(0, 1))


def _route(call: Call, operands: Values, plain: bool) -> tuple[str, str]:
    if plain:
        return "xla", "XLA fuses the formula and JAX's autodiff"
    reason = "XLA fuses the formula and its recorded derivative"
    if pallas.suits(call, operands):
        reason += ", with a Pallas kernel on the GPU for the gradient by the prediction"
    elif host.suits(call, operands):
        return "numba", "XLA calls it on CPU arrays, for all but a plain sum"
    return "xla", reason


def _on_shards(work: Work, spec: shards.Spec, classes: int | None, operands: Values) -> list[Array]:
    """`operands` are this device's, and have `classes` classes."""
    rank = len(work.entries)
    for axis in range(rank + (classes is not None), len(spec)):
        if spec[axis]:
            shards.refuse(work.name, spec, axis)
    *entries, row = shards.padded(spec, rank + 1)
    cut = shards.NamedCut(row, classes) if row and classes else None
    with shards.dividing(()):
        found = work.run(divided(((), row)) if row else JAX, operands, cut)
    names = tuple(name for names in entries for name in names)
    return [jax.lax.psum(x, names) for x in found] if work.total and names else found


# One XLA program for each call, so that eager calls are fused too.


@lru_cache(maxsize=1024)
def _value(spec: shards.Spec, call: Call, plain: bool) -> Any:
    def formula(operands: Values) -> Array:
        scales = any(node.op == "binade" for node in ordered(record(call, Wanted()).simplified))
        if scales and (plain or not host.suits(call, operands)):
            # XLA would square a constant before it was scaled into range.
            operands = jax.lax.optimization_barrier(operands)
        if not call.frame.fusable and not spec and explicit.is_sharded(operands):
            own = places(call, operands)
            found = explicit.spec_of(operands, own, len(call.frame.shape))

            def local(parts: Values) -> Array:
                return divided(found).formula(shrunk(call, parts, own), parts)

            return explicit.mapped(local, operands, own, found, call.frame.axes(call.frame.result))
        ruled = partial(rule.compute, operands=operands)
        return divided(spec).formula(call, operands, None if plain else ruled)

    return jax.jit(formula, inline=True)


@lru_cache(maxsize=1024)
def _outputs(spec: shards.Spec, call: Call, wanted: Wanted) -> Any:
    return jax.jit(partial(divided(spec).derived, call, wanted=wanted), inline=True)
