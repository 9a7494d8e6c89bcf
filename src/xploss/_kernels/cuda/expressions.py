"""A graph's operations as lines of Triton.

A program works on tiles of shape ``[rows, columns]``. Per-row values have shape ``[rows, 1]``.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from xploss._compiler.graph import Node, ordered
from xploss._kernels.kernel import STRIDED, Kernel, per_row

_SPELLING = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "neg": "-{}",
    "lt": "{} < {}",
    "le": "{} <= {}",
    "eq": "{} == {}",
    "ne": "{} != {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "not": "~{}",
    "shift_left": "{} << {}",
    "shift_right": "{} >> {}",
    "where": "tl.where({}, {}, {})",
    "abs": "tl.abs({})",
    "exp": "tl.exp({})",
    "sqrt": "tl.sqrt({})",
    "floor": "tl.floor({})",
    "sin": "tl.sin({})",
    "cos": "tl.cos({})",
    "rsqrt": "tl.rsqrt({})",
    "fma": "tl.fma({}, {}, {})",
    "cast": "{}.to({type})",
    "reinterpret": "{}.to({type}, bitcast=True)",
}
IDENTITY = {"sum": "0.0", "max": 'float("-inf")'}
COMBINE = {"sum": "{} + {}", "max": "tl.maximum({}, {})"}

Memo = dict[Node, str]


class Block(NamedTuple):
    """A program's share of the work, which is compiled in."""

    rows: int
    columns: int
    warps: int
    resident: int
    """Whether all its elements stay in registers, so that passes share what they load."""
    shares: int = 1
    """The number of programs that hold one row between them."""
    realigned: int = 0
    """As bits, the ports whose rows start off a 16-byte boundary, and all alike."""


class Place(NamedTuple):
    """Where per-element values are read and written: at ``start + columns`` of each row."""

    start: str
    columns: str
    mask: str
    inside: str | None = None
    """The columns that count, or None for all."""
    past_boundary: str | None = None
    """`start`, counted from the row's first boundary, if it is on one."""


class Expressions:
    def __init__(self, kernel: Kernel, block: Block) -> None:
        self.kernel, self.block = kernel, block
        self.real = f"tl.{kernel.dtype}"
        bits = f"tl.int{kernel.dtype[-2:]}"
        self.types = {"real": self.real, "bits": bits, "index": "tl.int64", "flag": "tl.int1"}
        self.lines: list[str] = []
        self._depth = self._count = 0
        # A tile of one row needs no mask for rows, which lets whole blocks go unmasked.
        self.live = "live" if block.rows > 1 else "None"

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextmanager
    def under(self, header: str) -> Iterator[None]:
        self.line(header)
        self._depth += 1
        yield
        self._depth -= 1

    def let(self, expression: str) -> str:
        self._count += 1
        self.line(f"v{self._count} = {expression}")
        return f"v{self._count}"

    def stride(self, port: int, dim: str) -> str:
        known = getattr(self.kernel.ports[port], dim)
        return f"s{port}_{dim}" if known == STRIDED else str(known)

    def pointer(self, port: int, place: Place | None = None) -> str:
        """A scalar pointer plus offsets, which costs far fewer registers than a tile of them."""

        def scaled(index: str, dim: str) -> str:
            stride = self.stride(port, dim)
            return f"{index}{'.to(tl.int64)' * (not stride.isdigit())} * {stride}"

        rows = scaled("rows", "lane") if self.block.rows > 1 else "rows"
        if place is None:
            return f"p{port} + {rows}"
        start = f"p{port} + {place.start} * {self.stride(port, 'inner')}"
        if place.past_boundary and self.block.realigned >> port & 1:
            start = f"boundary{port} + {place.past_boundary}"
        return f"{start} + ({rows} + {scaled(place.columns, 'inner')})"

    def _expression(self, node: Node, memo: Memo, place: Place) -> str:
        ports, own = self.kernel.ports, self.types[node.kind]
        if node.op == "constant":
            value = repr(node.detail) if math.isfinite(node.detail) else f'float("{node.detail}")'
            return f"tl.full([1, 1], {value}, {own})"
        if node.op == "one_hot":
            return f"{place.columns} == ({memo[node.args[0]]} - {place.start}).to(tl.int32)"
        if node.op != "input":
            return _SPELLING[node.op].format(*(memo[arg] for arg in node.args), type=own)
        if node.detail >= len(ports):
            number = f"n{node.detail - len(ports)}"
            if own == "tl.float64":
                return f"tl.full([1, 1], {number}, tl.int64).to(tl.float64, bitcast=True)"
            return f"tl.full([1, 1], {number}, {own})"
        if ports[node.detail].wide:
            loaded = f"tl.load({self.pointer(node.detail, place)}, {place.mask})"
        else:
            loaded = f"tl.load({self.pointer(node.detail)}, {self.live})"
        return f"{loaded} != 0" if node.kind == "flag" else f"{loaded}.to({own})"

    def evaluate(self, roots: list[Node], memo: Memo, place: Place) -> Memo:
        for node in ordered(roots, memo.__contains__):
            if node not in memo:
                memo[node] = self.let(self._expression(node, memo, place))
        return memo

    def evaluate_rows(self, roots: list[Node], memo: Memo) -> None:
        for node in ordered(roots, memo.__contains__):
            if node in memo or not per_row(node):
                continue
            if node.op == "pick":
                x, label = node.args
                memo[node] = self.evaluate([x], dict(memo), Place("0", memo[label], self.live))[x]
            else:
                self.evaluate([node], memo, Place("0", "0", self.live))
