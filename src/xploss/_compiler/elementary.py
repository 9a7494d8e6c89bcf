"""exp, log and log1p as branch-free arithmetic, good to 2 units in the last place.

A call into the C library would stop vectorisation on the CPU, and makes 16-bit kernels
compute-bound on a GPU. These cover the whole domain, infinities and NaN included. `exp`
flushes subnormal results to 0.
"""

import math
from collections.abc import Collection

import numpy as np

from xploss._compiler.graph import Node, Operand, apply, constant, rewrite, where
from xploss._compiler.record import Symbols
from xploss._core.maths import clip

# ln 2 in two parts. The first is short, so that its product with an exponent is exact.
_LN2 = {
    "float32": (0.693359375, -2.1219444005469057e-4),
    "float64": (0.6931471803691238, 1.9082149292705877e-10),
}
_EXP_DEGREE = {"float32": 7, "float64": 13}
_ATANH_TERMS = {"float32": 4, "float64": 10}


def _fma(a: Operand, b: Operand, c: Operand) -> Node:
    return apply("fma", a, b, c)


def _flip(x: Node) -> Node:
    """A real as its bits, or bits as a real."""
    return apply("reinterpret", x)


def _polynomial(x: Node, coefficients: list[float]) -> Node:
    result = constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = _fma(result, x, coefficient)
    return result


class _Elementary:
    def __init__(self, dtype: str) -> None:
        self.dtype, info = dtype, np.finfo(dtype)
        self.mantissa, self.tiny, self.largest = int(info.nmant), float(info.tiny), float(info.max)

    def _bits(self, value: float) -> Node:
        return constant(int(np.array(value, self.dtype).view(f"int{self.dtype[-2:]}")), "bits")

    def exp(self, x: Node) -> Node:
        """``2**k * exp(r)``, with ``|r| <= ln(2) / 2``."""
        magic = 1.5 * 2.0**self.mantissa  # adding it rounds to an integer, held in the low bits
        shifted = _fma(x, 1 / math.log(2), magic)
        k = shifted - magic
        high, low = _LN2[self.dtype]
        r = _fma(k, -low, _fma(k, -high, x))
        near = _polynomial(r, [1 / math.factorial(n) for n in range(_EXP_DEGREE[self.dtype] + 1)])
        y = _flip(_flip(near) + apply("shift_left", _flip(shifted), self.mantissa))
        limit = np.array(math.log(self.largest), self.dtype)
        if float(limit) > math.log(self.largest):
            limit = np.nextafter(limit, 0)
        return where(x <= float(limit), where(x < math.log(self.tiny), 0.0, y), x + math.inf)

    def _exponent(self, x: Node) -> tuple[Node, Node]:
        """The `e` that puts ``x / 2**e`` within a factor √2 of 1, and `e` in exponent position."""
        e = apply("shift_right", _flip(x) - self._bits(math.sqrt(0.5)), self.mantissa)
        return apply("cast", e, detail="real"), apply("shift_left", e, self.mantissa)

    def _logarithm(self, e: Node, f: Node) -> Node:
        """``log(2**e * (1 + f))``, through the series of ``2 * atanh(f / (2 + f))``."""
        s = f / (2.0 + f)
        z = s * s
        series = _polynomial(z, [-2 / (2 * n + 3) for n in range(_ATANH_TERMS[self.dtype])])
        return _fma(e, math.log(2), f - s * _fma(z, series, f))

    def _ends(self, x: Node, y: Node, pole: float) -> Node:
        y = where(x < math.inf, y, x)
        if _never_negative(x) and pole < 0:
            return y
        return where(x <= pole, where(x == pole, -math.inf, math.nan), y)

    def log(self, x: Node) -> Node:
        subnormal = x < self.tiny
        normal = x * where(subnormal, 2.0**self.mantissa, 1.0)
        e, field = self._exponent(normal)
        e = e - where(subnormal, float(self.mantissa), 0.0)
        return self._ends(x, self._logarithm(e, _flip(_flip(normal) - field) - 1.0), 0.0)

    def log1p(self, x: Node) -> Node:
        # 1 + x is rounded, so it only chooses the exponent: f = x / 2**e + (1 / 2**e - 1).
        e, field = self._exponent(1.0 + x)
        f = _flip(_flip(x) - field) + _fma(_flip(self._bits(4.0) - field), 0.25, -1.0)
        return self._ends(x, self._logarithm(e, f), -1.0)

    def binade(self, x: Node) -> Node:
        size = clip(Symbols, x, self.tiny, 1 / self.tiny)
        return _flip(_flip(size) & self._bits(math.inf))


def _never_negative(x: Node) -> bool:
    return x.op == "exp"


def expand(roots: list[Node], dtype: str, keep: Collection[str] = ()) -> list[Node]:
    """Replace the elementary functions, but for those in `keep`, with arithmetic."""
    functions = _Elementary(dtype)
    for op in ("log1p", "log", "exp", "binade"):  # log1p first, while it can still see an exp
        if op not in keep:
            function = getattr(functions, op)
            roots = rewrite(roots, lambda n, args: function(*args) if n.op == op else None)  # noqa: B023
    return roots
