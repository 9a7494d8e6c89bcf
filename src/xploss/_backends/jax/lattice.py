"""The sum over a lattice's paths in JAX: one scan forward, and for a derivative one back."""

from functools import partial

import jax

from xploss._backends.base import Backend
from xploss._backends.jax.rule import with_rule
from xploss._backends.lattice import portable
from xploss._core.call import Values
from xploss._core.engine import note
from xploss._core.lattice import Lattice
from xploss._core.types import Array


def _total(backend: Backend, emissions: Array, lattice: Lattice) -> Array:
    """`portable.total`, whose derivative keeps one array and not each step's intermediates."""

    def value(values: Values) -> Array:
        return portable.total(backend, values["emissions"], Lattice(*map(values.get, fields)))

    def rule(values: Values, tangents: Values) -> tuple[Array, Array]:
        own = Lattice(*map(values.get, fields))
        total, shares = portable.occupancy(backend, values["emissions"], own)
        return total, (shares * tangents["emissions"]).sum((1, 2))

    fields = Lattice._fields
    return with_rule(value, rule)({"emissions": emissions, **lattice._asdict()})


_losses = jax.jit(partial(portable.losses, summed=_total), static_argnums=0)


def run(backend: Backend, name: str, logits: Array, lattice: Lattice) -> Array:
    note(name, "xla", "XLA scans over the frames")
    return _losses(backend, logits, lattice)
