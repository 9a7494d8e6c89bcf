"""Expression graphs. Equal expressions are one node, so shared work is done once."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from xploss._core.call import ROW

ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
}
PREDICATES: dict[str, Callable[..., Any]] = {
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
}
FUNCTIONS = ("exp", "expm1", "log", "log1p", "sqrt", "tanh", "erf", "sin", "cos")
REDUCTIONS = ("sum", "max")


class Aside(NamedTuple):
    """The arguments of `xploss._core.call.Axes.aside`."""

    function: Callable[..., Any]
    role: int
    each: bool


_NODES: dict[tuple[Any, ...], Node] = {}


class Node:
    """One operation. Python's operators build further nodes, so compare nodes with ``is``.

    `kind` is "real", "flag", "index", or "bits" for a real's bit pattern. `detail` is an
    input's name, a constant's value, the span that a reduction removes, or an `Aside`.
    """

    __slots__ = ("args", "detail", "kind", "op", "span")
    __array_ufunc__ = None

    def __init__(self, op: str, args: tuple[Node, ...], kind: str, span: int, detail: Any) -> None:
        self.op, self.args, self.kind, self.span, self.detail = op, args, kind, span, detail

    def __hash__(self) -> int:
        return id(self)

    def __bool__(self) -> bool:
        raise TypeError(
            "A formula cannot branch on a value, as `if`, `and`, `or`, `min` and `max` do. "
            "In place of `a if condition else b`, write xp.where(condition, a, b)."
        )

    def __abs__(self) -> Node:
        return apply("abs", self)

    def __pow__(self, other: Operand) -> Node:
        return _power(self, other)

    def __rpow__(self, other: float) -> Node:
        return _power(constant(other), self)

    def __add__(self, other: Operand) -> Node:
        return apply("add", self, other)

    def __radd__(self, other: Operand) -> Node:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Node:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Node:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Node:
        return apply("mul", self, other)

    def __rmul__(self, other: Operand) -> Node:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Node:
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return apply("div", other, self)

    def __neg__(self) -> Node:
        return apply("neg", self)

    def __lt__(self, other: Operand) -> Node:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Node:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Node:
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> Node:
        return apply("le", other, self)

    def __eq__(self, other: Operand) -> Node:  # type: ignore[override]
        return apply("eq", self, other)

    def __ne__(self, other: Operand) -> Node:  # type: ignore[override]
        return apply("ne", self, other)

    def __and__(self, other: Operand) -> Node:
        return apply("and", self, other)

    def __or__(self, other: Operand) -> Node:
        return apply("or", self, other)

    def __invert__(self) -> Node:
        return apply("not", self)


Operand = Node | float


def _intern(op: str, args: tuple[Node, ...], kind: str, span: int, detail: Any) -> Node:
    key = (op, tuple(map(id, args)), kind, span, repr(detail))
    return _NODES.setdefault(key, Node(op, args, kind, span, detail))


def source(name: Any, kind: str, span: int) -> Node:
    """An input."""
    return _intern("input", (), kind, span, name)


def constant(value: float, kind: str = "real") -> Node:
    return _intern("constant", (), kind, 0, float(value) if kind == "real" else int(value))


def equals(node: Node, value: float) -> bool:
    return node.op == "constant" and bool(node.detail == value)


def apply(op: str, *operands: Operand, detail: Any = None) -> Node:
    """The node for ``op(*operands)``. Numbers take the kind of the nodes beside them."""
    if op in ARITHMETIC:  # a comparison counts as 0 or 1
        flags = [isinstance(x, Node) and x.kind == "flag" for x in operands]
        operands = tuple(
            where(x, 1.0, 0.0) if f else x for x, f in zip(operands, flags, strict=True)
        )
    data = operands[1:] if op in ("where", "masked") else operands
    kind = next((x.kind for x in data if isinstance(x, Node)), "real")
    args = tuple(x if isinstance(x, Node) else constant(x, kind) for x in operands)
    simpler = _simplify(op, args)
    if simpler is not None:
        return simpler
    span = 0
    for arg in args:
        span |= arg.span
    if op in REDUCTIONS:
        span &= ~detail
    elif op == "pick":
        span &= ~ROW
    elif op == "aside":
        kind, span = "real", span | detail.role if detail.each else span & ~detail.role
    elif op == "one_hot":
        kind, span = "flag", span | ROW
    elif op == "cast":
        kind = detail
    elif op == "reinterpret":
        kind = "real" if kind == "bits" else "bits"
    elif op in PREDICATES and not (kind == "bits" and op in ("and", "or")):
        kind = "flag"
    return _intern(op, args, kind, span, detail)


def where(condition: Operand, a: Operand, b: Operand) -> Node:
    return apply("where", condition, a, b)


def _power(x: Node, y: Operand) -> Node:
    if not isinstance(y, Node) and y == 0.5:
        return apply("sqrt", x)
    if not isinstance(y, Node) and float(y).is_integer():
        if y < 1:
            return 1.0 / _power(x, -y) if y else constant(1)
        half = _power(x, y // 2)
        return half * half * x if y % 2 else half * half
    y, zero = y if isinstance(y, Node) else constant(y), x == 0
    size = apply("exp", y * apply("log", apply("abs", where(zero, 1.0, x))))
    odd, whole = apply("floor", 0.5 * y) != 0.5 * y, apply("floor", y) == y
    sign = where(x < 0, where(whole, where(odd, -1.0, 1.0), math.nan), 1.0)
    at_zero = where(y > 0, where(y == 1, x, 0.0), where(y == 0, 1.0, math.inf))
    return where(zero, where(y == 2, x * x, at_zero), sign * size)


def _simplify(op: str, args: tuple[Node, ...]) -> Node | None:
    """Identities that differentiation leaves behind."""
    if op == "where":
        condition, a, b = args
        if a is b:
            return a
        if a.op == "where" and a.args[0] is condition:
            return where(condition, a.args[1], b)
        if b.op == "where" and b.args[0] is condition:
            return where(condition, a, b.args[2])
        return None
    if op not in ARITHMETIC:
        return args[0] if op in ("log1p", "sum") and equals(args[0], 0) else None
    a, b = args[0], args[-1]
    if a.op == b.op == "constant" and not (op == "div" and b.detail == 0):
        return constant(ARITHMETIC[op](*(x.detail for x in args)), a.kind)
    if op == "neg":
        return a.args[0] if a.op == "neg" else None
    if op in ("add", "sub"):
        return _simplify_sum(op, a, b)
    if equals(b, 1) or (op == "div" and equals(a, 0)):
        return a
    if op == "mul" and equals(a, 1):
        return b
    if op == "mul" and (equals(a, -1) or equals(b, -1)):
        return -(b if equals(a, -1) else a)
    return None


def _simplify_sum(op: str, a: Node, b: Node) -> Node | None:
    if equals(b, 0):
        return a
    if equals(a, 0):
        return b if op == "add" else -b
    if op == "sub" and a is b:
        return constant(0, a.kind)
    if b.op == "neg":
        return apply("sub" if op == "add" else "add", a, b.args[0])
    if a.op == "neg" and op == "add":
        return b - a.args[0]
    if a.op == b.op == "where" and a.args[0] is b.args[0]:
        branches = list(zip(a.args[1:], b.args[1:], strict=True))
        if any(equals(x, 0) or equals(y, 0) for x, y in branches):
            return where(a.args[0], *(apply(op, x, y) for x, y in branches))
    return None


def reduces_batch(node: Node) -> bool:
    if node.op == "aside":
        return bool(node.detail.role != ROW)
    return node.op in REDUCTIONS and node.detail != ROW


def ordered(roots: Iterable[Node], stop: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """Every node under `roots`, each after its arguments. Nodes that `stop` are leaves."""
    seen: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in seen:
            if not stop(node):
                for arg in node.args:
                    visit(arg)
            seen[node] = None

    for node in roots:
        visit(node)
    return list(seen)


def rewrite(
    roots: list[Node],
    rule: Callable[[Node, list[Node]], Node | None],
    stop: Callable[[Node], bool] = lambda _: False,
) -> list[Node]:
    """Rebuild the graph. `rule` sees a node and its new arguments; None keeps its operation."""
    new: dict[Node, Node] = {}
    for node in ordered(roots, stop):
        args = [] if stop(node) else [new[arg] for arg in node.args]
        replacement = rule(node, args)
        if replacement is None:
            replacement = apply(node.op, *args, detail=node.detail) if args else node
        new[node] = replacement
    return [new[node] for node in roots]


def listing(roots: list[Node]) -> str:
    """The graph as text, the same in every process."""
    numbers = {node: i for i, node in enumerate(ordered(roots))}
    lines = [
        f"{i}: {node.op} {[numbers[a] for a in node.args]} {node.kind} {node.span} {node.detail}"
        for node, i in numbers.items()
    ]
    return "\n".join([*lines, f"results: {[numbers[node] for node in roots]}"])


def is_infinite(x: Node) -> Node:
    return apply("abs", x) == math.inf
