"""Losses on counts."""

from typing import Unpack

from xploss._core.domains import NONNEGATIVE
from xploss._core.maths import times, xlogy
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, Namespace, Options, Value
from xploss._patterns import Elementwise

_COUNT = NONNEGATIVE.advising("Pass counts.")


def _poisson(xp: Namespace, rate: Value, target: Value) -> Value:
    return rate - xlogy(xp, target, rate)


_POISSON = Elementwise(
    "poisson",
    _poisson,
    prediction=NONNEGATIVE.advising("For the logarithm of a rate, use log_poisson."),
    target=_COUNT,
)


@register(_POISSON)
def poisson(prediction: ArrayT, target: Array, **options: Unpack[Options]) -> ArrayT:
    """Poisson negative log-likelihood of a rate: ``prediction - target * log(prediction)``.

    It leaves out ``log(target!)``, which no model can change. Both arguments must be at
    least 0, and a rate of 0 with a count of 0 costs 0.

    Examples
    --------
    >>> import numpy as np
    >>> poisson(np.array([0.0, 1.0]), np.array([0, 4]), reduction="none")
    array([0., 1.])
    """
    return _POISSON(prediction, target, options)


def _log_poisson(xp: Namespace, log_rate: Value, target: Value) -> Value:
    return xp.exp(log_rate) - times(xp, target, log_rate)


_LOG_POISSON = Elementwise("log_poisson", _log_poisson, target=_COUNT)


@register(_LOG_POISSON)
def log_poisson(prediction: ArrayT, target: Array, **options: Unpack[Options]) -> ArrayT:
    """`poisson` for the logarithm of a rate: ``exp(prediction) - target * prediction``.

    Examples
    --------
    >>> import numpy as np
    >>> log_poisson(np.array([-np.inf, 0.0]), np.array([0, 4]), reduction="none")
    array([0., 1.])
    """
    return _LOG_POISSON(prediction, target, options)
