"""Pieces of formulas that stay accurate, in value and in slope, at the edges of their range.

Formulas are differentiated as they are written, so they keep two habits. They branch with
``where``, because frameworks disagree on the slope of ``maximum`` and ``clip`` at a tie. And
they give the branch not taken a harmless input, because its slope is still multiplied by 0.

Beyond the array API, their namespace has:

- ``detach(x)``: `x`, with no slope;
- ``graft(value, twin)``: `value`, with the derivatives of `twin`, a plainer form of it that
  rounds worse. Kernels compute only as much of `twin` as its slope needs;
- ``shortcut(value, twin)``: `twin`, for which a kernel takes the equal but cheaper `value`;
- ``masked(keep, x, filler)``: ``where``, for dropping entries. Kernels merge nested ones;
- ``binade(x)``: a power of two near `x`, with no slope and a finite reciprocal;
- ``erf(x)``: the error function;
- ``largest``: the largest finite number of the working precision.

Its ``abs`` has slope 0 at 0 on every backend, and ``where`` takes two Python numbers.
"""

import math
from collections.abc import Sequence

from xploss._core.call import Axes
from xploss._core.types import Namespace, Value


def clip(xp: Namespace, x: Value, low: Value, high: Value) -> Value:
    """Has slope 1 at the bounds, and passes NaN on."""
    return xp.where(x > high, high, xp.where(x < low, low, x))


def times(xp: Namespace, factor: Value, x: Value) -> Value:
    """``factor * x``, where 0 times infinity is 0."""
    return factor * xp.where((factor == 0) & xp.isinf(x), 0.0, x)


def xlogy(xp: Namespace, factor: Value, x: Value) -> Value:
    """``factor * log(x)``, where ``0 * log(0)`` is 0."""
    return factor * xp.log(xp.where((factor == 0) & (x == 0), 1.0, x))


def root(xp: Namespace, x: Value) -> Value:
    """The square root, with slope 0 at 0."""
    return xp.where(x == 0, 0.0, xp.sqrt(xp.where(x == 0, 1.0, x)))


def unit(xp: Namespace, axes: Axes, x: Value) -> Value:
    """A power of two to divide `x` by, so that its squares neither overflow nor vanish."""
    return xp.binade(axes.max(xp.abs(xp.detach(x))))


def mean(axes: Axes, terms: Value, divisor: Value) -> Value:
    """``sum(terms) / divisor``, also where the sum alone would overflow."""
    return axes.sum(terms * axes.shrink) / (divisor * axes.shrink)


def is_single(xp: Namespace) -> bool:
    """Whether the working precision is float32, so that a series may stop sooner."""
    return bool(xp.largest < 1e39)


def polynomial(x: Value, coefficients: Sequence[Value]) -> Value:
    """The constant term comes first."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def ramp(xp: Namespace, x: Value) -> Value:
    """``max(x, 0)``. Passes NaN on.

    Its slope at 0 is 1, because with no margin a model that starts from zeros sits there.
    """
    return xp.where(x < 0, 0.0, x)


def hinged(xp: Namespace, x: Value, squared: bool) -> Value:
    x = ramp(xp, x)
    return x * x if squared else x


def power(xp: Namespace, x: Value, exponent: Value) -> Value:
    """``x**exponent`` where both are at least 0, with slope 0 where `x` is 0.

    `exponent` is an array, or the Python number 1 or 2.
    """
    if isinstance(exponent, int):
        return x * x if exponent == 2 else x
    zero = x < 4.0 / xp.largest  # too small for its reciprocal to be finite
    found = xp.exp(exponent * xp.log(xp.where(zero, 4.0 / xp.largest, x)))
    return xp.where((x == 0) & (exponent > 0), 0.0, found)


def drift(xp: Namespace, x: Value) -> Value:
    """0, with the derivatives of `x` relative to its size. None of them squares a huge `x`."""
    return (x - xp.detach(x)) / xp.detach(x)


def log_ratio(xp: Namespace, a: Value, b: Value, difference: Value) -> Value:
    """``log(a / b)`` for positive numbers, given ``a - b``. Accurate near 1 and far from it."""
    below = difference < 0
    gap, smaller = xp.where(below, -difference, difference), xp.where(below, a, b)
    huge, lift = gap > smaller * (xp.largest / 8.0), 2.0 ** (96 if is_single(xp) else 960)
    size = xp.log1p(gap / (smaller * xp.where(huge, lift, 1.0)))
    size = size + xp.where(huge, math.log(lift), 0.0)
    return xp.graft(xp.where(below, -size, size), xp.log(a) - xp.log(b))


def peak(xp: Namespace, axes: Axes, x: Value) -> Value:
    """The maximum, with its slope shared among ties. Passes NaN on.

    `x` is computed twice and must come out the same, so it may hold no product that is added to.
    """
    top = axes.max(x)
    tied = ~(x < top)
    shared = axes.sum(xp.where(tied, x, 0.0)) / axes.sum(xp.where(tied, 1.0, 0.0))
    return xp.shortcut(top + poison(xp, axes, x), shared)


def poison(xp: Namespace, axes: Axes, x: Value) -> Value:
    """NaN if `x` holds one along `axes`, or else 0. For formulas that read only some of `x`."""
    return axes.sum(xp.where(xp.isnan(x), xp.nan, 0.0))
