"""A formula's axes, on one device's shard of arrays that several devices share."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias

from xploss._backends.arrays import ArrayAxes, Arrays
from xploss._core.call import BATCH, KEPT, ROW, Call, Frame, Space, Values
from xploss._core.types import Array, Shape, Value


class Cut(Protocol):
    """One axis of a call, divided among devices. Each of them must make the same calls."""

    @property
    def size(self) -> int:
        """Of the undivided axis."""

    @property
    def length(self) -> int:
        """Of the longest part."""

    @property
    def start(self) -> Value:
        """The position of this device's first element."""

    def combine(self, op: str, x: Array) -> Array:
        """The "sum" or "max" of the devices' `x`. A sum can be differentiated."""

    def gather(self, x: Array, axis: int) -> Array: ...

    def own(self, x: Array, axis: int) -> Array:
        """This device's part of an undivided array."""


Cuts: TypeAlias = tuple[Any, ...]
"""A `Cut` or None for each axis of a frame."""


Places: TypeAlias = Mapping[int, int]
"""For each axis of a call that an array runs along, the array's own axis."""


def places(call: Call, operands: Values) -> dict[str, Places]:
    """Of each operand. An axis of size 1 is not divided, and nor is an `indivisible` call."""
    found: dict[str, Places] = {}
    for name, _, _, aligned in call.frame.slots:
        found[name] = {}
        if aligned and not indivisible(call.frame):
            own = [axis for axis, n in enumerate(operands[name].shape) if n != 1]
            found[name] = dict(zip([a for a, n in enumerate(aligned) if n != 1], own, strict=True))
    return found


def indivisible(frame: Frame) -> bool:
    """Whether this counts pairs of entries, which takes all the labels at once."""
    return frame.mode == "divisor" and not frame.fusable and ROW not in frame.roles


def leaders(own: Mapping[str, Places]) -> dict[str, Places]:
    """The first operand that runs along an axis decides how that is divided."""
    found: dict[str, Places] = {}
    for name, axes in own.items():
        taken = [axis for earlier in found.values() for axis in earlier]
        found[name] = {axis: at for axis, at in axes.items() if axis not in taken}
    return found


def shrunk(call: Call, shards: Values, own: Mapping[str, Places]) -> Call:
    """`call`, as it is for one device's `shards` of its operands."""
    sizes = {axis: shards[name].shape[at] for name in own for axis, at in own[name].items()}

    def local(shape: Shape) -> Shape:
        return tuple(n if n == 1 else sizes.get(axis, n) for axis, n in enumerate(shape))

    slots = tuple(
        slot._replace(shape=slot.shape and local(slot.shape)) for slot in call.frame.slots
    )
    return call._replace(frame=call.frame._replace(shape=local(call.frame.shape), slots=slots))


def whole(frame: Frame, cuts: Cuts) -> Frame:
    """A shard's frame, with the shape of the undivided arrays."""
    shape = tuple(n if cut is None else cut.size for n, cut in zip(frame.shape, cuts, strict=True))
    return frame._replace(shape=shape)


class ShardAxes(ArrayAxes):
    """`xploss._core.call.Axes`: reduces the shard, and then across the devices."""

    def __init__(self, xp: Arrays, frame: Frame, role: int, cuts: Cuts) -> None:
        super().__init__(xp, whole(frame, cuts), role)
        self.local = ArrayAxes(xp, frame, role)
        self.cuts: dict[int, Cut] = {a: cuts[a] for a in frame.axes(role) if cuts[a] is not None}

    def _combined(self, op: str, x: Array) -> Array:
        for cut in self.cuts.values():
            x = cut.combine(op, x)
        return x

    def sum(self, x: Array) -> Array:
        return self._combined("sum", self.local.sum(x))

    def max(self, x: Array) -> Array:
        return self._combined("max", self.local.max(x))

    def one_hot(self, label: Array) -> Array:
        for cut in self.cuts.values():
            label = label - cut.start
        return self.local.one_hot(label)

    def pick(self, x: Array, label: Array) -> Array:
        if not self.cuts:
            return self.local.pick(x, label)
        return self.sum(self.xp.where(self.one_hot(label), x, 0.0))

    def aside(self, function: Callable[..., Array], *xs: Array, each: bool = False) -> Array:
        """Such work needs all of these axes on one device, so this alone gathers them."""
        if not self.frame.measure("size", self.role):
            return self.local.aside(function, *xs, each=each)
        xs = tuple(self.local._spread(self.xp.detach(x)) for x in xs)
        for axis, cut in self.cuts.items():
            xs = tuple(cut.gather(x, axis) for x in xs)
        result = super().aside(function, *xs, each=each)
        for axis, cut in self.cuts.items():
            result = cut.own(result, axis) if each else result
        return result


def across(space: Space, frame: Frame, cuts: Cuts) -> Space:
    """`space`, which is a shard's, with reductions that cover all the devices."""
    kept, batch, row = (ShardAxes(space.xp, frame, role, cuts) for role in (KEPT, BATCH, ROW))
    return space._replace(kept=kept, batch=batch, row=row)
