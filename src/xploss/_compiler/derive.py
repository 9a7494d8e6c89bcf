"""Derivatives of a graph, as graphs.

This is reverse mode, as in torch and JAX, so a formula that is safe under their autodiff is
safe here for the same reasons.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from xploss._compiler.graph import Node, apply, constant, ordered, where
from xploss._core.call import EVERYTHING

# For each operation: (slope of the result, result, *arguments) -> slopes of the arguments.
_RULES: dict[str, Callable[..., tuple[Node | None, ...]]] = {
    "add": lambda g, y, a, b: (g, g),
    "sub": lambda g, y, a, b: (g, -g),
    "mul": lambda g, y, a, b: (g * b, g * a),
    "div": lambda g, y, a, b: (g / b, -(g / b) * y),
    "neg": lambda g, y, a: (-g,),
    "abs": lambda g, y, a: (g * where(a > 0, 1.0, where(a < 0, -1.0, apply("detach", y))),),
    "exp": lambda g, y, a: (g * y,),
    "expm1": lambda g, y, a: (g * (y + 1.0),),
    "tanh": lambda g, y, a: (g * (1.0 - y * y),),
    "erf": lambda g, y, a: (g * (2 / math.sqrt(math.pi) * apply("exp", -(a * a))),),
    "sin": lambda g, y, a: (g * apply("cos", a),),
    "cos": lambda g, y, a: (-g * apply("sin", a),),
    "log": lambda g, y, a: (g / a,),
    "log1p": lambda g, y, a: (g / (1.0 + a),),
    "sqrt": lambda g, y, a: (g / (2.0 * y),),
    "where": lambda g, y, c, a, b: (None, where(c, g, 0.0), where(c, 0.0, g)),
    "masked": lambda g, y, keep, a, filler: (None, apply("masked", keep, g, 0.0), None),
    "graft": lambda g, y, value, twin: (None, g),
    "sum": lambda g, y, a: (g,),
    "pick": lambda g, y, a, label: (where(apply("one_hot", label), g, 0.0), None),
}
_FLAT = ("detach", "max", "binade", "cast", "floor", "aside")


def _is_reduction(node: Node) -> bool:
    return node.op in ("sum", "pick")


def gradient(
    result: Node, seed: Node, by: Sequence[Node], *, span: int, local: bool = False
) -> list[Node]:
    """Slopes of ``sum(seed * result)`` over `span`, with respect to each node of `by`.

    With `local`, reductions count as inputs and nothing is summed: each element of `result`
    is differentiated by the values that it reads.
    """
    nodes = ordered([result], lambda node: node.op in _FLAT or (local and _is_reduction(node)))
    active = set(by)
    for node in nodes:
        if node.kind == "real" and node.op not in _FLAT and not active.isdisjoint(node.args):
            active.add(node)

    def total(slope: Node, over: int) -> Node:
        return slope if local or not over else apply("sum", slope, detail=over)

    # Terms that a broadcast spread out wait here, by span, so that each span is summed once.
    terms: dict[Node, dict[int, Node]] = {result: {span & ~result.span: seed}}
    slopes: dict[Node, Node] = {}
    for node in reversed(nodes):
        if node not in active or node not in terms:
            continue
        parts: list[Any] = [total(term, over) for over, term in terms[node].items()]
        slopes[node] = slope = sum(parts[1:], parts[0])
        if not node.args or (local and _is_reduction(node)):
            continue
        reach = node.span | (node.detail if node.op == "sum" else 0)
        for arg, term in zip(node.args, _RULES[node.op](slope, node, *node.args), strict=True):
            if term is not None and arg in active:
                waiting, over = terms.setdefault(arg, {}), reach & ~arg.span
                waiting[over] = waiting[over] + term if over in waiting else term
    return [slopes.get(node, constant(0)) for node in by]


def diagonal(slope: Node, x: Node) -> Node:
    """The derivative of each element of `slope` by the same element of `x`.

    An element depends on its `x` directly, and through each reduction that it reads.
    """
    one = constant(1)
    nodes = ordered([slope], lambda node: node.op in _FLAT or _is_reduction(node))
    reductions = [node for node in nodes if _is_reduction(node)]
    result, *links = gradient(slope, one, [x, *reductions], span=EVERYTHING, local=True)
    for reduction, link in zip(reductions, links, strict=True):
        (pull,) = gradient(reduction, one, [x], span=reduction.span)
        if pull is not constant(0):
            result = result + link * pull
    return result
