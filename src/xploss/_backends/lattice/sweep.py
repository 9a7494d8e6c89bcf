"""The sum over a lattice's paths and its gradient, without autodiff.

The row kernels sweep the logits once for the normalisers, and once for the gradient. The
recursion between them reads only the classes that are in the lattice.
"""

import math

import numpy as np

from xploss._backends.base import Backend
from xploss._backends.lattice import portable
from xploss._backends.lattice.portable import cross_entropy, joined, of_leads
from xploss._backends.numpy import NUMPY, Memory
from xploss._backends.prepare import prepare
from xploss._core.call import Wanted
from xploss._core.engine import note
from xploss._core.lattice import UNUSED, Lattice, Walk
from xploss._core.types import Array


def _obstacle(backend: Backend, logits: Array) -> str:
    if backend.name not in ("numpy", "torch") or not backend.on_cpu(logits):
        return "the lattice's kernel is for NumPy arrays and CPU tensors"
    return backend.refusal() or ("the input is empty" if 0 in logits.shape else "")


def _threads(backend: Backend) -> int:
    return Memory().threads() if backend is NUMPY else int(backend.xp.get_num_threads())


def _viewed(backend: Backend, x: Array) -> Array:
    """The same memory as a NumPy array."""
    return x if backend is NUMPY else np.from_dlpack(x.detach().resolve_neg())


def _widened(backend: Backend, logits: Array) -> Array:
    dtype = getattr(backend.xp, backend.precision(backend.dtype_name(logits)))
    return logits if logits.dtype == dtype else backend.xp.astype(logits, dtype)


def _rows(backend: Backend, wanted: Wanted, arguments: dict[str, Array]) -> Array:
    return backend.outputs(*prepare(backend, cross_entropy(), arguments), wanted)[0]


def forward(backend: Backend, name: str, logits: Array, lattice: Lattice, wanted: bool) -> Walk:
    """The losses, and with `wanted`, what `backward` needs."""
    xp, logits = backend.xp, _widened(backend, logits)
    if obstacle := _obstacle(backend, logits):
        note(name, "portable", obstacle)
        with backend.quiet():
            totals, leads, shares = portable.walk(backend, logits, lattice, wanted)
            surprises = _rows(backend, Wanted(), of_leads(logits, leads, reduction="none"))
            return _finished(backend, surprises, Walk(totals, leads, shares))

    from xploss._kernels.cpu.lattice import walk

    def own(x: Array) -> Array:
        return xp.asarray(x, device=backend.device(logits))

    note(name, "numba", "the arrays are in the CPU's memory")
    scores, *states = (_viewed(backend, x) for x in (logits, *lattice))
    found = walk(scores, Lattice(*states), wanted, _threads(backend))
    surprises = _rows(backend, Wanted(), of_leads(logits, own(found.leads), reduction="none"))
    with NUMPY.quiet():
        found = _finished(NUMPY, _viewed(backend, surprises).astype(np.float64), found)
        return Walk(own(found.totals.astype(scores.dtype)), *map(own, found[1:]))


def _finished(backend: Backend, surprises: Array, walk: Walk) -> Walk:
    losses = joined(backend, surprises, walk.totals)
    leads = backend.where((losses == math.inf)[:, None], UNUSED, walk.leads)
    return Walk(losses, leads, walk.occupancy)


def backward(
    backend: Backend, logits: Array, symbols: Array, leads: Array, shares: Array, scales: Array
) -> Array:
    """The gradient of the losses times `scales`. It is rounded to the logits' dtype once."""
    wide = _widened(backend, logits)
    arguments = of_leads(wide, leads, weight=scales[:, None], reduction="sum")
    slope = _rows(backend, Wanted(False, ("prediction",)), arguments)
    if _obstacle(backend, logits):
        with backend.quiet():
            slope = portable.redistributed(backend, slope, symbols, leads, shares, scales)
    else:
        from xploss._kernels.cpu.lattice import redistribute

        arrays = (_viewed(backend, x) for x in (slope, symbols, leads, shares, scales))
        redistribute(*arrays, threads=_threads(backend))
    return slope if wide is logits else backend.xp.astype(slope, logits.dtype)
