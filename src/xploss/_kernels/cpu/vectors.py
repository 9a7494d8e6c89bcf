"""A graph's operations on vectors of `LANES` values, as LLVM instructions.

The vectors are explicit, so no heuristic decides whether a loop is vectorised, and no
fast-math flag is needed: sums have one order, and NaN is kept.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir

from xploss._compiler.graph import Node
from xploss._kernels.cpu import jit
from xploss._kernels.cpu.builder import F32, F64, I8, I16, I32, I64, Builder, Word

LANES = 16
"""The same on every processor. LLVM splits a vector into as many registers as it takes."""

_STORED = {"float32": F32, "float64": F64, "float16": I16, "bfloat16": I16, "bool": I8}
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_ON_REALS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv", "neg": "fneg"}
_ON_INTEGERS = {
    "and": "and_",
    "or": "or_",
    "not": "not_",
    "shift_left": "shl",
    "shift_right": "ashr",
}
_INTRINSICS = {"abs": "fabs", "fma": "fmuladd"} | {op: op for op in ("sqrt", "floor", "sin", "cos")}


def stored_type(dtype: str) -> Any:
    """The type of an array's elements in memory. 16-bit floats are handled as their bits."""
    return _STORED.get(dtype) or ir.IntType(8 * np.dtype(dtype).itemsize)


def vector(element: Any) -> Any:
    return ir.VectorType(element, LANES)


def filled(element: Any, value: float) -> Any:
    return _filled(element, value, math.copysign(1, value))


@cache
def _filled(element: Any, value: float, _: float) -> Any:
    """Kept, because a constant remembers its text. The sign tells 0 from -0."""
    return ir.Constant(vector(element), [ir.Constant(element, value)] * LANES)


@cache
def _numbers(element: Any, start: int, count: int) -> Any:
    return ir.Constant(ir.VectorType(element, count), list(range(start, start + count)))


def lane_numbers(element: Any) -> Any:
    return _numbers(element, 0, LANES)


def _suffix(element: Any) -> str:
    return f"v{LANES}{element.intrinsic_name}"


