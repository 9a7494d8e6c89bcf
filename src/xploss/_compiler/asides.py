"""Cuts a graph at work that no kernel can do, such as a sort, so that kernels do the rest."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from xploss._compiler.graph import Aside, Node, constant, ordered, rewrite, source
from xploss._compiler.record import Output, Recording, SymbolicAxes, Symbols
from xploss._core.call import ROW, Pairwise, Slot

_FEW = 64
"""The longest rows in which comparing every pair beats a sort."""


def _replaced(recording: Recording, rule: Callable[[Node, list[Node]], Node | None]) -> Recording:
    roots = zip(recording.outputs, rewrite(recording.simplified, rule), strict=True)
    return Recording(tuple(output._replace(node=node) for output, node in roots))


def unrolled(recording: Recording, length: int, dtype: str) -> Recording:
    """With its `Pairwise` work written out, if rows of this `length` are short enough."""
    return _unrolled(recording, length, dtype) if length <= _FEW and pause(recording) else recording


@cache
def _unrolled(recording: Recording, length: int, dtype: str) -> Recording:
    row = SymbolicAxes(ROW)

    def each(x: Node) -> list[Node]:
        return [row.pick(x, constant(i, "index")) for i in range(length)]

    def rule(node: Node, args: list[Node]) -> Node | None:
        work = node.op == "aside" and node.detail.function
        return (
            work.by_pairs(Symbols(dtype), row, each, *args) if isinstance(work, Pairwise) else None
        )

    return _replaced(recording, rule)


class Pause(NamedTuple):
    before: Recording
    """Its outputs are the arguments of `work`."""
    work: Aside
    result: Slot
    """Without its shape."""
    after: Recording
    """The graph's own outputs, which read the result as an input."""


@cache
def pause(recording: Recording) -> Pause | None:
    """At the first such work, if there is any."""
    aside = next((node for node in ordered(recording.simplified) if node.op == "aside"), None)
    if aside is None:
        return None
    found = source(f"aside {id(aside)}", "real", aside.span)  # equal nodes are one object
    after = _replaced(recording, lambda node, _: found if node is aside else None)
    before = Recording(tuple(Output(arg, arg.span, None) for arg in aside.args))
    result = Slot(found.detail, "real", aside.span, ())
    return Pause(before, aside.detail, result, after)
