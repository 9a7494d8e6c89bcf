"""Kernels for CUDA, which Triton compiles and caches on disk."""

import struct
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
import triton

from xploss._compiler import cache as sources
from xploss._core.call import Values
from xploss._core.types import Array
from xploss._kernels.cuda.expressions import Block
from xploss._kernels.cuda.shared import Shared, scratch_sizes
from xploss._kernels.cuda.source import Source, geometry
from xploss._kernels.kernel import Kernel
from xploss._kernels.layout import SHORT, Nest, Tiling, ceil_div
from xploss._kernels.plan import Memory, Plan, Run, Step, getter

_BLOCK = 4096
"""Elements that a program handles at a time, unless a row needs more."""
_RESIDENT = 16384
"""The longest row that stays in registers through all its passes, and so is read once."""
_SHARE = 4096
"""The part of a longer row that one program holds."""
_MOST_SHARES = 128
"""Fewer than a large GPU runs at once, so that a row's programs seldom have to give up."""
PATIENCE = 2000
"""How often a program looks for the others of its row: about a millisecond."""
_PROGRAMS = 2048
"""About 16 for each multiprocessor of an H100. It is fixed, so that sums have one order."""


def probe() -> None:
    """Raise if Triton cannot work here. It needs a C compiler and a cache that it can write."""
    folder = Path(triton.knobs.cache.dir)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder):
        triton.runtime.driver.active.get_current_target()


def tile(nest: Nest, alone: bool) -> Tiling:
    inner, lane = nest.inner, nest.lane
    width = int(triton.next_power_of_2(inner.size))
    resident = nest.whole_rows and width <= _RESIDENT
    if lane.pace < inner.pace and lane.size >= SHORT // 2:
        # Rows lie across memory, so it takes many of them to fill a memory transaction.
        columns = min(width, _BLOCK // 32)
        resident = nest.whole_rows and columns == width
    elif nest.whole_rows:
        columns = min(width, _RESIDENT)
    else:
        columns = min(width, _BLOCK) if lane.size > 1 else _BLOCK
    rows = min(max(1, _BLOCK // columns), 1024)
    if not nest.whole_rows and lane.size > 1:
        rows = min(rows, max(SHORT, int(triton.next_power_of_2(lane.size))))

    blocks = ceil_div(lane.size, rows)
    tiles = blocks * nest.outer_size
    steps = ceil_div(inner.size, columns)
    splits = 1 if nest.whole_rows else min(steps, ceil_div(_PROGRAMS, tiles))
    chunk = ceil_div(steps, splits) * columns
    block = Block(rows, columns, 16 if rows * columns > _BLOCK else 8, resident)
    shares = ceil_div(inner.size, _SHARE)
    if nest.whole_rows and rows == 1 and not resident and not alone and shares <= _MOST_SHARES:
        block = Block(1, _SHARE, 8, True, shares)
    return Tiling(rows, blocks, tiles, tiles, chunk, ceil_div(inner.size, chunk), block)


@cache
def function(kernel: Kernel, block: Block) -> Any:
    writer = Shared if block.shares > 1 else Source
    return sources.module(writer(kernel, block).text()).kernel


def _realigned(kernel: Kernel, nest: Nest, block: Block) -> int:
    """See `Block.realigned`. Triton itself widens the accesses to rows of multiples of 16."""
    ports = [i for i, port in enumerate(kernel.ports) if port.wide and port.inner == 1]
    if block.rows > 1 or not nest.whole_rows or not ports:
        return 0
    strides = [tuple(dim.strides[port] for dim in nest.grid) for port in ports]
    if all(n % 16 == 0 for n in (nest.inner.size, *strides[0])):
        return 0
    return sum(1 << port for port, own in zip(ports, strides, strict=True) if own == strides[0])


def _launcher(step: Step) -> Callable[[dict[Any, Any]], None]:
    kernel, nest, tiling, splits = step[:4]
    get_arrays, get_numbers = getter(step.arrays), getter(step.numbers)
    block = Block._make(tiling.variant)
    block = block._replace(realigned=_realigned(kernel, nest, block))
    grid = (tiling.groups * block.shares, tiling.splits, 1)
    results, counters = (tiling.tiles * size for size in scratch_sizes(kernel, block.shares))
    jitted, table = function(kernel, block), geometry(kernel, nest, tiling, splits)
    reals = [kind == "real" for kind in kernel.numbers]
    # Triton would round a Python float to float32, so a float64 travels as its bits.
    encode = float if kernel.dtype == "float32" else _bits
    options = {"num_warps": block.warps, "enable_fp_fusion": True}
    lean = [port.dtype[-7:] for port in kernel.ports if port.wide] == ["float16"] * 2
    if block.shares > 1 and lean and torch.version.hip is None:
        # Programs wait for one another, so it takes many at once to keep memory busy.
        options |= {"num_warps": 4, "maxnreg": 128 if block.realigned else 96}
    # Triton's dispatcher costs more than a small kernel. All that it looks at is fixed here,
    # except for the alignment of the arrays.
    compiled: dict[tuple[bool, ...], Any] = {}

    def launch(held: dict[Any, Any]) -> None:
        arrays, numbers = get_arrays(held), get_numbers(held)
        encoded = [encode(x) if real else int(x) for x, real in zip(numbers, reals, strict=True)]
        alignment = tuple([x.data_ptr() % 16 == 0 for x in arrays])
        tail: list[Any] = [*encoded, *table]
        if block.shares > 1:
            posted = arrays[0].new_empty(results, dtype=getattr(torch, kernel.dtype))
            tail += posted, arrays[0].new_zeros(counters, dtype=torch.int32), PATIENCE
        with torch.cuda.device(arrays[0].get_device()):
            if alignment in compiled:
                compiled[alignment](*arrays, *tail)
            elif binary := jitted[grid](*arrays, *tail, **options):
                compiled[alignment] = binary[grid]

    return launch


def link(plan: Plan, memory: Memory) -> Run:
    given, get_outputs = plan.given(memory) | plan.sizes, getter(plan.outputs)
    folded = {fold.key for step in plan.steps for fold in step.folds}
    allocators = {k: memory.allocator(*x) for k, x in plan.buffers.items() if k not in folded}
    steps = [(_launcher(step), step.folds) for step in plan.steps]

    def run(operands: Values, into: Sequence[Array] | None = None) -> Sequence[Array]:
        held: dict[Any, Any] = {**given, **operands}
        if into:
            held.update(zip(plan.results, into, strict=True))
        for key, allocate in allocators.items():
            if key not in held:
                held[key] = allocate()
        for launch, folds in steps:
            launch(held)
            for key, op, partials in folds:
                x = held[partials]  # summed in its own dtype, whatever autocast would choose
                held[key] = x.sum(0, dtype=x.dtype) if op == "sum" else x.amax(0)
        return get_outputs(held)

    return run


def _bits(x: float) -> int:
    return int(struct.unpack("q", struct.pack("d", x))[0])
