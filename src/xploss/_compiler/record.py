"""Runs a definition on symbols, giving the graph of its value and derivatives."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np

from xploss._compiler.derive import diagonal, gradient
from xploss._compiler.graph import (
    FUNCTIONS,
    Aside,
    Node,
    apply,
    constant,
    is_infinite,
    source,
    where,
)
from xploss._compiler.simplify import simplify
from xploss._core.call import BATCH, KEPT, ROW, Call, Definition, Gathering, Slot, Space, Wanted
from xploss._core.statistics import Statistic, leaves


class Symbols:
    """A formula's namespace, over nodes."""

    inf, nan = math.inf, math.nan
    has_slopes = True
    where = staticmethod(where)
    number = staticmethod(constant)
    shortcut = staticmethod(partial(apply, "graft"))
    isinf = staticmethod(is_infinite)

    def __init__(self, dtype: str) -> None:
        self.largest = float(np.finfo(dtype).max)
        for op in ("abs", "binade", "detach", "floor", "graft", "masked", *FUNCTIONS):
            setattr(self, op, partial(apply, op))

    def isnan(self, x: Node) -> Node:
        return x != x


class SymbolicAxes:
    """`xploss._core.call.Axes`, over nodes. Its sizes are inputs, named ``(what, span)``."""

    def __init__(self, span: int) -> None:
        self.span = span
        self.size = source(("size", span), "real", 0)
        self.shrink = source(("shrink", span), "real", 0)
        self.count = source(("size", span), "index", 0)

    def sum(self, x: Node) -> Node:
        return apply("sum", x, detail=self.span)

    def max(self, x: Node) -> Node:
        return apply("max", x, detail=self.span)

    def one_hot(self, label: Node) -> Node:
        return apply("one_hot", label)

    def pick(self, x: Node, label: Node) -> Node:
        return apply("pick", x, label)

    def aside(self, function: Callable[..., Any], *xs: Node, each: bool = False) -> Node:
        return apply("aside", *xs, detail=Aside(function, self.span, each))


class Output(NamedTuple):
    """A node, broadcast over `span`. A derivative is `like` an operand in shape and dtype."""

    node: Node
    span: int
    like: str | None


@dataclass(frozen=True, eq=False)
class Recording:
    outputs: tuple[Output, ...]
    state: Statistic = None
    """If statistics are wanted: they, with an output's node or a number for each value."""

    @cached_property
    def simplified(self) -> list[Node]:
        """The outputs' nodes, faster to evaluate but no longer fit to differentiate."""
        return simplify([output.node for output in self.outputs])


def record(call: Call, wanted: Wanted) -> Recording:
    frame = call.frame
    slots = tuple(slot._replace(shape=slot.shape and ()) for slot in frame.slots)
    return _record(
        call.definition, slots, frame.result, frame.mode, frame.choices, call.dtype, wanted
    )


@cache
def _record(
    definition: Definition,
    slots: tuple[Slot, ...],
    span: int,
    mode: str,
    choices: tuple[tuple[str, Any], ...],
    dtype: str,
    wanted: Wanted,
) -> Recording:
    values: dict[str, Any] = {name: source(name, kind, own) for name, kind, own, _ in slots}
    named = {slot.name: slot for slot in slots}
    kept, batch, row = (SymbolicAxes(role) for role in (KEPT, BATCH, ROW))
    space = Space(Symbols(dtype), kept, batch, row, mode, named, dict(choices))
    if wanted.statistics:
        state = cast(Gathering, definition).gather(space, values)
        nodes = dict.fromkeys(x for _, x in leaves(state) if isinstance(x, Node))
        return Recording(tuple(Output(x, KEPT | x.span, None) for x in nodes), state)
    result = definition.compute(space, values)

    seed = source("upstream", "real", span) if wanted.upstream else constant(1)
    inputs = [values[name] for name in wanted.slopes]
    slopes = gradient(result, seed, inputs, span=span)
    if wanted.second:
        slopes = [diagonal(slope, x) for slope, x in zip(slopes, inputs, strict=True)]
    derivatives = (Output(s, x.span, x.detail) for s, x in zip(slopes, inputs, strict=True))
    value = [Output(result, span, None)] if wanted.value else []
    probe = [Output(apply("sum", result, detail=span), 0, None)] if wanted.probe else []
    return Recording((*value, *derivatives, *probe))
