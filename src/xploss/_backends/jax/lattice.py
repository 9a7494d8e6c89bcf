"""The sum over a lattice's paths in JAX: one scan forward, and for a derivative one back."""

from functools import partial

import jax
import jax.numpy as jnp

from xploss._backends.base import Backend
from xploss._backends.jax.rule import with_rule
from xploss._backends.lattice import portable
from xploss._core.call import Values
from xploss._core.engine import note
from xploss._core.lattice import Lattice
from xploss._core.types import Array

_FIELDS = Lattice._fields


def _total(backend: Backend, emissions: Array, lattice: Lattice) -> Array:
    """`portable.total`, whose derivative keeps one array and not each step's intermediates."""

    def value(values: Values) -> Array:
        return portable.total(backend, values["emissions"], Lattice(*map(values.get, _FIELDS)))

    def rule(values: Values, tangents: Values) -> tuple[Array, Array]:
        own = Lattice(*map(values.get, _FIELDS))
        total, shares = portable.occupancy(backend, values["emissions"], own)
        return total, (shares * tangents["emissions"]).sum((1, 2))

    return with_rule(value, rule)({"emissions": emissions, **lattice._asdict()})


def _gathered(backend: Backend, x: Array, symbols: Array) -> Array:
    """`portable.gathered` for few classes, where a product is quicker than a scatter back."""

    def value(values: Values) -> Array:
        return portable.gathered(backend, values["x"], values["symbols"])

    def rule(values: Values, tangents: Values) -> tuple[Array, Array]:
        tangent = tangents["x"]
        picks = portable.one_hot(backend, values["symbols"], tangent.shape[2]).astype(tangent.dtype)
        return value(values), jnp.matmul(tangent, picks.mT, precision="highest")

    return with_rule(value, rule)({"x": x, "symbols": symbols})


_losses = jax.jit(partial(portable.losses, summed=_total, fan_out=_gathered), static_argnums=0)


def run(backend: Backend, name: str, logits: Array, lattice: Lattice) -> Array:
    note(name, "xla", "XLA scans over the frames")
    return _losses(backend, logits, lattice)
