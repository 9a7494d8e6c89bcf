"""The namespace of a user's formula: the array API's element-wise functions, from our few.

One spelling serves arrays and kernels alike, so a slope at a tie is the same on every path.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from xploss._core.maths import clip
from xploss._core.types import Namespace, Value

_OWN = "abs cos erf exp expm1 floor isinf isnan log log1p sin sqrt tanh detach".split()  # noqa: SIM905


def _maximum(xp: Namespace, a: Value, b: Value) -> Value:
    return xp.where((a < b) | (b != b), b, a)


def _minimum(xp: Namespace, a: Value, b: Value) -> Value:
    return xp.where((a > b) | (b != b), b, a)


def _clip(xp: Namespace, x: Value, min: Value = None, max: Value = None) -> Value:
    return clip(xp, x, -math.inf if min is None else min, math.inf if max is None else max)


def _logaddexp(xp: Namespace, a: Value, b: Value) -> Value:
    high, low = xp.where(a < b, b, a), xp.where(a < b, a, b)
    return high + xp.log1p(xp.exp(xp.where(xp.isinf(high), -math.inf, low - high)))


def _asinh(xp: Namespace, x: Value) -> Value:
    size = xp.where(x < 0, -x, x)
    huge = size > 1e9
    small = xp.where(huge, 0.0, size)
    excess = small + small * small / (1.0 + xp.sqrt(1.0 + small * small))
    y = xp.log1p(xp.where(huge, size - 1.0, excess)) + xp.where(huge, math.log(2), 0.0)
    return xp.where(x < 0, -y, y)


_COMPOSED: dict[str, Callable[..., Value]] = {
    "asinh": _asinh,
    "atanh": lambda xp, x: 0.5 * (xp.log1p(x) - xp.log1p(-x)),
    "ceil": lambda xp, x: -xp.floor(-x),
    "clip": _clip,
    "cosh": lambda xp, x: 0.5 * xp.exp(x) + 0.5 * xp.exp(-x),
    "isfinite": lambda xp, x: xp.abs(x) < math.inf,
    "log2": lambda xp, x: xp.log(x) * (1 / math.log(2)),
    "log10": lambda xp, x: xp.log(x) * (1 / math.log(10)),
    "logaddexp": _logaddexp,
    "maximum": _maximum,
    "minimum": _minimum,
    "ones_like": lambda xp, x: xp.where(xp.isnan(x), 1.0, 1.0),
    "reciprocal": lambda xp, x: 1.0 / x,
    "sign": lambda xp, x: xp.where(x > 0, 1.0, xp.where(x < 0, -1.0, xp.detach(x))),
    "sinh": lambda xp, x: 0.5 * xp.expm1(x) - 0.5 * xp.expm1(-x),
    "square": lambda xp, x: x * x,
    "tan": lambda xp, x: xp.sin(x) / xp.cos(x),
    "zeros_like": lambda xp, x: xp.where(xp.isnan(x), 0.0, 0.0),
}
_OPERATORS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "pow": operator.pow,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_not": operator.invert,
}


class Standard:
    e, inf, nan, pi = math.e, math.inf, math.nan, math.pi

    def __init__(self, xp: Namespace) -> None:
        self._xp, self.where = xp, xp.where

    def _call(self, function: Callable[..., Value], *args: Value, **keywords: Value) -> Value:
        """Python numbers become arrays first, which torch insists on."""
        args = tuple(self._xp.number(x) if isinstance(x, int | float) else x for x in args)
        return function(*args, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name in _OPERATORS:
            return _OPERATORS[name]
        if name in _COMPOSED:
            return partial(self._call, partial(_COMPOSED[name], self._xp))
        if name in _OWN:
            return partial(self._call, getattr(self._xp, name))
        offered = ", ".join(sorted([*_OWN, *_COMPOSED, *_OPERATORS, "where"]))
        raise AttributeError(f"xp has no {name}. A formula sees one element, and has: {offered}.")
