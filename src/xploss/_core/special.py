"""Special functions that the array API lacks, as formulas."""

import math
from functools import cache

import numpy as np

from xploss._core.maths import is_single, polynomial
from xploss._core.types import Namespace, Value

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)


@cache
def _erf_exponent(reach: float, degree: int) -> list[float]:
    """``-log(erfc(x)) / x`` from 0 to `reach`, as a polynomial on -1 to 1."""

    def exact(u: float) -> float:
        x = (u + 1) * reach / 2
        return -(math.log1p(-math.erf(x)) if x < 0.5 else math.log(math.erfc(x))) / x

    # Nodes and sums are exact enough for a float64 fit only if the angles are reduced first.
    n = degree + 1
    angles = [[math.pi * (j * (2 * k + 1) % (4 * n)) / (2 * n) for k in range(n)] for j in range(n)]
    samples = [exact(math.cos(angle)) for angle in angles[1]]
    series = [math.fsum(np.cos(row) * samples) * 2 / n for row in angles]
    return [float(c) for c in np.polynomial.chebyshev.cheb2poly([series[0] / 2, *series[1:]])]


def erf(xp: Namespace, x: Value) -> Value:
    """For kernels, and for libraries with no autodiff. Formulas call ``xp.erf``."""
    reach, degree = (4.0, 12) if is_single(xp) else (6.0, 31)
    size = xp.abs(x)
    size = xp.where(size > reach, reach, size)
    exponent = polynomial(size * (2 / reach) - 1.0, _erf_exponent(reach, degree))
    y = xp.expm1(-xp.abs(size * exponent))
    return xp.where(x < 0, y, 0.0 - y)


def stirling_rest(xp: Namespace, x: Value) -> tuple[Value, Value]:
    """`a` and `b` such that ``log(x!) = x * log(x) - x + a + log(b)``, for `x` above 0.

    Both grow slowly, so a log-likelihood can cancel the large terms by hand.
    """
    shift, terms = (4, 4) if is_single(xp) else (10, 7)
    inverse = 1.0 / (x + shift)
    product = xp.sqrt(inverse * (0.5 / math.pi))
    for k in range(1, shift):
        product = product * ((x + k) * inverse)
    series = inverse * polynomial(inverse * inverse, _STIRLING[:terms])
    # Below this size the term is lost in rounding, and the quotient could overflow.
    return (x * xp.log1p(shift / (x + 1e-30)) - shift) + series, 1.0 / product
