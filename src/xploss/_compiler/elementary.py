"""Elementary functions as branch-free arithmetic, good to 2 epsilons.

A call into the C library would stop vectorisation on the CPU, and makes 16-bit kernels
compute-bound on a GPU. These cover the whole domain, infinities and NaN included. `exp`
flushes subnormal results to 0.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import cast

import numpy as np

from xploss._compiler.bounds import bounds
from xploss._compiler.graph import Node, Operand, apply, constant, rewrite, where
from xploss._compiler.record import Symbols
from xploss._core import special
from xploss._core.maths import clip

# ln 2 in two parts. The first is short, so that its product with an exponent is exact.
_LN2 = {
    "float32": (0.693359375, -2.1219444005469057e-4),
    "float64": (0.6931471803691238, 1.9082149292705877e-10),
}
_EXP_DEGREE = {"float32": 7, "float64": 13}


def _fma(a: Operand, b: Operand, c: Operand) -> Node:
    return apply("fma", a, b, c)


def _flip(x: Node) -> Node:
    """A real as its bits, or bits as a real."""
    return apply("reinterpret", x)


def _polynomial(x: Node, coefficients: list[float]) -> Node:
    """Estrin's scheme, whose short chains of dependent steps keep a CPU's pipelines full."""
    terms = [constant(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = [_fma(odd, x, even) for even, odd in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


class _Elementary:
    def __init__(self, dtype: str) -> None:
        self.dtype, info = dtype, np.finfo(dtype)
        self.mantissa, self.tiny, self.largest = int(info.nmant), float(info.tiny), float(info.max)
        self.eps = float(info.eps)

    def _bits(self, value: float) -> Node:
        return constant(int(np.array(value, self.dtype).view(f"int{self.dtype[-2:]}")), "bits")

    def _reduced(self, x: Node) -> tuple[Node, Node]:
        """`m`, and `k` in exponent position, such that ``exp(x) = 2**k * (1 + m)``."""
        magic = 1.5 * 2.0**self.mantissa  # adding it rounds to an integer, held in the low bits
        shifted = _fma(x, 1 / math.log(2), magic)
        k = shifted - magic
        high, low = _LN2[self.dtype]
        r = _fma(k, -low, _fma(k, -high, x))
        q = _polynomial(r, [1 / math.factorial(n + 1) for n in range(1, _EXP_DEGREE[self.dtype])])
        return _fma(r * r, q, r), apply("shift_left", _flip(shifted), self.mantissa)

    def expm1(self, x: Node) -> Node:
        m, field = self._reduced(x)
        power = _flip(field + self._bits(1.0))
        y = where(x < -40.0, -1.0, _fma(power, m, power - 1.0))
        return y if bounds(x)[1] <= 0 else where(x > 40.0, apply("exp", x), y)

    def tanh(self, x: Node) -> Node:
        m = self.expm1(-2.0 * apply("abs", x))
        return where(x < 0, m, 0.0 - m) / (2.0 + m)

    def exp(self, x: Node) -> Node:
        m, field = self._reduced(x)
        near, vanishes = 1.0 + m, x < math.log(self.tiny)
        if bounds(x)[1] <= 0:
            return where(vanishes, 0.0, near * _flip(field + self._bits(1.0)))
        # The largest 2**k is no finite number, so add `k` to the exponent of `near` instead.
        limit = np.array(math.log(self.largest), self.dtype)
        if float(limit) > math.log(self.largest):
            limit = np.nextafter(limit, 0)
        y = where(vanishes, 0.0, _flip(_flip(near) + field))
        return where(x <= float(limit), y, x + math.inf)

    def _exponent(self, x: Node) -> tuple[Node, Node]:
        """The `e` that puts ``x / 2**e`` within a factor √2 of 1, and `e` in exponent position."""
        e = apply("shift_right", _flip(x) - self._bits(math.sqrt(0.5)), self.mantissa)
        return apply("cast", e, detail="real"), apply("shift_left", e, self.mantissa)

    def _series(self, f: Node, largest: float) -> Node:
        """``log(1 + f)`` for `f` up to `largest`, as ``2 * atanh(f / (2 + f))``."""
        s = f / (2.0 + f)
        z, reach = s * s, (largest / (2 + largest)) ** 2
        terms = next(n for n in count(1) if reach ** (n + 1) / (2 * n + 3) < self.eps / 4)
        return f - s * _fma(z, _polynomial(z, [-2 / (2 * n + 3) for n in range(terms)]), f)

    def _logarithm(self, e: Node, f: Node) -> Node:
        """``log(2**e * (1 + f))``."""
        return _fma(e, math.log(2), self._series(f, math.sqrt(2) - 1))

    def _ends(self, x: Node, y: Node, pole: float) -> Node:
        y = where(x < math.inf, y, x)
        if bounds(x)[0] > pole:
            return y
        return where(x <= pole, where(x == pole, -math.inf, math.nan), y)

    def log(self, x: Node) -> Node:
        subnormal = x < self.tiny
        normal = x * where(subnormal, 2.0**self.mantissa, 1.0)
        e, field = self._exponent(normal)
        e = e - where(subnormal, float(self.mantissa), 0.0)
        return self._ends(x, self._logarithm(e, _flip(_flip(normal) - field) - 1.0), 0.0)

    def log1p(self, x: Node) -> Node:
        low, high = bounds(x)
        if low >= 0 and high <= 1:
            return self._series(x, 1.0)
        # 1 + x is rounded, so it only chooses the exponent: f = x / 2**e + (1 / 2**e - 1).
        e, field = self._exponent(1.0 + x)
        f = _flip(_flip(x) - field) + _fma(_flip(self._bits(4.0) - field), 0.25, -1.0)
        return self._ends(x, self._logarithm(e, f), -1.0)

    def binade(self, x: Node) -> Node:
        size = clip(Symbols, x, self.tiny, 1 / self.tiny)
        return _flip(_flip(size) & self._bits(math.inf))


def expand(roots: list[Node], dtype: str, rough: bool = False, marked: bool = False) -> list[Node]:
    """Replace the elementary functions with arithmetic.

    `rough` trades a float32's last 5 bits for speed on a GPU: it keeps the hardware's `exp`,
    and divides by numbers near 1 through the hardware's reciprocal root. With `marked`, each
    function's result passes through a node "finished", which does nothing.
    """
    functions = _Elementary(dtype)

    def replace(op: str, function: Callable[..., Node | None]) -> list[Node]:
        def rule(node: Node, args: list[Node]) -> Node | None:
            found = function(*args) if node.op == op else None
            marks = marked and found is not None and op != "binade"
            return apply("finished", cast(Node, found)) if marks else found

        return rewrite(roots, rule)

    # `exp` comes last, because the others look at the bounds of their argument.
    roots = replace("erf", partial(special.erf, Symbols(dtype)))
    roots = replace("tanh", _rough_tanh if rough else functions.tanh)
    roots = replace("expm1", functions.expm1)
    roots = replace("log1p", functions.log1p)
    roots = replace("log", functions.log)
    roots = replace("binade", functions.binade)
    return replace("div", _rough_quotient) if rough else replace("exp", functions.exp)


def _rough_tanh(x: Node) -> Node:
    # Near 0 this form cancels, but the series does not.
    e, square = apply("exp", -2.0 * apply("abs", x)), x * x
    far = where(x < 0, e - 1.0, 1.0 - e) / (1.0 + e)
    return where(square < 0.01, x * _polynomial(square, [1.0, -1 / 3, 2 / 15]), far)


def _rough_quotient(a: Node, b: Node) -> Node | None:
    low, high = bounds(b)
    if b.op == "constant" or low < 1 or high > 4:
        return None
    root = apply("rsqrt", b)
    return a * (root * root)
