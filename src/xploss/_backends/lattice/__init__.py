"""Two ways to sum over a lattice's paths: `portable` under autodiff, and `sweep` with its own
gradient."""

from collections.abc import Callable
from functools import partial

from xploss._backends.base import Backend
from xploss._backends.lattice import portable, sweep
from xploss._core.engine import note
from xploss._core.lattice import Lattice
from xploss._core.types import Array


def losses(backend: Backend, name: str, logits: Array, lattice: Lattice) -> Array:
    """Minus the log-probability of each sequence's paths, under the library's autodiff if any."""
    if backend.name == "torch":
        from xploss._backends.torch.lattice import run

        return run(backend, name, logits, lattice)
    if backend.name == "jax":
        from xploss._backends.jax.lattice import run

        return run(backend, name, logits, lattice)
    if backend.name == "numpy":
        return sweep.forward(backend, name, logits, lattice, wanted=False).totals
    note(name, "portable", backend.no_kernels)
    return portable.losses(backend, logits, lattice)


def with_slope(
    backend: Backend, name: str, logits: Array, lattice: Lattice
) -> tuple[Array, Callable[[Array], Array]]:
    """`losses`, and a function from a scale for each to their gradient, without autodiff."""
    totals, leads, shares = sweep.forward(backend, name, logits, lattice, wanted=True)
    return totals, partial(sweep.backward, backend, logits, lattice.symbols, leads, shares)
