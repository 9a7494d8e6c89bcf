"""Kernels for a left-to-right lattice, on NumPy arrays. Each thread takes whole sequences."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numba
import numpy as np

from xploss._compiler import cache as sources
from xploss._core.lattice import Lattice, Walk
from xploss._core.types import Array
from xploss._kernels.cpu.lattice import pool

_WORTH_A_THREAD = 1 << 16
"""Frames times states."""

_ARGUMENTS = {
    "walk": "~real:3 int64:2 bool:2 int64:1 bool:2 =float64:1 =int64:2 =real:3",
    "redistribute": "=~real:3 int64:2 int64:2 real:3 float64:1",
}
"""Each array's dtype and rank. One that is written has "=", and one with any strides "~"."""


@cache
def _compiled(name: str, real: str) -> Callable[..., None]:
    def described(text: str) -> object:
        dtype, rank = text.lstrip("=~").replace("real", real).split(":")
        element, layout = numba.from_dtype(np.dtype(dtype)), "A" if "~" in text else "C"
        return numba.types.Array(element, int(rank), layout, readonly="=" not in text)

    # numba caches beside the source, so it gets a copy in a folder that can be written.
    module = sources.module(Path(__file__).with_name("loops.py").read_text("utf-8"))
    signature = (numba.int64, numba.int64, *map(described, _ARGUMENTS[name].split()))
    jit = numba.njit([signature], nogil=True, cache=True, error_model="numpy")
    entry: Callable[..., None] = jit(getattr(module, name))
    return entry


def _run(name: str, arrays: list[Array], states: int, threads: int) -> None:
    entry, (batch, time, _) = _compiled(name, arrays[0].dtype.name), arrays[0].shape
    threads = min(threads, batch, batch * time * states // _WORTH_A_THREAD)
    pool.spread(lambda first, last: entry(first, last, *arrays), batch, max(threads, 1))


def walk(logits: Array, lattice: Lattice, wanted: bool, threads: int) -> Walk:
    """The sums over paths, in float64. `logits` is float32 or float64."""
    (batch, time, _), states = logits.shape, lattice.symbols.shape[1]
    shares = np.empty((batch, time if wanted else 0, states), logits.dtype)
    found = Walk(np.empty(batch), np.empty((batch, time), np.int64), shares)
    logits = logits if logits.flags.aligned else logits.copy()
    _run("walk", [logits, *map(np.ascontiguousarray, lattice), *found], states, threads)
    return found


def redistribute(
    slope: Array, symbols: Array, leads: Array, shares: Array, scales: Array, *, threads: int
) -> None:
    """Move each state's share of a frame's target from the lead to the state's own class."""
    read = map(np.ascontiguousarray, (symbols, leads, shares, scales.astype(np.float64)))
    _run("redistribute", [slope, *read], symbols.shape[1], threads)
