"""A checked call: everything about it but the contents of its arrays.

Each axis of a call has one role. A *span* is a set of roles, held as bits: those along which
a value may vary. Definitions speak of roles and never of axes, so one recording of a
definition serves every shape and rank.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from xploss._core.domains import Domain
from xploss._core.types import Namespace, Shape, Value

KEPT = 1
"""Axes that survive the reduction."""
BATCH = 2
"""Axes that the reduction removes."""
ROW = 4
"""The class or feature axis, which the formula itself consumes."""
ENTRIES = KEPT | BATCH
EVERYTHING = ENTRIES | ROW

Kind: TypeAlias = Literal["real", "flag", "index"]
Values: TypeAlias = dict[str, Value]

SETTINGS = frozenset({"reduction", "axis", "class_axis", "feature_axis"})
"""Keywords that shape the computation, as does an option whose default is a boolean or a
string. Others are operands, read at run time. So is `multioutput` when it is an array."""


class Slot(NamedTuple):
    """One operand. `shape` has the call's rank, or is None for a Python number."""

    name: str
    kind: Kind
    span: int
    shape: Shape | None


class Frame(NamedTuple):
    """How the operands line up. `mode` is the setting that selects the computation."""

    shape: Shape
    roles: tuple[int, ...]
    slots: tuple[Slot, ...]
    result: int
    mode: str
    choices: tuple[tuple[str, Any], ...] = ()
    """Options that the formula gets as Python values, and may branch on."""
    fusable: bool = True
    """False if the formula sorts, so that no kernel can do all of it. See `Axes.aside`."""

    def dense(self) -> set[str]:
        """The operands that have a value for every element, so that a kernel gives their slope."""
        form = ("real", self.slots[0].span, self.shape)
        return {slot.name for slot in self.slots if slot[1:] == form and slot.name != "weight"}

    def axes(self, span: int) -> tuple[int, ...]:
        return tuple(axis for axis, role in enumerate(self.roles) if role & span)

    def extent(self, span: int) -> Shape:
        """The shape of an array that has the axes in `span` and no others."""
        return tuple(self.shape[axis] for axis in self.axes(span))

    def aligned(self, span: int) -> Shape:
        """The same, with the other axes in place at size 1."""
        return tuple(n if r & span else 1 for n, r in zip(self.shape, self.roles, strict=True))

    def measure(self, what: str, span: int) -> Any:
        """The "size" of `span`, or "shrink": the power of two that keeps its sums in range."""
        size = math.prod(self.extent(span))
        return size if what == "size" else 0.5 ** math.ceil(math.log2(max(size, 1)))


class Axes(Protocol):
    """The axes of one role. Reductions broadcast first, and keep the axes at size 1."""

    @property
    def size(self) -> Value: ...

    @property
    def count(self) -> Value:
        """The size as an integer."""

    @property
    def shrink(self) -> Value:
        """A power of two that is at most ``1 / size``."""

    def sum(self, x: Value) -> Value: ...

    def max(self, x: Value) -> Value:
        """Has no slope, and may or may not pass NaN on."""

    def one_hot(self, label: Value) -> Value: ...

    def pick(self, x: Value, label: Value) -> Value:
        """`x` at `label`, which must be in range."""

    def aside(self, function: Callable[..., Value], *xs: Value, each: bool = False) -> Value:
        """Work that has no slope and needs real arrays, such as a sort.

        ``function(xp, *xs)`` gets the whole array API, and these axes as one last axis. It keeps
        that axis at size 1, or with `each` at full size.
        """


@dataclass(frozen=True)
class Pairwise:
    """Work for `Axes.aside` along a row, which a kernel can also do by comparing every pair."""

    sorting: Callable[..., Value]
    by_pairs: Callable[..., Value]
    """``by_pairs(xp, row, each, *xs)`` is a formula. ``each(x)`` lists the elements of a row."""

    def __call__(self, xp: Namespace, *xs: Value) -> Value:
        return self.sorting(xp, *xs)


class Space(NamedTuple):
    """What a definition computes with."""

    xp: Namespace
    kept: Axes
    batch: Axes
    row: Axes
    mode: str
    slots: Mapping[str, Slot]
    choices: Mapping[str, Any]


class Violation(NamedTuple):
    """Where the operand `name` is outside its domain."""

    name: str
    where: Value
    domain: Domain


class Definition(Protocol):
    """A loss or score, as the backends see it."""

    name: str
    registered: str
    """Its key in `xploss._core.registry.DEFINITIONS`, or "" if it has none."""
    data: tuple[str, ...]
    """The arguments that are always arrays."""
    keywords: Mapping[str, Any]
    domains: Mapping[str, Domain]

    def __hash__(self) -> int: ...

    def arrange(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        """Check shapes and settings. Operands that the frame has no slot for go unused."""

    def compute(self, space: Space, values: Values) -> Value: ...

    def violations(self, space: Space, values: Values) -> Iterator[Violation]: ...


class Gathering(Protocol):
    """A definition whose value follows from a statistic, as in `xploss._core.statistics`."""

    @property
    def streams(self) -> bool:
        """Whether the statistics of parts merge into that of the whole."""

    def gather(self, space: Space, values: Values) -> Any: ...


def streams(definition: Definition) -> bool:
    """Whether `definition` is `Gathering`, and streams."""
    return getattr(definition, "streams", False)


class Call(NamedTuple):
    definition: Definition
    frame: Frame
    dtype: str
    """The precision of the computation and of its result: "float32" or "float64"."""


class Wanted(NamedTuple):
    """The outputs of one evaluation, in this order."""

    value: bool = True
    slopes: tuple[str, ...] = ()
    """Operands to differentiate the result's sum by."""
    upstream: bool = False
    """Whether an extra operand, "upstream", weights that sum."""
    second: bool = False
    """Whether the slopes give way to the diagonals of their Hessians."""
    in_place: bool = False
    """Whether a kernel may write each slope over its operand."""
    statistics: bool = False
    """Whether all of the above give way to the statistics that the definition gathers."""
    probe: bool = False
    """Whether the sum of the value comes last, to show a NaN without another sweep."""

    def slots(self, frame: Frame) -> tuple[Slot, ...]:
        if not self.upstream:
            return frame.slots
        return (*frame.slots, Slot("upstream", "real", frame.result, frame.aligned(frame.result)))
