"""Moves vectors between a kernel's arrays and its registers, one tile at a time."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate, islice
from typing import Any, NamedTuple

from xploss._kernels.cpu import formats
from xploss._kernels.cpu.builder import I64, Builder, Word
from xploss._kernels.cpu.vectors import LANES, Vectors, stored_type
from xploss._kernels.kernel import Port


class Tile(NamedTuple):
    rows: Word
    live: Any
    """The mask of the lanes that have a row."""


class Cursor:
    """Points into one port. Its methods load a vector, or if they are given `x`, store that.

    `strides` yields the port's strides: inner, lane, split, and then `rank` outer ones. `alternate`
    names the method, if there is one, whose elements are known to lie two apart.

    Elements that are not adjacent move one by one, which beats a gather or a scatter on most
    processors. Lanes past the end then repeat the last element's address.
    """

    def __init__(
        self, v: Vectors, port: Port, base: Word, strides: Iterator[Word], rank: int, alternate: str
    ) -> None:
        self.b: Builder = v.b
        self.v, self.port, self.alternate = v, port, alternate
        self.element = stored_type(port.dtype)
        self.masks = port.dtype[-2:] in ("32", "64")  # x86 has no masked moves for narrower ones
        self.base = base.pointer(self.element)
        self.inner, self.lane, self.split, *self.outer = islice(strides, 3 + rank)
        self.step = 1 if port.inner == 1 else self.inner
        self.offsets = self.b.words(LANES)

    def resize(self, count: Word) -> None:
        """Prepare for tiles of `count` rows."""
        with self.b.range(0, LANES) as lane:
            self.offsets[lane] = lane.min(count - 1) * self.lane

    def locate(self, tile: Tile, row: Word, split: Word, indices: list[Word]) -> None:
        offset = row * self.lane + split * self.split
        for index, stride in zip(indices, self.outer, strict=True):
            offset += index * stride
        self.tile, self.start = tile, self.b.offset(self.base, offset)

    def _each(self, pointer: Any, offsets: Iterable[Word], x: Any) -> Any:
        pointers = [self.b.offset(pointer, offset) for offset in offsets]
        lanes = reversed(range(LANES))  # so that a live lane is the last to write
        return self.v.load_each(pointers) if x is None else self.v.store_each(x, pointers, lanes)

    def _apart(self, pointer: Any, stride: Word, x: Any) -> Any:
        pointers = list(accumulate([stride] * (LANES - 1), self.b.offset, initial=pointer))
        lanes = range(LANES)
        return self.v.load_each(pointers) if x is None else self.v.store_each(x, pointers, lanes)

    def _adjacent(self, pointer: Any, mask: Any, x: Any) -> Any:
        if x is None:
            return self.v.load(pointer, self.element, mask)
        return self.v.store(x, pointer, mask)

    def _encoded(self, x: Any) -> Any:
        return None if x is None else formats.encode(self.b, x, self.port.dtype)

    def across(self, column: Word, x: Any = None) -> Any:
        """One element of every row."""
        v, pointer, x = self.v, self.b.offset(self.start, column * self.inner), self._encoded(x)
        if self.port.lane == 0 and x is None:
            return v.splat(self.b.load(pointer))
        part = partial(self._each, pointer, (self.offsets[lane] for lane in range(LANES)), x)
        if self.port.lane == 1:
            whole = partial(self._adjacent, pointer, None, x)
            part = partial(self._adjacent, pointer, self.tile.live, x) if self.masks else part
        elif self.alternate == "across" and x is None:
            whole = partial(v.load_alternate, pointer, self.element)
        else:
            whole = partial(self._apart, pointer, self.lane, x)
        return v.either(self.tile.rows == LANES, whole, part)

    def picked(self, labels: Any) -> Any:
        """Each row's element at its label."""
        b, offsets = self.b, []
        for lane in range(LANES):
            label = Word(b, b.extract_element(labels, I64(lane)))
            offsets.append(self.offsets[lane] + label * self.step)
        return self._each(self.start, offsets, None)

    def enter(self, row: Word, rows: Word) -> None:
        """Point at one of the tile's `rows`, for `along`."""
        self.row = self.b.offset(self.start, row * self.lane)
        self.next_tile = rows * self.lane

    def along(self, column: Word, x: Any = None, *, ahead: bool, mask: Any = None) -> Any:
        """Neighbours, all in the row. It stores where `mask` says, and `ahead` fetches early."""
        b, v, known = self.b, self.v, self.port.inner
        pointer = b.offset(self.row, column * self.step)
        if x is None and known == 0:
            return v.splat(b.load(pointer))
        if x is None and known == 1 and ahead:
            v.prefetch(b.offset(pointer, self.next_tile))
        if x is None and self.alternate == "along":
            return v.load_alternate(pointer, self.element)
        x = self._encoded(x)
        if x is not None and mask is not None:  # masked stores are slow on many processors
            x = b.select(mask, x, self.along(column, ahead=False))
        if known == 1:
            return self._adjacent(pointer, None, x)
        return self._apart(pointer, self.inner, x)

    def ending(self, column: Word, x: Any = None, *, count: Word) -> Any:
        """The row's last `count` elements, which do not fill a vector."""
        pointer, x = self.b.offset(self.row, column * self.inner), self._encoded(x)
        if self.port.inner == 1 and self.masks:
            return self._adjacent(pointer, self.v.first(count), x)
        return self._each(pointer, ((count - 1).min(i) * self.inner for i in range(LANES)), x)
