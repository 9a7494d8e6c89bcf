"""Losses on counts."""

import math
from typing import Unpack

from xploss._core.domains import NONNEGATIVE, SCALE
from xploss._core.maths import log_ratio, times, xlogy
from xploss._core.registry import register
from xploss._core.special import stirling_rest
from xploss._core.types import Array, ArrayT, Namespace, Options, Value
from xploss._patterns import Elementwise

_COUNT = NONNEGATIVE.advising("Pass counts.")


def _stirling(xp: Namespace, target: Value) -> Value:
    n = xp.where(target > 1, target, 1.0)
    return xp.where(target > 1, (n + 0.5) * xp.log(n) - n + 0.5 * math.log(2 * math.pi), 0.0)


def _poisson(
    xp: Namespace, rate: Value, target: Value, epsilon: Value | None, stirling: bool
) -> Value:
    loss = rate - xlogy(xp, target, rate if epsilon is None else rate + epsilon)
    return loss + _stirling(xp, target) if stirling else loss


_POISSON = Elementwise(
    "poisson",
    _poisson,
    {"epsilon": None, "stirling": False},
    prediction=NONNEGATIVE.advising("For the logarithm of a rate, use log_poisson."),
    target=_COUNT,
    epsilon=NONNEGATIVE,
)


@register(_POISSON, examples=[{"stirling": True}, {"epsilon": 0.125}])
def poisson(
    prediction: ArrayT,
    target: Array,
    *,
    epsilon: Array | float | None = None,
    stirling: bool = False,
    **options: Unpack[Options],
) -> ArrayT:
    """Poisson negative log-likelihood of a rate: ``prediction - target * log(prediction)``.

    It leaves out ``log(target!)``, which no model can change. Both arguments must be at
    least 0, and a rate of 0 with a count of 0 costs 0.

    Parameters
    ----------
    epsilon
        Add this to the rate inside the logarithm.
    stirling
        Add Stirling's approximation of ``log(target!)`` for targets above 1.

    Examples
    --------
    >>> import numpy as np
    >>> poisson(np.array([0.0, 1.0]), np.array([0, 4]), reduction="none")
    array([0., 1.])
    """
    return _POISSON(prediction, target, options, epsilon=epsilon, stirling=stirling)


def _log_poisson(xp: Namespace, log_rate: Value, target: Value, stirling: bool) -> Value:
    loss = xp.exp(log_rate) - times(xp, target, log_rate)
    return loss + _stirling(xp, target) if stirling else loss


_LOG_POISSON = Elementwise("log_poisson", _log_poisson, {"stirling": False}, target=_COUNT)


@register(_LOG_POISSON)
def log_poisson(
    prediction: ArrayT, target: Array, *, stirling: bool = False, **options: Unpack[Options]
) -> ArrayT:
    """`poisson` for the logarithm of a rate: ``exp(prediction) - target * prediction``.

    Parameters
    ----------
    stirling
        As for `poisson`.

    Examples
    --------
    >>> import numpy as np
    >>> log_poisson(np.array([-np.inf, 0.0]), np.array([0, 4]), reduction="none")
    array([0., 1.])
    """
    return _LOG_POISSON(prediction, target, options, stirling=stirling)


def _negative_binomial_nll(xp: Namespace, mean: Value, target: Value, dispersion: Value) -> Value:
    # The large terms of the three log-gammas are folded into two logarithms of ratios, which
    # keeps the digits for huge counts and on the way to the Poisson limit.
    r, empty = 1.0 / dispersion, target == 0
    n, gap = target + r, target - mean
    count, expected = xp.where(empty, 1.0, target), xp.where(empty, 1.0, mean)
    a, b, c = (stirling_rest(xp, x) for x in (count, r, count + r))
    rest = (a[0] + (b[0] - c[0])) + xp.log(a[1] * (b[1] / c[1]) * (n / r))
    surplus = log_ratio(xp, count * ((r + mean) / n), expected, gap * (r / n))
    shortfall = xp.graft(r * log_ratio(xp, r + mean, n, -gap), r * xp.log1p(-gap / n))
    return shortfall + xp.where(empty, 0.0, count * surplus + rest)


_NEGATIVE_BINOMIAL_NLL = Elementwise(
    "negative_binomial_nll",
    _negative_binomial_nll,
    {"dispersion": 1.0},
    prediction=NONNEGATIVE.advising("Pass the mean, for example through softplus or exp."),
    target=_COUNT,
    dispersion=SCALE.advising("For no extra variance, use poisson."),
)


@register(_NEGATIVE_BINOMIAL_NLL, examples=[{"dispersion": 0.25}])
def negative_binomial_nll(
    prediction: ArrayT,
    target: Array,
    *,
    dispersion: Array | float = 1.0,
    **options: Unpack[Options],
) -> ArrayT:
    """Negative binomial negative log-likelihood, for counts that vary more than Poisson ones.

    `prediction` is the mean ``m``, and the variance is ``m + dispersion * m**2``.
    With ``r = 1 / dispersion``::

        lgamma(r) + lgamma(target + 1) - lgamma(target + r)
            + r * log(1 + m / r) + target * log(1 + r / m)

    Parameters
    ----------
    dispersion
        A number, or the model's own output for each entry.

    Examples
    --------
    >>> import numpy as np
    >>> np.exp(-negative_binomial_nll(np.ones(3), np.array([0, 1, 2]), reduction="none")).round(9)
    array([0.5  , 0.25 , 0.125])
    """
    return _NEGATIVE_BINOMIAL_NLL(prediction, target, options, dispersion=dispersion)
