"""Cuts a graph into stages, each of which is one sweep over memory.

A reduction along a row stays inside its stage. A reduction over the batch ends one, because
its result needs every thread. So a weighted mean is two stages: a cheap one sums the weights,
and the next writes value and gradient together. What depends on the classes alone, and not on
the row, gets a stage too.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from xploss._compiler.graph import REDUCTIONS, Node, ordered, reduces_batch, rewrite, source
from xploss._compiler.record import Recording
from xploss._core.call import BATCH, ROW

POSITIONS = "positions along the row"
"""The name of an input that holds 0, 1, 2 and so on."""


class Sink(NamedTuple):
    """An array that a stage produces: `node`, or else ``op(node) / divisor``.

    Later stages read it as the input named `key`. A recording's outputs have keys from 0.
    """

    key: int
    node: Node
    span: int
    op: str | None = None
    divisor: Node | None = None
    like: str | None = None

    def roots(self) -> list[Node]:
        return [self.node] if self.divisor is None else [self.node, self.divisor]


@dataclass(frozen=True, eq=False)
class Stage:
    space: int
    """The span that the sweep covers."""
    over: int
    """The span that its reducing sinks remove."""
    sinks: tuple[Sink, ...]
    inputs: tuple[Node, ...]
    whole_rows: bool
    """Whether it runs row by row. A sum for each class treats the row as any other kept axis."""


def _by_position(node: Node, args: list[Node]) -> Node | None:
    return source(POSITIONS, "index", ROW) == args[0] if node.op == "one_hot" else None


def _same_for_every_row(node: Node) -> bool:
    """Whether it is enough work on the classes alone to be worth doing only once."""
    if node.span & BATCH or node.kind != "real":
        return False
    return sum(bool(below.args and below.span & ROW) for below in ordered([node])) > 4


@cache
def stages(recording: Recording) -> tuple[Stage, ...]:
    outputs = recording.outputs
    roots = recording.simplified
    ready: dict[int, int] = {}
    cuts: dict[Node, Node] = {}
    groups: dict[tuple[int, int, bool], dict[int, list[Sink]]] = {}

    def result_of(node: Node, summand: Node, op: str | None, over: int) -> Node:
        """The input through which later stages read `node`."""
        if node not in cuts:
            key = len(outputs) + len(cuts)
            cuts[node] = source(key, "real", node.span)
            place(Sink(key, summand, node.span, op), over)
        return cuts[node]

    def cut(node: Node, _: list[Node]) -> Node | None:
        return result_of(node, node.args[0], node.op, node.detail) if reduces_batch(node) else None

    def hoist(node: Node, _: list[Node]) -> Node | None:
        return result_of(node, node, None, 0) if _same_for_every_row(node) else None

    def place(sink: Sink, over: int) -> None:
        node, *divisor = rewrite(sink.roots(), cut, reduces_batch)
        if node.span & BATCH and any(x.span & (BATCH | ROW) == ROW for x in ordered([node])):
            (node,) = rewrite([node], hoist, _same_for_every_row)
        sink = sink._replace(node=node, divisor=divisor[0] if divisor else None)
        by_class = bool(over and sink.span & ROW) and not any(
            below.op in (*REDUCTIONS, "pick") for below in ordered(sink.roots())
        )
        if by_class:
            sink = sink._replace(node=rewrite([node], _by_position)[0])
        space, depth = sink.span | over, 0
        for below in ordered(sink.roots()):
            space |= below.span
            if below.op == "input":
                depth = max(depth, ready.get(below.detail, 0))
        ready[sink.key] = depth + 1
        whole_rows = bool(space & ROW) and not by_class
        groups.setdefault((depth, space, whole_rows), {}).setdefault(over, []).append(sink)

    for key, (node, (_, span, like)) in enumerate(zip(roots, outputs, strict=True)):
        # A mean divides as it sums, which saves a stage.
        total, divisor = node.args if node.op == "div" else (node, None)
        if reduces_batch(total) and total.op == "sum" and not total.detail & node.span:
            place(Sink(key, total.args[0], span, "sum", divisor, like), total.detail)
        else:
            place(Sink(key, node, span, like=like), 0)

    result = []
    for (_, space, whole_rows), by_over in sorted(groups.items()):
        stores = by_over.pop(0, [])
        for over, sinks in by_over.items() or [(0, [])]:
            nodes = ordered(node for sink in sinks + stores for node in sink.roots())
            inputs = tuple(node for node in nodes if node.op == "input")
            result.append(Stage(space, over, (*sinks, *stores), inputs, whole_rows))
            stores = []
    return tuple(result)
