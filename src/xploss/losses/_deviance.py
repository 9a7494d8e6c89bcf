"""The deviances of the Tweedie family."""

import math
from typing import Unpack

from xploss._core.domains import NONNEGATIVE, SCALE, Domain
from xploss._core.maths import is_single, log_ratio, polynomial
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, Namespace, Options, Value
from xploss._patterns import Elementwise


def _grown(xp: Namespace, rate: Value, r: Value) -> Value:
    """``expm1(rate * r) / rate``, and its limit where `rate` is 0."""
    flat = rate == 0
    steep = xp.graft(xp.expm1(rate * r), xp.exp(rate * r) - 1.0)
    return xp.where(flat, r + 0.5 * rate * r * r, steep * (1.0 / xp.where(flat, 1.0, rate)))


def _series(xp: Namespace, a: Value, r: Value) -> Value:
    """``sum(r**n / n! * (1 + a + ... + a**(n - 2)))`` from n = 2, for small ``a * r`` and `r`."""
    coefficients, partial = [], 1.0
    for n in range(2, 8 if is_single(xp) else 15):
        coefficients.append(partial / math.factorial(n))
        partial = partial * a + 1.0
    return r * r * polynomial(r, coefficients)


def deviance(xp: Namespace, mean: Value, target: Value, power: Value) -> Value:
    error = mean - target
    if isinstance(power, int) and power == 0:
        return error * error
    a, positive = 2 - power, ~(target <= 0)
    mu = mean if isinstance(power, int) else xp.where(power == 0, 1.0, mean)
    y = xp.where(positive, target, mu)
    r = log_ratio(xp, y, mu, y - mu)
    # Half the deviance is `scale * far`. It cancels as the ratio nears 1, where the series does not.
    near = xp.abs(r) < 0.25
    if isinstance(power, int):
        scale, far = (mu, y * r - (y - mu)) if power == 1 else (1.0, (y - mu) / mu - r)
        edge = mu if power == 1 else xp.inf
    else:
        factor, near = xp.exp((a - 1.0) * xp.log(mu)), near & (xp.abs(a * r) < 0.25)
        scale, far = factor * mu, factor * (y * _grown(xp, a - 1.0, r) - mu * _grown(xp, a, r))
        linear = xp.where(positive, 0.0, target) * (1.0 / xp.where(a > 1, a - 1.0, xp.inf))
        edge = xp.where(a > 0, factor * (mu * (1.0 / xp.where(a > 0, a, 1.0)) - linear), xp.inf)
    half = xp.graft(xp.where(near, scale * _series(xp, a, r), far), far)
    loss = 2.0 * xp.where(positive, half, edge + 0.0 * mu)
    return loss if isinstance(power, int) else xp.where(power == 0, error * error, loss)


DOMAINS = {
    "prediction": SCALE._replace(
        advice="Pass the mean, for example through exp.",
        unless=lambda options: options["power"] == 0,
    ),
    "target": NONNEGATIVE._replace(
        advice="Only a power of 0 or below takes negative targets.",
        unless=lambda options: options["power"] <= 0,
    ),
    "power": Domain(
        "at most 0, or at least 1",
        hole=(0.0, 1.0),
        advice="No Tweedie distribution lies between.",
        special=(0, 1, 2),
    ),
}
TWEEDIE_DEVIANCE = Elementwise("tweedie_deviance", deviance, {"power": 1.5}, **DOMAINS)


@register(TWEEDIE_DEVIANCE, examples=[{"power": 1}, {"power": 2}, {"power": 3.0}])
def tweedie_deviance(
    prediction: ArrayT, target: Array, *, power: Array | float = 1.5, **options: Unpack[Options]
) -> ArrayT:
    """The deviance of a mean ``m`` whose variance grows as ``m**power``. It is 0 at the target.

    With ``y = target``, and the limit where a divisor is 0::

        2 * (y**(2 - power) / ((1 - power) * (2 - power))
             - y * m**(1 - power) / (1 - power) + m**(2 - power) / (2 - power))

    Parameters
    ----------
    power
        0 gives `mse`, 1 the Poisson deviance, and 2 the gamma deviance. Between 1 and 2 suits
        amounts that are often exactly 0. From 2 up, a target of 0 costs infinity.

    Examples
    --------
    >>> import numpy as np
    >>> tweedie_deviance(np.array([2.0, 2.0]), np.array([3, 0]), power=1, reduction="none")
    array([0.43279065, 4.        ])
    """
    return TWEEDIE_DEVIANCE(prediction, target, options, power=power)
