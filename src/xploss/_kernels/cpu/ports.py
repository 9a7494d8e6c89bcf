"""Moves vectors between a kernel's arrays and its registers, one tile at a time."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from xploss._kernels.cpu import formats
from xploss._kernels.cpu.builder import I64, Builder, Word
from xploss._kernels.cpu.vectors import LANES, Vectors, lane_numbers, stored_type
from xploss._kernels.kernel import Port


class Tile(NamedTuple):
    live: Any
    """The mask of the lanes that have a row."""
    full: Any
    """Whether all do."""


class Cursor:
    """Points into one port. Its methods load a vector, or if they are given `x`, store that.

    `strides` yields the port's strides: inner, lane, split, and then `rank` outer ones. With
    `alternate`, a vector's elements are known to lie two apart.
    """

    def __init__(
        self, v: Vectors, port: Port, base: Word, strides: Iterator[Word], rank: int, alternate: bool
    ) -> None:
        self.b: Builder = v.b
        self.v, self.port, self.alternate = v, port, alternate
        self.element = stored_type(port.dtype)
        self.base = base.pointer(self.element)
        self.inner, self.lane, self.split, *self.outer = islice(strides, 3 + rank)

    def locate(self, tile: Tile, row: Word, split: Word, indices: list[Word]) -> None:
        offset = row * self.lane + split * self.split
        for index, stride in zip(indices, self.outer, strict=True):
            offset += index * stride
        self.tile, self.start = tile, self.b.offset(self.base, offset)

    def _move(self, x: Any, pointer: Any, known: int, stride: Word, mask: Any) -> Any:
        b, v, element = self.b, self.v, self.element
        if known == 0 and x is None:
            return v.splat(b.load(pointer))
        if x is not None:
            x = formats.encode(b, x, self.port.dtype)
        if known != 1 and mask is None:
            pointers = [pointer]
            while len(pointers) < LANES:
                pointers.append(b.offset(pointers[-1], stride))
            if x is not None:
                return v.store_each(x, pointers)
            return v.load_alternate(pointer, element) if self.alternate else v.load_each(pointers)
        offsets = None if known == 1 else b.mul(lane_numbers(I64), v.splat(stride.value))
        if x is not None:
            return v.store(x, pointer, offsets, mask)
        return v.load(pointer, element, offsets, mask)

    def across(self, column: Word, x: Any = None) -> Any:
        """One element of every row."""
        pointer = self.b.offset(self.start, column * self.inner)
        move = partial(self._move, x, pointer, self.port.lane, self.lane)
        if self.port.lane == 0 and x is None:
            return move(None)
        return self.v.either(self.tile.full, partial(move, None), partial(move, self.tile.live))

    def picked(self, labels: Any) -> Any:
        """Each row's element at its label."""
        b, v = self.b, self.v

        def each() -> Any:
            rows, pointers = self.start, []
            for lane in range(LANES):
                label = Word(b, b.extract_element(labels, I64(lane)))
                pointers.append(b.offset(rows, label if self.port.inner == 1 else label * self.inner))
                rows = b.offset(rows, self.lane)
            return v.load_each(pointers)

        def live() -> Any:
            rows = b.mul(lane_numbers(I64), v.splat(self.lane.value))
            offsets = b.add(rows, b.mul(labels, v.splat(self.inner.value)))
            return v.load(self.start, self.element, offsets, self.tile.live)

        return v.either(self.tile.full, each, live)

    def enter(self, row: Word, rows: Word) -> None:
        """Point at one of the tile's `rows`, for `along`."""
        self.row = self.b.offset(self.start, row * self.lane)
        self.next_tile = rows * self.lane

    def along(self, mask: Any, inside: bool, ahead: bool, column: Word, x: Any = None) -> Any:
        """Neighbours in the row. With `ahead`, also ask for the next tile's.

        `inside` says that the lanes outside `mask` lie in the row too.
        """
        b, known = self.b, self.port.inner
        pointer = b.offset(self.row, column if known == 1 else column * self.inner)
        if ahead and known == 1 and x is None:
            self.v.prefetch(b.offset(pointer, self.next_tile))
        move = partial(self._move, pointer=pointer, known=known, stride=self.inner)
        if mask is None or not inside or (x is not None and known != 1):
            return move(x, mask=mask)
        found = move(None, mask=None)  # masked moves are slow on many processors
        if x is None:
            return found
        merged = b.select(mask, formats.encode(b, x, self.port.dtype), found)
        return self.v.store(merged, pointer, None, None)
