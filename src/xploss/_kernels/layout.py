"""Maps a stage over arrays of any rank and strides onto the one loop nest of a kernel.

The nest is ``outer... x lane x inner``. The *inner* dimension is a row: the class axis if the
stage has one, or else a run of neighbouring elements. A *tile* is a few rows that are
neighbours along the *lane* dimension. Nothing is copied to make an array fit.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from xploss._compiler.stages import Stage
from xploss._core.call import ROW, Frame
from xploss._core.types import Shape

SHORT = 16
"""Dimensions shorter than this cannot fill a vector."""


class Dim(NamedTuple):
    size: int
    strides: Shape
    """In elements, for each array of the stage."""
    reduced: bool = False
    pace: int = 0
    """The rank of its stride in the prediction's memory: 0 is the fastest."""


class Nest(NamedTuple):
    outer: tuple[Dim, ...]
    lane: Dim
    inner: Dim
    whole_rows: bool
    """Whether one thread must see all of a row."""

    @property
    def grid(self) -> tuple[Dim, ...]:
        return (*self.outer, self.lane)

    @property
    def outer_size(self) -> int:
        return math.prod(dim.size for dim in self.outer)


class Tiling(NamedTuple):
    """How a device divides a nest into *parts*: `groups` of tiles, times `splits` of the row.

    It follows from the shapes alone, so the order of every sum does too.
    """

    rows: int
    blocks: int
    """Tiles along the lane dimension."""
    tiles: int
    groups: int
    chunk: int
    splits: int
    variant: tuple[int, ...]
    """The device's own choices, which are compiled in."""

    @property
    def parts(self) -> int:
        return self.groups * self.splits


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def aligned_strides(shape: Shape, strides: Shape, aligned: Shape) -> Shape:
    """An array's strides, once size-1 axes have brought it to the shape `aligned`."""
    moving = (stride for size, stride in zip(shape, strides, strict=True) if size != 1)
    return tuple(0 if size == 1 else next(moving) for size in aligned)


def memory_order(strides: Shape, shape: Shape) -> list[int]:
    """The axes from slowest to fastest. A broadcast array has no order of its own."""
    axes = list(range(len(shape)))
    if any(stride == 0 and size != 1 for stride, size in zip(strides, shape, strict=True)):
        return axes
    moving = iter(sorted((a for a in axes if shape[a] != 1), key=lambda a: -abs(strides[a])))
    return [axis if shape[axis] == 1 else next(moving) for axis in axes]


def dense_strides(shape: Shape, order: Sequence[int]) -> Shape:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def _merged(dims: list[Dim]) -> list[Dim]:
    merged: list[Dim] = []
    for dim in dims:
        if (
            merged
            and merged[-1].reduced == dim.reduced
            and merged[-1].strides == tuple(dim.size * stride for stride in dim.strides)
        ):
            dim = dim._replace(size=merged.pop().size * dim.size)
        merged.append(dim)
    return merged


def _best(dims: list[Dim], enough: int) -> Dim:
    """The fastest dimension, or the longest if that one is too short."""
    return dims[-1] if dims[-1].size >= enough else max(reversed(dims), key=lambda dim: dim.size)


def nest(
    stage: Stage, frame: Frame, order: list[int], strides: list[Shape], spans: list[int]
) -> Nest:
    """`strides` and `spans` describe the stage's arrays, along the frame's axes."""

    def dim(axis: int) -> Dim:
        own = tuple(s[axis] for s in strides)
        reduced = bool(frame.roles[axis] & stage.over)
        return Dim(frame.shape[axis], own, reduced, len(order) - order.index(axis))

    space = stage.space & ~ROW if stage.whole_rows else stage.space
    axes = [a for a in order if frame.roles[a] & space and frame.shape[a] != 1]
    dims = _merged([dim(axis) for axis in axes])
    absent = Dim(1, (0,) * len(strides), True, len(order) + 1)
    if stage.whole_rows:
        inner = dim(frame.roles.index(ROW))
        # A batch of one gets the strides of a longer batch, so that it needs no new kernel.
        absent = absent._replace(
            strides=tuple(0 if not s & ~ROW else inner.size if s & ROW else 1 for s in spans)
        )
    elif not dims:
        inner = absent._replace(strides=tuple(int(span & stage.over != 0) for span in spans))
    elif not stage.over or all(d.reduced for d in dims):
        inner = dims.pop()
    elif any(d.reduced for d in dims):
        inner = _best([d for d in dims if d.reduced], 4 * SHORT)
        dims.remove(inner)
    else:
        inner = absent
    lane = _best(dims, SHORT) if dims else absent
    return Nest(tuple(d for d in dims if d is not lane), lane, inner, stage.whole_rows)
