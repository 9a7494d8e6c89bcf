"""Losses on the error between two numbers."""

import math
from typing import Unpack

from xploss._core.domains import NONNEGATIVE, POSITIVE, Domain
from xploss._core.maths import clip, drift, is_single
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, Namespace, Options, Value
from xploss._patterns import Elementwise


def _mse(xp: Namespace, prediction: Value, target: Value) -> Value:
    error = prediction - target
    return error * error


MSE = Elementwise("mse", _mse)


@register(MSE)
def mse(prediction: ArrayT, target: Array, **options: Unpack[Options]) -> ArrayT:
    """Mean squared error: ``(prediction - target)**2``.

    Examples
    --------
    >>> import numpy as np
    >>> print(mse(np.array([1.0, 5.0]), np.array([0.0, 3.0])))
    2.5
    """
    return MSE(prediction, target, options)


def _mae(xp: Namespace, prediction: Value, target: Value) -> Value:
    return xp.abs(prediction - target)


_MAE = Elementwise("mae", _mae)


@register(_MAE)
def mae(prediction: ArrayT, target: Array, **options: Unpack[Options]) -> ArrayT:
    """Mean absolute error: ``|prediction - target|``, with slope 0 where they are equal.

    Examples
    --------
    >>> import numpy as np
    >>> print(mae(np.array([1.0, 5.0]), np.array([0.0, 3.0])))
    1.5
    """
    return _MAE(prediction, target, options)


def _mape(xp: Namespace, prediction: Value, target: Value, epsilon: Value | None) -> Value:
    error, size = xp.abs(prediction - target), xp.abs(target)
    if epsilon is not None:
        size = xp.where(size < epsilon, epsilon, size)
    return error / xp.where((size == 0) & (error == 0), 1.0, size)


_MAPE = Elementwise("mape", _mape, {"epsilon": None}, epsilon=NONNEGATIVE)


@register(_MAPE, examples=[{"epsilon": 0.4}])
def mape(
    prediction: ArrayT,
    target: Array,
    *,
    epsilon: Array | float | None = None,
    **options: Unpack[Options],
) -> ArrayT:
    """Mean absolute percentage error, as a fraction: ``|prediction - target| / |target|``.

    Parameters
    ----------
    epsilon
        Divide by at least this. Without it, any error at a target of 0 costs infinity.

    Examples
    --------
    >>> import numpy as np
    >>> mape(np.array([90.0, 0.0, 1.0]), np.array([100.0, 0.0, 0.0]), reduction="none")
    array([0.1, 0. , inf])
    """
    return _MAPE(prediction, target, options, epsilon=epsilon)


def log_error(xp: Namespace, prediction: Value, target: Value) -> Value:
    """``log1p(prediction) - log1p(target)``, as one log1p that keeps the digits."""
    below = prediction < target
    size = xp.log1p(xp.abs(prediction - target) / (1.0 + xp.where(below, prediction, target)))
    ours, theirs = (xp.log1p(drift(xp, 1.0 + x)) for x in (prediction, target))
    return xp.graft(xp.where(below, -size, size), ours - theirs)


def msle_formula(xp: Namespace, prediction: Value, target: Value) -> Value:
    error = log_error(xp, prediction, target)
    return error * error


ABOVE_MINUS_ONE = Domain(
    "finite and above -1",
    low=-1.0,
    open_low=True,
    open_high=True,
    advice="Keep it in range, for example with softplus, or use mse.",
)
_MSLE = Elementwise("msle", msle_formula, prediction=ABOVE_MINUS_ONE, target=ABOVE_MINUS_ONE)


@register(_MSLE)
def msle(prediction: ArrayT, target: Array, **options: Unpack[Options]) -> ArrayT:
    """Mean squared logarithmic error: ``(log(1 + prediction) - log(1 + target))**2``.

    Both arguments must be finite and above -1. Nothing is clipped.

    Examples
    --------
    >>> import numpy as np
    >>> print(msle(np.array([np.e - 1]), np.zeros(1)).round(12))
    1.0
    """
    return _MSLE(prediction, target, options)


def _huber(xp: Namespace, prediction: Value, target: Value, delta: Value) -> Value:
    error = prediction - target
    slope = clip(xp, error, -delta, delta)
    return slope * (error - 0.5 * slope)


_HUBER = Elementwise("huber", _huber, {"delta": 1.0}, delta=POSITIVE)


@register(_HUBER, examples=[{"delta": 0.5}])
def huber(
    prediction: ArrayT, target: Array, *, delta: Array | float = 1.0, **options: Unpack[Options]
) -> ArrayT:
    """Huber loss: quadratic for small errors, linear for large ones.

    With ``e = prediction - target``::

        e**2 / 2                    if |e| <= delta
        delta * (|e| - delta / 2)   otherwise

    Parameters
    ----------
    delta
        Positive error size at which the loss turns linear.

    Examples
    --------
    >>> import numpy as np
    >>> huber(np.array([0.5, 3.0]), np.zeros(2), reduction="none")
    array([0.125, 2.5  ])
    """
    return _HUBER(prediction, target, options, delta=delta)


def _smooth_l1(xp: Namespace, prediction: Value, target: Value, beta: Value) -> Value:
    error = prediction - target
    near = xp.abs(error) < beta
    small = xp.where(near, error, 0.0)
    quadratic = small * (small * (0.5 / xp.where(beta == 0, 1.0, beta)))
    return xp.where(near, quadratic, xp.abs(error) - 0.5 * beta)


_SMOOTH_L1 = Elementwise("smooth_l1", _smooth_l1, {"beta": 1.0}, beta=NONNEGATIVE)


@register(_SMOOTH_L1, examples=[{"beta": 0.5}])
def smooth_l1(
    prediction: ArrayT, target: Array, *, beta: Array | float = 1.0, **options: Unpack[Options]
) -> ArrayT:
    """`mae` with a rounded tip. Unlike `huber`, it has slope 1 for large errors at any width.

    With ``e = prediction - target``::

        e**2 / (2 * beta)   if |e| < beta
        |e| - beta / 2      otherwise

    Parameters
    ----------
    beta
        The error size at which the loss turns linear. 0 gives `mae`.

    Examples
    --------
    >>> import numpy as np
    >>> smooth_l1(np.array([1.0, 3.0]), np.zeros(2), beta=2.0, reduction="none")
    array([0.25, 2.  ])
    """
    return _SMOOTH_L1(prediction, target, options, beta=beta)


def _log_cosh(xp: Namespace, prediction: Value, target: Value) -> Value:
    error = prediction - target
    size = xp.where(error > 0, error, -error)
    near = size < 0.5
    # Near 0 the far form cancels, so take cosh - 1 from its series.
    small = xp.where(near, error, 0.0)
    square, series = small * small, 0.0
    for power in range(8 if is_single(xp) else 14, 0, -2):
        series = (series + 1 / math.factorial(power)) * square
    inner = xp.log1p(xp.where(near, series, xp.exp(-2.0 * size)))
    return inner + xp.where(near, 0.0, size - math.log(2))


_LOG_COSH = Elementwise("log_cosh", _log_cosh)


@register(_LOG_COSH)
def log_cosh(prediction: ArrayT, target: Array, **options: Unpack[Options]) -> ArrayT:
    """``log(cosh(prediction - target))``: like `huber`, but smooth everywhere.

    Examples
    --------
    >>> import numpy as np
    >>> log_cosh(np.array([1e-10, 1000.0]), np.zeros(2), reduction="none")
    array([5.00000000e-21, 9.99306853e+02])
    """
    return _LOG_COSH(prediction, target, options)
