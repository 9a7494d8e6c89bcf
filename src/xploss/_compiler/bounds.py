"""The range of a node's values, NaN apart, which lets elementary functions skip cases."""

import math
from functools import cache

from xploss._compiler.graph import Node, equals

ANY = (-math.inf, math.inf)


@cache
def bounds(node: Node) -> tuple[float, float]:
    op, args = node.op, node.args
    if node.kind != "real":
        return ANY
    if op == "constant":
        return ANY if math.isnan(node.detail) else (node.detail, node.detail)
    if op == "abs":
        return 0.0, math.inf
    if op == "neg":
        low, high = bounds(args[0])
        return -high, -low
    if op == "exp":
        return 0.0, 1.0 if bounds(args[0])[1] <= 0 else math.inf
    if op in ("add", "mul") and args[0].op == "constant" and 0 < abs(args[0].detail) < math.inf:
        c = args[0].detail
        low, high = sorted(c + x if op == "add" else c * x for x in bounds(args[1]))
        return low, high
    if op == "where":
        (a, b), (c, d) = _given(args[1], args[0], True), _given(args[2], args[0], False)
        return min(a, c), max(b, d)
    return ANY


def _given(node: Node, condition: Node, holds: bool) -> tuple[float, float]:
    """The bounds of `node` in one branch of ``0 < x``, if it is `x` or ``-x``."""
    if node.op == "neg":
        low, high = _given(node.args[0], condition, holds)
        return -high, -low
    if condition.op == "lt" and equals(condition.args[0], 0) and condition.args[1] is node:
        return (0.0, math.inf) if holds else (-math.inf, 0.0)
    return bounds(node)
