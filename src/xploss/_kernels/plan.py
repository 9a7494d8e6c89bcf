"""A call's launches, worked out once for its shapes and strides."""

import math
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from xploss._compiler.record import Recording, record
from xploss._compiler.stages import POSITIONS, Stage, stages
from xploss._core.call import ROW, Call, Values, Wanted
from xploss._core.types import Array, Shape
from xploss._kernels import layout
from xploss._kernels.kernel import STRIDED, Device, Launch, Memory, Port, kernel


class View(NamedTuple):
    """How an operand lies in memory. Strides are in elements."""

    dtype: str
    shape: Shape
    strides: Shape


Getter = Callable[[dict[Any, Any]], Sequence[Any]]


def getter(keys: Iterable[Any]) -> Getter:
    """Looks all of `keys` up at once. On small arrays, a comprehension would cost a tenth."""
    match tuple(keys):
        case ():
            return lambda _: ()
        case (key,):
            return lambda held: (held[key],)
        case several:
            return itemgetter(*several)


class _Step(NamedTuple):
    launch: Launch
    arrays: Getter
    numbers: Getter
    allocators: list[tuple[int, Callable[[], Array]]]
    unfinished: list[tuple[int, str]]
    """Results that come back in partial sums or maxima."""


class Plan:
    """Computes what is `wanted` of a call, for operands that lie as `views` say.

    `views` has None for a Python number. A `guarded` plan leaves its outputs as they are
    when "upstream" is 1, and finds that out on the device. A `recording` replaces the call's own.
    """

    def __init__(
        self,
        call: Call,
        wanted: Wanted,
        views: tuple[View | None, ...],
        memory: Memory,
        device: Device,
        guarded: bool = False,
        recording: Recording | None = None,
    ) -> None:
        self._call, self._memory, self._device, self._guarded = call, memory, device, guarded
        frame, recording = call.frame, recording or record(call, wanted)
        # Arrays by name or sink key: their dtype, span, and strides along the frame's axes.
        self._arrays: dict[Any, tuple[str, int, Shape]] = {}
        for slot, view in zip(wanted.slots(frame), views, strict=True):
            if view is not None:
                aligned = slot.shape or frame.aligned(0)
                strides = layout.aligned_strides(view.shape, view.strides, aligned)
                self._arrays[slot.name] = view.dtype, slot.span, strides
        self._order = layout.memory_order(self._arrays[frame.slots[0].name][2], frame.shape)
        self._in_place = wanted.in_place
        self._aliases: list[tuple[int, str]] = []
        self._given: dict[Any, Any] = {}
        self._steps = [self._step(stage) for stage in stages(recording)]
        self._partial = {key for step in self._steps for key, _ in step.unfinished}
        self._results = getter(range(len(recording.outputs)))

    def run(self, operands: Values, into: Sequence[Array] | None = None) -> Sequence[Array]:
        """The outputs. `into` offers arrays for them, laid out as a run would lay them out."""
        held: dict[Any, Any] = {**self._given, **operands}
        for key, name in self._aliases:
            held[key] = held[name]
        if into:
            held.update((key, x) for key, x in enumerate(into) if key not in self._partial)
        for launch, arrays, numbers, allocators, unfinished in self._steps:
            for key, allocate in allocators:
                if key not in held:
                    held[key] = allocate()
            launch(arrays(held), numbers(held))
            for key, op in unfinished:
                held[key] = self._memory.combine(op, held[key])
        return self._results(held)

    def _declare(self, stage: Stage) -> list[tuple[Shape, Shape]]:
        """Lay the stage's results out, and return their own shapes and strides."""
        frame, declared = self._call.frame, []
        for sink in stage.sinks:
            axes, shape = frame.axes(sink.span), frame.extent(sink.span)
            order = [axes.index(a) for a in (axes if sink.op else self._order) if a in axes]
            strides = layout.dense_strides(shape, order)
            dtype = self._arrays[sink.like][0] if sink.like else ""
            aligned = layout.aligned_strides(shape, strides, frame.aligned(sink.span))
            self._arrays[sink.key] = (
                dtype if "float" in dtype else self._call.dtype,
                sink.span,
                aligned,
            )
            if self._in_place and sink.like:
                self._arrays[sink.key] = self._arrays[sink.like]
                self._aliases.append((sink.key, sink.like))
            declared.append((shape, strides))
        return declared

    def _step(self, stage: Stage) -> _Step:
        frame, declared = self._call.frame, self._declare(stage)
        names = [node.detail for node in stage.inputs]
        if POSITIONS in names:
            self._arrays[POSITIONS] = "int64", ROW, tuple(int(role == ROW) for role in frame.roles)
            self._given[POSITIONS] = self._memory.positions(frame.measure("size", ROW))
        arrays: list[Any] = [sink.key for sink in stage.sinks]
        arrays += [name for name in names if name in self._arrays]
        if self._guarded and "upstream" not in arrays:
            arrays.append("upstream")
        numbers = [i for i, name in enumerate(names) if name not in self._arrays]
        self._given |= {name: frame.measure(*name) for name in names if isinstance(name, tuple)}

        dtypes, spans, strides = zip(*(self._arrays[key] for key in arrays), strict=True)
        nest = layout.nest(stage, frame, self._order, list(strides), list(spans))
        tiling = self._device.tile(nest, self._in_place or self._guarded)
        splits = [tiling.chunk * stride for stride in nest.inner.strides]
        totals: dict[int, str] = {}
        allocators, unfinished = [], []
        for port, (sink, (shape, own)) in enumerate(zip(stage.sinks, declared, strict=True)):
            copies, size = 1, math.prod(shape)
            if sink.op and size == 1 and not (stage.whole_rows and sink.span & ROW):
                copies, totals[port] = tiling.parts, sink.op
            elif sink.op:
                nest, copies = _with_partials(nest, port, size)
                splits[port], copies = copies * size, copies * tiling.splits
            if sink.op and copies > 1:
                shape, own = (copies, *shape), (size, *own)
                unfinished.append((sink.key, sink.op))
            allocators.append((sink.key, self._memory.allocator(shape, own, dtypes[port])))

        def describe(port: int) -> Port:
            inner, lane = (dim.strides[port] for dim in (nest.inner, nest.lane))
            if port in totals:
                return Port(dtypes[port], False, 0, 0, totals[port])
            if nest.whole_rows:
                wide = bool(spans[port] & ROW)
            else:
                wide = not stage.sinks[port].op if port < len(stage.sinks) else inner != 0
            inner, lane = (s if s in (0, 1) else STRIDED for s in (inner, lane))
            return Port(dtypes[port], wide, inner, lane)

        places = tuple(
            len(arrays) + numbers.index(i) if i in numbers else arrays.index(name)
            for i, name in enumerate(names)
        )
        ports = tuple(describe(port) for port in range(len(arrays)))
        guard = arrays.index("upstream") if self._guarded else None
        code = kernel(
            stage, self._call.dtype, ports, places, len(nest.outer), guard, self._in_place
        )
        launch = self._device.launcher(code, nest, tiling, splits, self._memory)
        return _Step(
            launch, getter(arrays), getter(names[i] for i in numbers), allocators, unfinished
        )


def _with_partials(nest: layout.Nest, port: int, size: int) -> tuple[layout.Nest, int]:
    """Give `port` a copy of its `size` results for each row that it still has to reduce."""
    grid, copies = [], 1
    for dim in reversed(nest.grid):
        if dim.reduced:
            strides = (*dim.strides[:port], copies * size, *dim.strides[port + 1 :])
            dim, copies = dim._replace(strides=strides), copies * dim.size
        grid.append(dim)
    lane, *outer = grid
    return nest._replace(outer=tuple(reversed(outer)), lane=lane), copies
