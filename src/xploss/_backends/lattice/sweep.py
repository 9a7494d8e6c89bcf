"""The sum over a lattice's paths and its gradient, without autodiff.

The row kernels sweep the logits once for the normalisers, and once for the gradient. The
recursion between them reads only the classes that are in the lattice.
"""

import math
from typing import Any

import numpy as np

from xploss._backends.base import Backend
from xploss._backends.kernels import DEVICES
from xploss._backends.lattice import portable
from xploss._backends.lattice.portable import cross_entropy, joined, of_leads
from xploss._backends.numpy import NUMPY, threads
from xploss._backends.recall import recalled
from xploss._core.call import Wanted
from xploss._core.engine import note
from xploss._core.lattice import UNUSED, Lattice, Walk
from xploss._core.types import Array

_MOST_STATES = 4096
"""What one program of a GPU can hold."""


def _route(backend: Backend, logits: Array, states: int) -> tuple[str, str]:
    """The path, and why."""
    if reason := backend.refusal() or ("the input is empty" if 0 in logits.shape else ""):
        return "portable", reason
    if backend is NUMPY:
        return "numba", "the arrays are NumPy's"
    if backend.name != "torch":
        return "portable", backend.no_kernels

    from xploss._backends.torch import memory

    kind = logits.device.type
    if reason := memory.unavailable(kind):
        return "portable", reason
    path = DEVICES[kind][0]
    if path == "triton" and states > _MOST_STATES:
        return "portable", f"the lattice has more than {_MOST_STATES:,} states"
    return path, f"the tensors are plain {kind} tensors"


def _threads(backend: Backend) -> int:
    return threads() if backend is NUMPY else int(backend.xp.get_num_threads())


def _viewed(backend: Backend, x: Array) -> Array:
    """The same memory as a NumPy array."""
    return x if backend is NUMPY else np.from_dlpack(x.detach().resolve_neg())


def _widened(backend: Backend, logits: Array) -> Array:
    dtype = getattr(backend.xp, backend.precision(backend.dtype_name(logits)))
    return logits if logits.dtype == dtype else backend.xp.astype(logits, dtype)


def _rows(backend: Backend, wanted: Wanted, arguments: dict[str, Array]) -> Array:
    return backend.outputs(*recalled(backend, cross_entropy(), arguments), wanted)[0]


def forward(backend: Backend, name: str, logits: Array, lattice: Lattice, wanted: bool) -> Walk:
    """The losses, and with `wanted`, what `backward` needs."""
    logits = _widened(backend, logits)
    path, reason = _route(backend, logits, lattice.symbols.shape[1])
    note(name, path, reason)
    if path == "numba":
        return _on_host(backend, logits, lattice, wanted)
    with backend.quiet():
        emissions, leads = portable.relative(backend, logits, lattice)
        if path == "triton":
            from xploss._kernels.cuda.lattice import walk

            totals, shares = walk(emissions, lattice, wanted)
        elif wanted:
            totals, shares = portable.occupancy(backend, emissions, lattice)
        else:
            totals, shares = portable.total(backend, emissions, lattice), emissions[:, :0, :]
        surprises = backend.xp.astype(_surprises(backend, logits, leads), totals.dtype)
        return _finished(backend, surprises, Walk(totals, leads, shares), logits.dtype)


def _on_host(backend: Backend, logits: Array, lattice: Lattice, wanted: bool) -> Walk:
    from xploss._kernels.cpu.lattice import walk

    def own(x: Array) -> Array:
        return x if backend is NUMPY else backend.xp.from_numpy(x)

    scores, *states = (_viewed(backend, x) for x in (logits, *lattice))
    found = walk(scores, Lattice(*states), wanted, _threads(backend))
    surprises = _viewed(backend, _surprises(backend, logits, own(found.leads)))
    with NUMPY.quiet():
        return Walk(*map(own, _finished(NUMPY, surprises.astype(np.float64), found, scores.dtype)))


def _surprises(backend: Backend, logits: Array, leads: Array) -> Array:
    return _rows(backend, Wanted(), of_leads(logits, leads, reduction="none"))


def _finished(backend: Backend, surprises: Array, walk: Walk, dtype: Any) -> Walk:
    losses = joined(backend, surprises, walk.totals)
    leads = backend.where((losses == math.inf)[:, None], UNUSED, walk.leads)
    return Walk(backend.xp.astype(losses, dtype), leads, walk.occupancy)


def backward(
    backend: Backend, logits: Array, symbols: Array, leads: Array, shares: Array, scales: Array
) -> Array:
    """The gradient of the losses times `scales`. It is rounded to the logits' dtype once."""
    wide = _widened(backend, logits)
    arguments = of_leads(wide, leads, weight=scales[:, None], reduction="sum")
    slope = _rows(backend, Wanted(False, ("prediction",)), arguments)
    if _route(backend, logits, symbols.shape[1])[0] != "numba":
        with backend.quiet():
            slope = portable.redistributed(backend, slope, symbols, leads, shares, scales)
    else:
        from xploss._kernels.cpu.lattice import redistribute

        written = slope if backend is NUMPY else slope.numpy()  # DLPack is read-only in NumPy 2.1
        arrays = (_viewed(backend, x) for x in (symbols, leads, shares, scales))
        redistribute(written, *arrays, threads=_threads(backend))
    return slope if wide is logits else backend.xp.astype(slope, logits.dtype)
