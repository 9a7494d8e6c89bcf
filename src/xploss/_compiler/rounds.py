"""Cuts a graph into rounds, between which the devices that share its arrays exchange totals.

A reduction along axes that are divided among devices ends a round: each device reduces its own
shard, and later rounds read the combined result as an input. So softmax on divided classes is
three rounds, for the maximum, the mass and the rest, and only per-row numbers travel.
"""

from functools import cache
from typing import NamedTuple, cast

from xploss._compiler.graph import REDUCTIONS, Node, apply, ordered, rewrite, source, where
from xploss._compiler.record import Output, Recording
from xploss._core.call import ROW, Frame, Kind, Slot

_START, _COUNT = "first class", "classes here"


class Total(NamedTuple):
    """A result that the devices combine with `op`, along the axes in `over`."""

    name: str
    op: str
    over: int


class Round(NamedTuple):
    recording: Recording
    totals: tuple[Total, ...]
    """One for each output, or none in the last round, whose outputs are the graph's own."""
    slots: tuple[Slot, ...]
    """The inputs beyond the operands. Numbers have no shape, and totals have the shape ()."""

    def numbers(self, shard: Frame, whole: Frame, start: int) -> dict[str, float]:
        """Their values, for a `shard` whose rows begin at the class `start` of the `whole`."""
        found = {_START: start, _COUNT: shard.measure("size", ROW)}
        for name in (slot.name for slot in self.slots if slot.shape is None):
            if name not in found:
                what, span, _ = name.split()
                found[name] = whole.measure(what, int(span))
        return found


@cache
def rounds(recording: Recording, divided: int, known: frozenset[str]) -> tuple[Round, ...]:
    """`divided` is the span of the divided axes. `known` names totals from an earlier run."""
    start, count = source(_START, "index", 0), source(_COUNT, "index", 0)
    depths: dict[Node, int] = {}
    found: dict[int, dict[Total, Node]] = {}
    added: dict[Node, Slot] = {}

    def added_input(name: str, node: Node, shape: tuple[()] | None) -> Node:
        leaf = source(name, node.kind, node.span)
        added[leaf] = Slot(name, cast(Kind, node.kind), node.span, shape)
        return leaf

    def exchanged(node: Node, own: Node, op: str, over: int) -> Node:
        total = Total(f"total {id(node)}", op, over & divided)  # equal nodes are one object
        leaf = added_input(total.name, node, ())
        if total.name not in known:
            depth = max(depths.get(below, 0) for below in ordered([own]))
            found.setdefault(depth, {})[total], depths[leaf] = own, depth + 1
        return leaf

    def cut(node: Node, args: list[Node]) -> Node | None:
        if node.op == "input" and isinstance(node.detail, tuple):
            what, span = node.detail
            return added_input(f"{what} {span} {node.kind}", node, None)
        if node.op in REDUCTIONS and node.detail & divided:
            return exchanged(node, apply(node.op, *args, detail=node.detail), node.op, node.detail)
        if node.op == "one_hot" and divided & ROW:
            return apply("one_hot", args[0] - start)
        if node.op == "pick" and divided & ROW:
            label = args[1] - start
            here = (label >= 0) & (label < count)
            own = where(here, apply("pick", args[0], where(here, label, 0)), 0.0)
            return exchanged(node, own, "sum", ROW)
        return None

    def finished(outputs: list[Output], totals: tuple[Total, ...]) -> Round:
        nodes = ordered(output.node for output in outputs)
        return Round(
            Recording(tuple(outputs)), totals, tuple(added[n] for n in nodes if n in added)
        )

    added_input(_START, start, None)
    added_input(_COUNT, count, None)
    roots = rewrite(recording.simplified, cut)
    early = (
        finished([Output(node, node.span, None) for node in own.values()], tuple(own))
        for _, own in sorted(found.items())
    )
    last = [old._replace(node=new) for old, new in zip(recording.outputs, roots, strict=True)]
    return (*early, finished(last, ()))
