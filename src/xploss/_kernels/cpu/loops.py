"""The loops of a CPU kernel.

A tile has up to `LANES` rows, and each per-row value is one vector with a lane for each row.
Passes over the rows' elements run in one of two directions. *Along*, a vector holds
neighbours in one row. *Across*, it holds one element of every row, which suits short rows
and class axes that are not the last.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple

from xploss._compiler.graph import Node, ordered
from xploss._kernels.cpu import formats
from xploss._kernels.cpu.builder import F64, I32, I64, Builder, Word
from xploss._kernels.cpu.phases import phases
from xploss._kernels.cpu.stash import stash
from xploss._kernels.cpu.vectors import LANES, Vectors, filled, lane_numbers, stored_type, vector
from xploss._kernels.kernel import Kernel, Pass, per_row
from xploss._kernels.layout import Nest, Tiling, ceil_div

_IDENTITY = {"sum": 0.0, "max": -math.inf}
_RUN = 64
"""Terms that a lane adds up before starting afresh, which bounds the rounding error."""
_BATCH = 16
"""Vectors that go through one phase of a loop before the next."""

Memo = dict[Node, Any]
Access = Callable[..., Any]
"""Given a port, loads a vector from it. Given a vector too, stores that."""


class Direction(NamedTuple):
    along: int
    long: int
    """Whether every row is at least one vector long."""


class _Strides(NamedTuple):
    inner: Word
    lane: Word
    split: Word
    outer: list[Word]


def geometry(nest: Nest, tiling: Tiling, splits: Sequence[int]) -> list[int]:
    """The numbers that `Loops` reads at run time, in its order."""
    table = [nest.inner.size, nest.lane.size, tiling.rows, tiling.blocks, tiling.tiles]
    table += [tiling.groups, ceil_div(tiling.tiles, tiling.groups), tiling.chunk]
    table += [dim.size for dim in nest.outer]
    for port, split in enumerate(splits):
        table += [nest.inner.strides[port], nest.lane.strides[port], split]
        table += [dim.strides[port] for dim in nest.outer]
    return table


class Loops:
    """Emits ``name(geometry, arguments, first, last)``, which computes that range of the parts.

    The arguments are the addresses of the ports, then the numbers.
    """

    def __init__(self, module: Any, name: str, kernel: Kernel, direction: Direction) -> None:
        self.b, self.kernel, self.direction = Builder(module, name, 4), kernel, direction
        self.v = Vectors(self.b, kernel.dtype)
        self.real = self.v.types["real"]
        table, arguments, self.first, self.last = self.b.arguments
        read = (table[i] for i in count())
        self.width, self.height, self.rows, self.blocks, self.tiles = islice(read, 5)
        self.groups, self.tiles_in_group, self.chunk = islice(read, 3)
        self.outer = list(islice(read, kernel.outer_rank))
        self.strides = [
            _Strides(next(read), next(read), next(read), list(islice(read, kernel.outer_rank)))
            for _ in kernel.ports
        ]
        self.arguments = [arguments[i] for i in range(len(kernel.ports) + len(kernel.numbers))]
        self.types = [stored_type(port.dtype) for port in kernel.ports]
        self.bases = [self.arguments[i].pointer(element) for i, element in enumerate(self.types)]
        self.next_tile = [self.rows * strides.lane for strides in self.strides]

    def _offset(self, pointer: Any, elements: Word) -> Any:
        return self.b.gep(pointer, [elements.value])

    def _accumulator(self, op: str, element: Any) -> Any:
        return self.b.local(filled(element, _IDENTITY[op]))

    def _accumulate(self, op: str, slot: Any, x: Any, mask: Any = None) -> None:
        if mask is not None:
            x = self.b.select(mask, x, filled(x.type.element, _IDENTITY[op]))
        self.b.store(self.v.combine(op, self.b.load(slot), x), slot)

    def emit(self) -> None:
        b, ports = self.b, self.kernel.ports
        self.passes, results = self.kernel.lowered(marked=True)
        self.stashed = stash(self.kernel, self.passes, self.direction.along)
        with b.range(self.first, self.last) as part:
            split, group = part // self.groups, part % self.groups
            self.length = self.chunk.min(self.width - split * self.chunk)
            totals = {
                port: (op, self._accumulator(op, F64))
                for port, _ in results
                if (op := ports[port].total)
            }
            start = group * self.tiles_in_group
            with b.range(start, self.tiles.min(start + self.tiles_in_group)) as tile:
                self._locate(tile, split)
                memo: Memo = {}
                for one in self.passes:
                    self._per_row(one.needs, memo)
                    (self._along if self.direction.along else self._across)(one, memo)
                self._per_row([node for _, node in results], memo)
                for port, node in results:
                    if port in totals:
                        wide = formats.resized(b, memo[node], F64)
                        self._accumulate(*totals[port], wide, self.live)
                    else:
                        self._tile_access(b.word(0), port, memo[node])
            for port, (op, slot) in totals.items():
                total = formats.resized(b, self.v.fold(op, b.load(slot)), self.real)
                b.store(total, self._offset(self.bases[port], part))
        b.finish()

    def _locate(self, tile: Word, split: Word) -> None:
        """Point at the tile's first element in each port, and count its rows."""
        indices: list[Word] = []
        if self.outer:
            rest, tile = tile // self.blocks, tile % self.blocks
            for size in reversed(self.outer):
                indices.insert(0, rest % size)
                rest //= size
        row = tile * self.rows
        self.count = self.rows.min(self.height - row)
        self.live, self.full = self.v.first(self.count), self.count == LANES
        self.pointers = []
        for base, strides in zip(self.bases, self.strides, strict=True):
            offset = row * strides.lane + split * strides.split
            for index, stride in zip(indices, strides.outer, strict=True):
                offset += index * stride
            self.pointers.append(self._offset(base, offset))

    def _move(self, port: int, x: Any, pointer: Any, known: int, stride: Word, mask: Any) -> Any:
        """Load a vector whose elements are `stride` apart, or store `x` there."""
        b, v, element = self.b, self.v, self.types[port]
        if known == 0 and x is None:
            return v.splat(b.load(pointer))
        x = x and formats.encode(b, x, self.kernel.ports[port].dtype)
        if known != 1 and mask is None:
            return v.store_apart(x, pointer, stride) if x else v.load_apart(pointer, element, stride)
        offsets = None if known == 1 else b.mul(lane_numbers(I64), v.splat(stride.value))
        return v.store(x, pointer, offsets, mask) if x else v.load(pointer, element, offsets, mask)

    def _tile_access(self, column: Word, port: int, x: Any = None) -> Any:
        """One element of every row."""
        strides, known = self.strides[port], self.kernel.ports[port].lane
        pointer = self._offset(self.pointers[port], column * strides.inner)
        move = partial(self._move, port, x, pointer, known, strides.lane)
        if known == 0 and x is None:
            return move(None)
        return self.v.either(self.full, partial(move, None), partial(move, self.live))

    def _row_access(
        self, starts: list[Any], mask: Any, ahead: bool, column: Word, port: int, x: Any = None
    ) -> Any:
        """Neighbours in the row that has these `starts`. With `ahead`, ask for the next tile's."""
        b, strides, own = self.b, self.strides[port], self.kernel.ports[port]
        offset = column if own.inner == 1 else column * strides.inner
        pointer = self._offset(starts[port], offset)
        if ahead and own.inner == 1 and x is None:
            self.v.prefetch(self._offset(pointer, self.next_tile[port]))
        move = partial(self._move, port, pointer=pointer, known=own.inner, stride=strides.inner)
        if mask is None or not self.direction.long:
            return move(x, mask=mask)
        # This vector lies within its row, and masked moves are slow on many processors.
        if x is None:
            return move(None, mask=None)
        if own.inner != 1:
            return move(x, mask=mask)
        merged = b.select(mask, formats.encode(b, x, own.dtype), move(None, mask=None))
        return self.v.store(merged, pointer, None, None)

    def _gather(self, labels: Any, port: int) -> Any:
        """Each row's element at its label."""
        b, v, strides = self.b, self.v, self.strides[port]
        rows = b.mul(lane_numbers(I64), v.splat(strides.lane.value))
        offsets = b.add(rows, b.mul(labels, v.splat(strides.inner.value)))
        load = partial(v.load, self.pointers[port], self.types[port], offsets)
        return v.either(self.full, partial(load, None), partial(load, self.live))

    def _evaluate(self, node: Node, memo: Memo, access: Access, columns: Any) -> Any:
        b, ports, element = self.b, self.kernel.ports, self.v.types[node.kind]
        if node.op == "one_hot":
            return self.v.compared("==", columns, b.trunc(memo[node.args[0]], vector(I32)))
        if node.op != "input":
            return self.v.operation(node, [memo[arg] for arg in node.args])
        if node.detail < len(ports):
            x, dtype = access(node.detail), ports[node.detail].dtype
            if node.kind == "flag":
                return self.v.compared("!=", x, x.type(None))
            return formats.decode(b, x, dtype, element)
        number = self.arguments[node.detail].value
        if node.kind == "real":
            number = formats.resized(b, b.bitcast(number, F64), element)
        return self.v.splat(number)

    def _per_element(self, roots: list[Node], known: Memo, access: Access, columns: Any) -> Memo:
        memo = dict(known)
        for node in ordered(roots, known.__contains__):
            if node not in memo:
                memo[node] = self._evaluate(node, memo, access, columns)
        return memo

    def _per_row(self, roots: list[Node], memo: Memo) -> None:
        for node in ordered(roots, memo.__contains__):
            if node in memo or not per_row(node):
                continue
            if node.op == "pick":
                x, labels = node.args[0], memo[node.args[1]]
                columns = self.b.trunc(labels, vector(I32))
                memo[node] = self._per_element([x], memo, partial(self._gather, labels), columns)[x]
            else:
                access = partial(self._tile_access, self.b.word(0))
                memo[node] = self._evaluate(node, memo, access, None)

    def _unstashed(self, one: Pass) -> dict[Node, int]:
        return self.stashed if one is self.passes[-1] else {}

    def _at(self, one: Pass, roots: list[Node], known: Memo, access: Access, column: Word) -> Memo:
        """`roots` for the vector at `column`. `access` takes the column first."""
        b, access = self.b, partial(access, column)
        columns = self.v.splat(b.trunc(column.value, I32))
        columns = b.add(columns, lane_numbers(I32)) if self.direction.along else columns
        known = known | {node: access(port) for node, port in self._unstashed(one).items()}
        return self._per_element(roots, known, access, columns)

    def _body(
        self, one: Pass, known: Memo, access: Access, column: Word, slots: list[Any], mask: Any
    ) -> None:
        memo = self._at(one, one.roots(), known, access, column)
        for node, slot in zip(one.reductions, slots, strict=True):
            self._accumulate(node.op, slot, memo[node.args[0]], mask)
        for port, node in one.stores:
            access(column, port, memo[node])

    def _run(
        self, one: Pass, known: Memo, access: Access, start: Word, stop: Word, slots: list[Any]
    ) -> None:
        """The body for each vector between two columns, in phases if it is long."""
        b, step = self.b, LANES if self.direction.along else 1
        early = phases(one.roots(), known.keys() | self._unstashed(one).keys())
        if not early:
            with b.range(start, stop, step) as column:
                self._body(one, known, access, column, slots, None)
            return
        kept: Memo = {}
        with b.range(start, stop, step * _BATCH) as first:
            count = (stop - first).min(step * _BATCH) // step
            for nodes in (*early, []):
                with b.range(0, count) as i:
                    column = first + i * step
                    given = known | {n: b.load(self._offset(at, i)) for n, at in kept.items()}
                    if not nodes:
                        self._body(one, given, access, column, slots, None)
                        continue
                    memo = self._at(one, nodes, given, access, column)
                    for node in nodes:
                        kept[node] = b.array(memo[node].type, _BATCH)
                        b.store(memo[node], self._offset(kept[node], i))

    def _sweep(self, one: Pass, known: Memo, access: Access, stop: Word) -> list[Any]:
        """The whole vectors up to the column `stop`. Returns the reductions' accumulators."""
        b, length = self.b, _RUN * (LANES if self.direction.along else 1)
        totals = [self._accumulator(node.op, self.real) for node in one.reductions]
        if not any(node.op == "sum" for node in one.reductions):
            self._run(one, known, access, b.word(0), stop, totals)
            return totals
        with b.range(0, stop, length) as start:
            runs = [self._accumulator(node.op, self.real) for node in one.reductions]
            self._run(one, known, access, start, stop.min(start + length), runs)
            for node, total, run in zip(one.reductions, totals, runs, strict=True):
                self._accumulate(node.op, total, b.load(run))
        return totals

    def _across(self, one: Pass, memo: Memo) -> None:
        slots = self._sweep(one, memo, self._tile_access, self.length)
        for node, slot in zip(one.reductions, slots, strict=True):
            memo[node] = self.b.load(slot)

    def _along(self, one: Pass, memo: Memo) -> None:
        b, v = self.b, self.v

        def lane(slot: Any, row: Word) -> Any:
            return self._offset(b.bitcast(slot, slot.type.pointee.element.as_pointer()), row)

        # Per-row values pass through the stack, where a lane can be addressed.
        spilled = {node: b.local(memo[node]) for node in one.needs}
        results = [self._accumulator(node.op, self.real) for node in one.reductions]
        # The first pass waits for memory and the second for arithmetic, so fetch during that.
        ahead = len(self.passes) > 1 and one is self.passes[1]
        whole = self.length & -LANES
        rest = self.length - whole
        with b.range(0, self.count) as row:
            known = {node: v.splat(b.load(lane(slot, row))) for node, slot in spilled.items()}
            places = zip(self.pointers, self.strides, strict=True)
            starts = [self._offset(pointer, row * strides.lane) for pointer, strides in places]
            slots = self._sweep(one, known, partial(self._row_access, starts, None, ahead), whole)
            with b.if_then(rest > 0):
                if self.direction.long:  # end the last vector with the row
                    column, mask = self.length - LANES, b.not_(v.first(b.word(LANES) - rest))
                else:
                    column, mask = whole, v.first(rest)
                access = partial(self._row_access, starts, mask, ahead)
                self._body(one, known, access, column, slots, mask)
            for node, slot, result in zip(one.reductions, slots, results, strict=True):
                b.store(v.fold(node.op, b.load(slot)), lane(result, row))
        for node, result in zip(one.reductions, results, strict=True):
            memo[node] = b.load(result)