class Vectors:
    def __init__(self, builder: Builder, dtype: str) -> None:
        self.b = builder
        real, bits = (F64, I64) if dtype == "float64" else (F32, I32)
        self.types = {"real": real, "bits": bits, "index": I64, "flag": bits}
        features = jit.processor()[1].split(",")
        width = 512 if "+avx512f" in features else 256 if "+avx2" in features else 128
        self.register = width // bits.width
        self._joined: dict[Any, list[Any]] = {}

    def splat(self, scalar: Any) -> Any:
        empty = ir.Constant(vector(scalar.type), ir.Undefined)
        first = self.b.insert_element(empty, scalar, I32(0))
        return self.b.shuffle_vector(first, empty, filled(I32, 0))

    def first(self, count: Word) -> Any:
        """The mask of the first `count` lanes."""
        return self.b.icmp_signed(
            "<", lane_numbers(I32), self.splat(self.b.trunc(count.value, I32))
        )

    def _lanes(self, a: Any, b: Any, start: int, count: int) -> Any:
        return self.b.shuffle_vector(a, b or a.type(None), _numbers(I32, start, count))

    def _pieces(self, x: Any) -> list[Any]:
        if x in self._joined:
            return self._joined[x]
        return [
            self._lanes(x, None, start, self.register) for start in range(0, LANES, self.register)
        ]

    def _whole(self, pieces: list[Any]) -> Any:
        parts = pieces
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self._lanes(a, b, 0, 2 * a.type.count) for a, b in pairs]
        self._joined[parts[0]] = pieces
        return parts[0]

    # A flag is an integer of all ones or all zeros, and is a boolean for one register at a time
    # only. LLVM would pack a wider boolean, or one that outlives its block, into bytes and back.

    def _flags(self, compare: Callable[..., Any], op: str, a: Any, b: Any) -> Any:
        wide = ir.VectorType(self.types["flag"], self.register)
        pairs = zip(self._pieces(a), self._pieces(b), strict=True)
        return self._whole([self.b.sext(compare(op, *pair), wide) for pair in pairs])

    def compared(self, op: str, a: Any, b: Any) -> Any:
        """Of integers."""
        return self._flags(self.b.icmp_signed, op, a, b)

    def where(self, flag: Any, a: Any, b: Any) -> Any:
        triples = zip(*map(self._pieces, (flag, a, b)), strict=True)
        return self._whole(
            [self.b.select(self.b.icmp_signed("<", c, c.type(None)), x, y) for c, x, y in triples]
        )

    def operation(self, node: Node, args: Sequence[Any]) -> Any:
        b, op, element = self.b, node.op, self.types[node.kind]
        if op == "constant":
            return filled(element, -node.detail if node.kind == "flag" else node.detail)
        if op == "finished":
            return args[0]
        if op == "where":
            return self.where(*args)
        if op == "reinterpret":
            return b.bitcast(args[0], vector(element))
        if op == "cast":  # of an exponent, which is small
            return b.sitofp(b.trunc(args[0], vector(I32)), vector(element))
        if op in _INTRINSICS:
            return self.b.named(
                f"llvm.{_INTRINSICS[op]}.{_suffix(element)}", vector(element), *args
            )
        real = node.args[0].kind == "real"
        if op in _COMPARISONS:
            on_reals = b.fcmp_unordered if op == "ne" else b.fcmp_ordered
            return self._flags(on_reals if real else b.icmp_signed, _COMPARISONS[op], *args)
        return getattr(b, _ON_REALS[op] if real else _ON_INTEGERS.get(op, op))(*args)

    def combine(self, op: str, so_far: Any, x: Any) -> Any:
        if op == "sum":
            return self.b.fadd(so_far, x)
        return self.b.select(self.b.fcmp_ordered(">", x, so_far), x, so_far)

    def fold(self, op: str, x: Any) -> Any:
        """Reduce the lanes to a scalar, by halves."""
        while x.type.count > 1:
            half = x.type.count // 2
            x = self.combine(op, *(self._lanes(x, None, start, half) for start in (0, half)))
        return self.b.extract_element(x, I32(0))

    # Memory. `mask` is None when every lane is live.

    def load(self, pointer: Any, element: Any, mask: Any = None) -> Any:
        pointer = self.b.bitcast(pointer, vector(element).as_pointer())
        if mask is None:
            return self.b.load(pointer, align=1)
        name = f"llvm.masked.load.{_suffix(element)}.p0"
        return self.b.named(name, vector(element), pointer, I32(1), mask, filled(element, 0))

    def store(self, x: Any, pointer: Any, mask: Any) -> None:
        pointer = self.b.bitcast(pointer, x.type.as_pointer())
        if mask is None:
            self.b.store(x, pointer, align=1)
        else:
            name = f"llvm.masked.store.{_suffix(x.type.element)}.p0"
            self.b.named(name, ir.VoidType(), x, pointer, I32(1), mask)

    def load_each(self, pointers: list[Any]) -> Any:
        values = [self.b.load(pointer) for pointer in pointers]
        x = ir.Constant(vector(values[0].type), ir.Undefined)
        for lane, value in enumerate(values):
            x = self.b.insert_element(x, value, I32(lane))
        return x

    def store_each(self, x: Any, pointers: list[Any], lanes: Iterable[int]) -> None:
        for lane in lanes:
            self.b.store(self.b.extract_element(x, I32(lane)), pointers[lane])

    def load_alternate(self, pointer: Any, element: Any) -> Any:
        """Every other element. It reads nothing beyond the last of them."""
        low, high = (self.load(self.b.gep(pointer, [I64(at)]), element) for at in (0, LANES - 1))
        picked = [*range(0, LANES, 2), *range(LANES + 1, 2 * LANES, 2)]
        return self.b.shuffle_vector(low, high, ir.Constant(vector(I32), picked))

    def prefetch(self, pointer: Any) -> None:
        """For reading, into the L2 cache. Any address is safe."""
        address = self.b.bitcast(pointer, I8.as_pointer())
        self.b.named("llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))

    def either(self, condition: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
        """The value of one of two pieces of code, or None if they give none."""
        b, arms = self.b, []
        with b.if_else(condition, likely=True) as branches:
            for branch, code in zip(branches, (yes, no), strict=True):
                with branch:
                    arms.append((code(), b.block))
        if arms[0][0] is None:
            return None
        result = b.phi(arms[0][0].type)
        for arm in arms:
            result.add_incoming(*arm)
        return result
