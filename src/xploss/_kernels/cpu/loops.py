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
from xploss._kernels.cpu import formats, stash
from xploss._kernels.cpu.builder import F64, I32, Builder, Word
from xploss._kernels.cpu.phases import phases
from xploss._kernels.cpu.ports import Cursor, Tile
from xploss._kernels.cpu.vectors import LANES, Vectors, filled, lane_numbers, vector
from xploss._kernels.kernel import Kernel, Pass, per_row
from xploss._kernels.layout import Nest, Tiling, ceil_div

_IDENTITY = {"sum": 0.0, "max": -math.inf}
_RUN = 64
"""Terms that a lane adds up before starting afresh, which bounds the rounding error."""
STACKED = 64
"""The longest rows whose values stay on the stack between passes across them."""
_BATCH = 16
"""Vectors that go through one phase of a loop before the next."""

Memo = dict[Node, Any]
Access = Callable[..., Any]
"""Given a port, loads a vector from it. Given a vector too, stores that."""


class Direction(NamedTuple):
    along: int
    whole: int
    """Along: whether every row fills a vector. Across: whether each has at most `STACKED`."""
    alternate: int = 0
    """A bit for each port in which a vector's elements lie two apart."""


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
        way = "along" if direction.along else "across"
        ways = [way if direction.alternate >> i & 1 else "" for i in range(len(kernel.ports))]
        self.ports = [
            Cursor(self.v, port, arguments[i], read, kernel.outer_rank, ways[i])
            for i, port in enumerate(kernel.ports)
        ]
        first = len(self.ports)
        self.numbers = {i: arguments[i] for i in range(first, first + len(kernel.numbers))}
        self.stack: dict[int, Any] = {}
        self.resized = self.b.words(1)
        self.resized[0] = 0

    def _accumulator(self, op: str, element: Any) -> Any:
        return self.b.local(filled(element, _IDENTITY[op]))

    def _accumulate(self, op: str, slot: Any, x: Any, mask: Any = None) -> None:
        if mask is not None:
            x = self.b.select(mask, x, filled(x.type.element, _IDENTITY[op]))
        self.b.store(self.v.combine(op, self.b.load(slot), x), slot)

    def emit(self) -> None:
        b, ports = self.b, self.kernel.ports
        self.passes, results = self.kernel.lowered(marked=True)
        if self.direction.whole and not self.direction.along:
            parked = stash.on_the_stack(self.kernel, self.passes)
        else:
            parked = stash.in_the_gradient(self.kernel, self.passes, self.direction.along)
        self.parked = dict(zip(map(id, self.passes), parked, strict=True))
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
                        self._accumulate(*totals[port], wide, self.tile.live)
                    else:
                        self._column(b.word(0), port, memo[node])
            for port, (op, slot) in totals.items():
                total = formats.resized(b, self.v.fold(op, b.load(slot)), self.real)
                b.store(total, b.offset(self.ports[port].base, part))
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
        count = self.rows.min(self.height - row)
        self.tile = Tile(count, self.v.first(count))
        with self.b.if_then(self.b.not_(self.resized[0] == count), likely=False):
            self.resized[0] = count
            for port in self.ports:
                port.resize(count)
        for port in self.ports:
            port.locate(self.tile, row, split, indices)

    def _column(self, column: Word, port: int, x: Any = None) -> Any:
        """One element of every row. Past the ports, it is on the stack."""
        if port < len(self.ports):
            return self.ports[port].across(column, x)
        if x is None:
            return self.b.load(self.b.offset(self.stack[port], column))
        self.stack[port] = self.b.array(x.type, STACKED)
        return self.b.store(x, self.b.offset(self.stack[port], column))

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
        number = self.numbers[node.detail].value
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
                x, label = node.args
                access: Access = partial(self._picked, memo[label])
                if label.op == "constant":
                    access = partial(self._column, self.b.word(label.detail))
                columns = self.b.trunc(memo[label], vector(I32))
                memo[node] = self._per_element([x], memo, access, columns)[x]
            else:
                access = partial(self._column, self.b.word(0))
                memo[node] = self._evaluate(node, memo, access, None)

    def _picked(self, labels: Any, port: int) -> Any:
        return self.ports[port].picked(labels)

    def _at(self, one: Pass, roots: list[Node], known: Memo, access: Access, column: Word) -> Memo:
        """`roots` for the vector at `column`. `access` takes the column first."""
        b, access = self.b, partial(access, column)
        columns = self.v.splat(b.trunc(column.value, I32))
        columns = b.add(columns, lane_numbers(I32)) if self.direction.along else columns
        known = known | {node: access(port) for node, port in self.parked[id(one)].items()}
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
        early = phases(one.roots(), known.keys() | self.parked[id(one)].keys())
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
                    given = known | {n: b.load(b.offset(at, i)) for n, at in kept.items()}
                    if not nodes:
                        self._body(one, given, access, column, slots, None)
                        continue
                    memo = self._at(one, nodes, given, access, column)
                    for node in nodes:
                        kept[node] = b.array(memo[node].type, _BATCH)
                        b.store(memo[node], b.offset(kept[node], i))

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
        slots = self._sweep(one, memo, self._column, self.length)
        for node, slot in zip(one.reductions, slots, strict=True):
            memo[node] = self.b.load(slot)

    def _along(self, one: Pass, memo: Memo) -> None:
        b, v = self.b, self.v

        def lane(slot: Any, row: Word) -> Any:
            return b.offset(b.bitcast(slot, slot.type.pointee.element.as_pointer()), row)

        def access(move: Any, **how: Any) -> Access:
            return lambda column, port, x=None: move(self.ports[port], column, x, **how)

        # Per-row values pass through the stack, where a lane can be addressed.
        spilled = {node: b.local(memo[node]) for node in one.needs}
        results = [self._accumulator(node.op, self.real) for node in one.reductions]
        # The first pass waits for memory and the second for arithmetic, so fetch during that.
        ahead = len(self.passes) > 1 and one is self.passes[1]
        whole = self.length & -LANES
        rest = self.length - whole
        with b.range(0, self.tile.rows) as row:
            known = {node: v.splat(b.load(lane(slot, row))) for node, slot in spilled.items()}
            for port in self.ports:
                port.enter(row, self.rows)
            slots = self._sweep(one, known, access(Cursor.along, ahead=ahead), whole)
            with b.if_then(rest > 0):
                if self.direction.whole:  # end the last vector with the row
                    column, mask = self.length - LANES, b.not_(v.first(b.word(LANES) - rest))
                    last = access(Cursor.along, ahead=ahead, mask=mask)
                else:
                    column, mask, last = whole, v.first(rest), access(Cursor.ending, count=rest)
                self._body(one, known, last, column, slots, mask)
            for node, slot, result in zip(one.reductions, slots, results, strict=True):
                b.store(v.fold(node.op, b.load(slot)), lane(result, row))
        for node, result in zip(one.reductions, results, strict=True):
            memo[node] = b.load(result)
