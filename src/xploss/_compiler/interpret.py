"""Evaluates a graph on arrays, which gives derivatives to libraries that have no autodiff."""

from collections.abc import Mapping, Sequence
from typing import Any

from xploss._compiler.graph import ARITHMETIC, PREDICATES, REDUCTIONS, Node, ordered
from xploss._core.call import BATCH, KEPT, ROW, Space, Values
from xploss._core.types import Array

_OPERATORS = ARITHMETIC | PREDICATES


def interpret(
    roots: Sequence[Node], space: Space, values: Values, known: Mapping[Node, Array] = {}
) -> list[Array]:
    """The arrays of `roots`. Those of the nodes in `known` are taken as given."""
    roles = {KEPT: space.kept, BATCH: space.batch, ROW: space.row}

    def evaluate(node: Node, args: list[Any]) -> Any:
        if node.op == "constant":
            return space.xp.number(node.detail, node.kind)
        if node.op == "input" and isinstance(node.detail, str):
            return values[node.detail]
        if node.op == "input":
            what, role = node.detail
            return getattr(roles[role], "count" if node.kind == "index" else what)
        if node.op in REDUCTIONS:
            for role in (ROW, BATCH, KEPT):
                if role & node.detail:
                    args = [getattr(roles[role], node.op)(*args)]
            return args[0]
        if node.op == "aside":
            function, role, each = node.detail
            return roles[role].aside(function, *args, each=each)
        if node.op in _OPERATORS:
            return _OPERATORS[node.op](*args)
        return getattr(space.row if node.op in ("pick", "one_hot") else space.xp, node.op)(*args)

    nodes = [node for node in ordered(roots, known.__contains__) if node not in known]
    last_reader = {arg: node for node in nodes for arg in node.args}
    needed = set(roots)
    results = dict(known)
    for node in nodes:
        results[node] = evaluate(node, [results[arg] for arg in node.args])
        for arg in set(node.args) - needed:
            if last_reader[arg] is node:
                del results[arg]
    return [results[node] for node in roots]
