"""Pieces of formulas that stay accurate, in value and in slope, at the edges of their range.

Formulas are differentiated as they are written, so they keep two habits. They branch with
``where``, because frameworks disagree on the slope of ``maximum`` and ``clip`` at a tie. And
they give the branch not taken a harmless input, because its slope is still multiplied by 0.

Beyond the array API, their namespace has:

- ``detach(x)``: `x`, with no slope;
- ``masked(keep, x, filler)``: ``where``, for dropping entries. Kernels merge nested ones;
- ``binade(x)``: a power of two near `x`, with no slope and a finite reciprocal;
- ``largest``: the largest finite number of the working precision.

Its ``abs`` has slope 0 at 0 on every backend, and ``where`` takes two Python numbers.
"""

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
