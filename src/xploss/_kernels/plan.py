"""A call's steps, worked out once for its shapes and strides."""

import math
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

from xploss._compiler.record import Recording, record
from xploss._compiler.stages import POSITIONS, Sink, Stage, stages
from xploss._core.call import ROW, Call, Values, Wanted
from xploss._core.types import Array, Shape
from xploss._kernels import layout
from xploss._kernels.kernel import STRIDED, Kernel, Port, kernel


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


class Buffer(NamedTuple):
    """An array that a plan writes."""

    shape: Shape
    strides: Shape
    dtype: str


class Fold(NamedTuple):
    """The array `key` is the sum or maximum of the array `partials` along its first axis."""

    key: Any
    op: str
    partials: Any


class Step(NamedTuple):
    kernel: Kernel
    nest: layout.Nest
    tiling: layout.Tiling
    splits: list[int]
    """Each port's stride from one split of the row to the next."""
    arrays: list[Any]
    numbers: list[Any]
    folds: list[Fold]
    """What is left to do after the kernel."""


Run = Callable[..., Sequence[Array]]
"""``run(operands, into=None)`` returns the outputs. `into` offers an earlier run's results."""


class Memory(Protocol):
    """What the kernels need from an array library."""

    @property
    def data_at(self) -> int | None:
        """Where an array's address lies from its `handle`, or None if that is its address."""

    def handle(self, array: Array, /) -> int: ...

    def allocator(self, shape: Shape, strides: Shape, dtype: str) -> Callable[[], Array]: ...

    def positions(self, count: int) -> Array:
        """``arange(count)``, as int32."""

    def threads(self) -> tuple[int, int]:
        """How many to use, and the address of the library's own team of them, or else 0."""


class Device(Protocol):
    """A module that compiles and runs kernels."""

    def tile(self, nest: layout.Nest, alone: bool, /) -> layout.Tiling:
        """With `alone`, no two parts may share a row that has several passes."""

    def link(self, plan: "Plan", memory: Memory, /) -> Run: ...


class Plan:
    """The steps that compute what is `wanted` of a call, for operands that lie as `views` say.

    `views` has None for a Python number. A `guarded` plan leaves its outputs as they are
    when "upstream" is 1, and finds that out on the device. A `recording` replaces the call's own.

    Attributes
    ----------
    buffers
        The arrays that the steps write, by key. Operands have their names for keys.
    sizes
        The numbers that follow from the call's shape, by key.
    outputs, results
        The outputs' keys, and those of them that overwrite no operand.
    """

    def __init__(
        self,
        call: Call,
        wanted: Wanted,
        views: tuple[View | None, ...],
        device: Device,
        guarded: bool = False,
        recording: Recording | None = None,
    ) -> None:
        self._call, self._device, self._guarded = call, device, guarded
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
        self.buffers: dict[Any, Buffer] = {}
        self.sizes: dict[Any, float] = {}
        self.outputs: list[Any] = [
            like if like and wanted.in_place else key
            for key, (_, _, like) in enumerate(recording.outputs)
        ]
        self.steps = [self._step(stage) for stage in stages(recording)]
        self.results = [key for key in self.outputs if key in self.buffers]

    def given(self, memory: Memory) -> Values:
        """The operands that the steps read beyond the call's own."""
        if POSITIONS not in self._arrays:
            return {}
        return {POSITIONS: memory.positions(self._call.frame.measure("size", ROW))}

    def _declare(self, sink: Sink) -> Any:
        """Lay a result out, and return its key."""
        if self._in_place and sink.like:
            return sink.like
        frame = self._call.frame
        axes, shape = frame.axes(sink.span), frame.extent(sink.span)
        order = [axes.index(a) for a in (axes if sink.op else self._order) if a in axes]
        strides = layout.dense_strides(shape, order)
        dtype = self._arrays[sink.like][0] if sink.like else ""
        dtype = dtype if "float" in dtype else self._call.dtype
        aligned = layout.aligned_strides(shape, strides, frame.aligned(sink.span))
        self._arrays[sink.key] = dtype, sink.span, aligned
        self.buffers[sink.key] = Buffer(shape, strides, dtype)
        return sink.key

    def _step(self, stage: Stage) -> Step:
        frame, arrays = self._call.frame, [self._declare(sink) for sink in stage.sinks]
        names = [node.detail for node in stage.inputs]
        if POSITIONS in names:
            self._arrays[POSITIONS] = "int32", ROW, tuple(int(role == ROW) for role in frame.roles)
        written = len(arrays)
        arrays += [name for name in names if name in self._arrays]
        if self._guarded and "upstream" not in arrays:
            arrays.append("upstream")
        numbers = [i for i, name in enumerate(names) if name not in self._arrays]
        self.sizes |= {name: frame.measure(*name) for name in names if isinstance(name, tuple)}

        dtypes, spans, strides = zip(*(self._arrays[key] for key in arrays), strict=True)
        nest = layout.nest(stage, frame, self._order, list(strides), list(spans))
        tiling = self._device.tile(nest, self._in_place or self._guarded)
        splits = [tiling.chunk * stride for stride in nest.inner.strides]
        totals: dict[int, str] = {}
        folds = []
        for port, sink in enumerate(stage.sinks):
            if not sink.op:
                continue
            shape, own, dtype = self.buffers[sink.key]
            size = math.prod(shape)
            if size == 1 and not (stage.whole_rows and sink.span & ROW):
                copies, totals[port] = tiling.parts, sink.op
            else:
                nest, copies = _with_partials(nest, port, size)
                splits[port], copies = copies * size, copies * tiling.splits
            if copies > 1:
                arrays[port] = "partials", sink.key
                self.buffers[arrays[port]] = Buffer((copies, *shape), (size, *own), dtype)
                folds.append(Fold(sink.key, sink.op, arrays[port]))

        def describe(port: int) -> Port:
            inner, lane = (dim.strides[port] for dim in (nest.inner, nest.lane))
            if port in totals:
                return Port(dtypes[port], False, 0, 0, totals[port])
            if nest.whole_rows:
                wide = bool(spans[port] & ROW)
            else:
                wide = not stage.sinks[port].op if port < written else inner != 0
            inner, lane = (s if s in (0, 1) else STRIDED for s in (inner, lane))
            return Port(dtypes[port], wide, inner, lane)

        places = tuple(
            len(arrays) + numbers.index(i) if i in numbers else arrays.index(name, written)
            for i, name in enumerate(names)
        )
        ports = tuple(describe(port) for port in range(len(arrays)))
        guard = arrays.index("upstream") if self._guarded else None
        code = kernel(
            stage, self._call.dtype, ports, places, len(nest.outer), guard, self._in_place
        )
        return Step(code, nest, tiling, splits, arrays, [names[i] for i in numbers], folds)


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
