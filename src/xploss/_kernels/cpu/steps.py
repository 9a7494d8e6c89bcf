"""How the CPU divides a plan's steps into parts, and the kernels that it compiles for them."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from xploss._compiler import graph
from xploss._core.call import ROW
from xploss._kernels.cpu import jit
from xploss._kernels.cpu.loops import STACKED, Direction, Loops, geometry
from xploss._kernels.cpu.vectors import LANES
from xploss._kernels.kernel import STRIDED, Kernel, Port
from xploss._kernels.layout import SHORT, Dim, Nest, Tiling, ceil_div
from xploss._kernels.plan import Fold, Plan, Step

_PART = 1 << 14
"""Elements in a part: enough to hide its set-up, and few enough for threads to end together."""
_TILE = 1 << 12
"""Elements in a tile, if the rows allow it, so that later passes find it in the L1 cache."""
_SHORT_ROW = 40
"""Rows below this length would spend too long on their last vector and their sums."""
_BAND = 128
"""Rows that a tile sums down a large array, so that its neighbour finds their pages in the TLB."""
_WORTH_A_THREAD = 1 << 19
"""Elements times operations."""


class Sweep(NamedTuple):
    """One call of a kernel, on each of its parts."""

    kernel: str
    geometry: list[int]
    parts: int
    threads: int
    """The most that are worth waking."""
    arrays: list[Any]
    numbers: list[tuple[Any, str]]
    """Their keys and kinds."""


def tile(nest: Nest, alone: bool) -> Tiling:
    inner, lane = nest.inner, nest.lane
    if inner.size < LANES:
        along = not nest.whole_rows and lane.size == 1
    elif nest.whole_rows and inner.size < _SHORT_ROW:
        along = False
    else:
        along = inner.pace < lane.pace or lane.size < SHORT // 2
    part = min(max(nest.outer_size * lane.size * inner.size // 8 & -_TILE, _TILE), _PART)
    longest = part if along else _PART // LANES
    if not along and inner.size > 4 * longest and lane.size >= 4 * LANES:
        longest = _BAND
    chunk = inner.size if nest.whole_rows else min(inner.size, longest)
    rows = max(1, min(LANES, _TILE // chunk)) if along else LANES
    blocks = ceil_div(lane.size, rows)
    tiles = blocks * nest.outer_size
    groups = ceil_div(tiles, max(1, part // (rows * chunk)))
    strides = (inner if along else lane).strides
    alternate = sum(1 << port for port, stride in enumerate(strides) if stride == 2)
    direction = Direction(along, nest.whole_rows and (along or chunk <= STACKED), alternate)
    return Tiling(rows, blocks, tiles, groups, chunk, ceil_div(inner.size, chunk), direction)


@cache
def compiled(kernel: Kernel, direction: Direction) -> tuple[str, int]:
    """The name of the kernel's code, and a rough cost for each element."""
    name = jit.load(
        f"{direction}\n{kernel.describe()}",
        lambda module, name: Loops(module, name, kernel, direction).emit(),
    )
    nodes = graph.ordered(kernel.results)
    return name, max(16, len(nodes) + 16 * sum(n.op in graph.FUNCTIONS for n in nodes))


def _sweep(step: Step) -> Sweep:
    kernel, nest, tiling = step.kernel, step.nest, step.tiling
    name, cost = compiled(kernel, Direction._make(tiling.variant))
    work = nest.outer_size * nest.lane.size * nest.inner.size * cost
    threads = min(tiling.parts, work // _WORTH_A_THREAD)
    numbers = list(zip(step.numbers, kernel.numbers, strict=True))
    table = geometry(nest, tiling, step.splits)
    return Sweep(name, table, tiling.parts, threads, step.arrays, numbers)


@cache
def _folding(op: str, dtype: str) -> Kernel:
    ports = Port(dtype, False, 0, 1), Port(dtype, True, STRIDED, 1)
    result = graph.apply(op, graph.source(1, "real", ROW), detail=ROW)
    return Kernel("float64", ports, (), [result], 0, None, False)


def _folded(fold: Fold, plan: Plan) -> Step:
    """A step whose rows are the copies of each result."""
    (copies, *shape), _, dtype = plan.buffers[fold.partials]
    size = math.prod(shape)
    nest = Nest((), Dim(size, (1, 1)), Dim(copies, (0, size)), True)
    blocks = ceil_div(size, LANES)
    groups = ceil_div(blocks, max(1, _PART // (LANES * copies)))
    tiling = Tiling(LANES, blocks, blocks, groups, copies, 1, Direction(False, False))
    return Step(_folding(fold.op, dtype), nest, tiling, [0, 0], [fold.key, fold.partials], [], [])


def sweeps(step: Step, plan: Plan) -> Iterator[Sweep]:
    return map(_sweep, (step, *(_folded(fold, plan) for fold in step.folds)))
