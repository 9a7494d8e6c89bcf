"""A plan as one call of machine code, which walks a table of its steps.

The code finds each kernel's arguments among the *words* of the call: a 0, then the addresses
of the scratch space, the operands and the results, then the numbers. The table holds no
address, so it means the same in every process.
"""

import ctypes
import math
import struct
from collections.abc import Sequence
from functools import cache
from itertools import chain
from operator import call
from typing import Any, NamedTuple

from xploss._core.call import Values
from xploss._core.types import Array
from xploss._kernels.cpu import jit, threads
from xploss._kernels.cpu.builder import Builder, Word
from xploss._kernels.cpu.steps import Sweep, sweeps
from xploss._kernels.plan import Memory, Plan, Run, getter

FIRST_ARRAY = 2
"""Its place among the words."""


class Program(NamedTuple):
    kernels: list[str]
    table: list[int]
    operands: list[Any]
    """The keys of the arrays that the caller brings, which the plan's new results follow."""
    numbers: dict[str, str]
    """The kind of each number."""
    scratch: int
    """In bytes."""
    threaded: bool


def assemble(plan: Plan) -> Program:
    steps = [sweep for step in plan.steps for sweep in sweeps(step, plan)]
    operands = list(dict.fromkeys(k for s in steps for k in s.arrays if k not in plan.buffers))
    numbers = {k: kind for s in steps for k, kind in s.numbers if k not in plan.sizes}
    words = [*operands, *plan.results, *numbers]
    places = {key: (FIRST_ARRAY + index, 0) for index, key in enumerate(words)}
    scratch = 0
    for key, (shape, _, dtype) in plan.buffers.items():
        if key not in places:
            size = math.prod(shape) * (8 if dtype == "float64" else 4)
            places[key], scratch = (1, scratch), scratch + size + -size % 8

    def row(sweep: Sweep) -> list[int]:
        found = [places[key] for key in sweep.arrays]
        found += [places.get(k) or (0, _bits(plan.sizes[k], kind)) for k, kind in sweep.numbers]
        rest = [sweep.parts, sweep.threads, len(found), *chain(*found), *sweep.geometry]
        return [1 + len(rest), *rest]

    widest = max(len(sweep.arrays) + len(sweep.numbers) for sweep in steps)
    table = [len(steps), widest, *chain(*map(row, steps))]
    threaded = any(sweep.threads > 1 for sweep in steps)
    return Program([sweep.kernel for sweep in steps], table, operands, numbers, scratch, threaded)


def _bits(number: float, kind: str) -> int:
    return int(struct.unpack("q", struct.pack("d", number))[0] if kind == "real" else number)


def walk(b: Builder, kernels: Word, table: Word, words: Word, sharing: Sequence[Word]) -> None:
    """Emit the run of a program. `sharing` is the function `spread`, its threads and its team."""
    spread, allowed, team = sharing
    arguments, cursor = b.words(table[1]), b.words(1)
    cursor[0] = table.at(2)
    with b.range(0, table[0]) as step:
        row = cursor[0]
        length, parts, worth, count = (row[i] for i in range(4))
        with b.range(0, count) as i:
            arguments[i] = words[row[i * 2 + 4]] + row[i * 2 + 5]
        geometry, count = row.at(count * 2 + 4), worth.min(allowed)
        with b.if_else(count > 1) as (shared, alone):
            with shared:
                spread(kernels[step], geometry, arguments, parts, count, team)
            with alone:
                kernels[step](geometry, arguments, 0, parts)
        cursor[0] = row.at(length)


def _emit_entry(module: Any, name: str) -> None:
    """For Python, whose `packed` has the threads, the team, the words and the scratch space."""
    b = Builder(module, name, 2)
    head, packed = b.arguments
    spread, handles, offset, count, steps = (head[i] for i in range(5))
    kernels, words = head.at(5), packed.at(2)
    words[1] = words.at(count)
    with b.range(FIRST_ARRAY, handles + FIRST_ARRAY) as i:
        words[i] = (words[i] + offset)[0]
    walk(b, kernels, kernels.at(steps), words, (spread, packed[0], packed[1]))
    b.finish()


@cache
def _entry() -> Any:
    signature = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p)
    return signature(jit.address(jit.load("entry", _emit_entry)))


def link(plan: Plan, memory: Memory) -> Run:
    kernels, table, operands, numbers, scratch, threaded = assemble(plan)
    spread, team = map(jit.address, threads.symbols()) if threaded else (0, 0)
    arrays = len(operands) + len(plan.results)
    handles = (0, 0) if memory.data_at is None else (arrays, memory.data_at)
    head = [spread, *handles, FIRST_ARRAY + arrays + len(numbers), len(kernels)]
    head += [*map(jit.address, kernels), *table]
    fixed, entry = struct.pack(f"{len(head)}q", *head), _entry()

    kinds = "".join("d" if kind == "real" else "q" for kind in numbers.values())
    pack = struct.Struct(f"qq{8 * FIRST_ARRAY}x{arrays}Q{kinds}{scratch}x").pack
    get_operands, get_numbers, handle = getter(operands), getter(numbers), memory.handle
    allocators = [memory.allocator(*plan.buffers[key]) for key in plan.results]
    given = plan.given(memory)

    def run(operands: Values, into: Sequence[Array] | None = None) -> Sequence[Array]:
        results = into or list(map(call, allocators))
        found = get_operands(operands | given if given else operands)
        count, lent = memory.threads() if threaded else (1, 0)
        words = map(handle, (*found, *results))
        entry(fixed, pack(count, lent or team, *words, *get_numbers(operands)))
        return results

    def in_place(operands: Values) -> Sequence[Array]:
        return getter(plan.outputs)(operands | dict(zip(plan.results, run(operands), strict=True)))

    return run if plan.results == plan.outputs else in_place
