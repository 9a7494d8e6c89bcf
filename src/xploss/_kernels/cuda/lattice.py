# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators, allow-untyped-calls
"""The sum over a left-to-right lattice's paths on CUDA. One program takes a sequence through all
its frames and back, with the states in registers.

The logarithms are float64, so that they keep their digits as they grow. Only their differences
go through `exp`, in the working precision.
"""

import torch
import triton
import triton.language as tl

from xploss._core.lattice import Lattice
from xploss._core.types import Array


@triton.jit
def _moved(x, by: tl.constexpr, filler):
    """`x`, moved `by` states to the right."""
    source = tl.arange(0, x.shape[0]) - by
    inside = (source >= 0) & (source < x.shape[0])
    return tl.where(inside, tl.gather(x, tl.where(inside, source, 0), 0), filler)


@triton.jit
def _arrivals(x, may_skip, real: tl.constexpr):
    """What reaches each state by staying, stepping and skipping, in units of ``exp(top)``."""
    never: tl.constexpr = float("-inf")
    step, skip = _moved(x, 1, never), tl.where(may_skip, _moved(x, 2, never), never)
    top = tl.maximum(tl.maximum(x, step), skip)
    top = tl.where(top == never, 0.0, top)
    stay = tl.exp((x - top).to(real))
    return stay, tl.exp((step - top).to(real)), tl.exp((skip - top).to(real)), top


@triton.jit(do_not_specialize=["time", "states"])
def kernel(cells, history, totals, skips, sizes, frames, time, states, width: tl.constexpr):
    """`cells` holds the emissions. Given a `history` to work in, the occupancy replaces them."""
    never: tl.constexpr = float("-inf")
    real: tl.constexpr = cells.dtype.element_ty
    b, s = tl.program_id(0).to(tl.int64), tl.arange(0, width)
    inside, size, first = s < states, tl.load(sizes + b), b * time
    may_skip = tl.load(skips + b * states + s, mask=inside, other=0) != 0

    x, t = tl.where(s == 0, 0.0, never).to(tl.float64), first
    while t < first + time:
        emission = tl.load(cells + t * states + s, mask=inside, other=never)
        counts = tl.load(frames + t) != 0
        if history is not None:
            tl.store(history + t * states + s, x, mask=inside)
        stay, step, skip, top = _arrivals(x, may_skip, real)
        x = tl.where(counts, top + tl.log(stay + step + skip) + emission, x)
        t += 1

    x = tl.where((s < size) & (s >= size - 2), x, never)
    peak = tl.max(x)
    peak = tl.where(peak == never, 0.0, peak)
    ends = tl.exp(x - peak)
    mass = tl.sum(ends)
    tl.store(totals + b, peak + tl.log(mass))

    if history is not None:
        tl.debug_barrier()  # a thread may read what another wrote
        share = (ends / tl.where(mass == 0, 1.0, mass)).to(real)
        while t > first:
            t -= 1
            before = tl.load(history + t * states + s, mask=inside, other=never)
            counts = tl.load(frames + t) != 0
            tl.store(cells + t * states + s, tl.where(counts, share, 0.0), mask=inside)
            stay, step, skip, _ = _arrivals(before, may_skip, real)
            unit = share / tl.maximum(stay + step + skip, 1.0)
            moved = unit * stay + _moved(unit * step, -1, 0.0) + _moved(unit * skip, -2, 0.0)
            share = tl.where(counts, moved, share)


def walk(emissions: Array, lattice: Lattice, wanted: bool) -> tuple[Array, Array]:
    """The sums over paths in float64, and the occupancy, which takes `emissions`' place."""
    cells, (batch, time, states) = emissions.contiguous(), emissions.shape
    history = torch.empty_like(cells, dtype=torch.float64) if wanted else None
    totals, width = cells.new_empty(batch, dtype=torch.float64), triton.next_power_of_2(states)
    width = max(width, 32)
    read = (x.contiguous() for x in lattice[1:])
    with torch.cuda.device(cells.get_device()):
        kernel[(batch,)](
            cells, history, totals, *read, time, states, width, num_warps=min(width // 32, 16)
        )
    return totals, cells if wanted else cells[:, :0]
