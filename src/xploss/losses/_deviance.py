"""The deviances of the Tweedie family."""

import math
from typing import Any, Unpack

from xploss._core.domains import NONNEGATIVE, SCALE, Domain
from xploss._core.maths import drift, is_single, log_ratio, polynomial, root
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, Namespace, Options, Value
from xploss._patterns import Elementwise


def _box_cox(xp: Namespace, c: Value, log: Value) -> Value:
    """``(x**c - 1) / c`` from ``log(x)``, and its limit where `c` is 0."""
    steep = xp.graft(xp.expm1(c * log), xp.exp(c * log))
    return xp.where(c == 0, log + 0.5 * c * log * log, steep * (1.0 / xp.where(c == 0, 1.0, c)))


def _far(xp: Namespace, a: Value, mu: Value, y: Value, r: Value) -> Value:
    """Half the deviance for any power ``2 - a``, where ``r = log(y / mu)`` is not small."""
    log_mu = xp.log(mu)

    def gap(c: Value) -> Value:
        """``(y**c - mu**c) / c``, as a share of the larger power so that no ratio overflows."""
        share = -xp.expm1(-xp.abs(c * r)) * (1.0 / xp.where(c == 0, 1.0, xp.abs(c)))
        larger = xp.exp(c * xp.where(c * r > 0, log_mu + r, log_mu))
        return larger * xp.where(c == 0, r, xp.where(r < 0, -share, share))

    ends = [y * _box_cox(xp, a - 1.0, log) - _box_cox(xp, a, log) for log in (xp.log(y), log_mu)]
    return xp.graft(y * gap(a - 1.0) - gap(a), ends[0] - ends[1])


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
    if isinstance(power, float):  # 1.5, the usual choice
        ours = xp.sqrt(mean)
        gap = xp.graft(error / (ours + root(xp, target)), ours - root(xp, target))
        return 4.0 * gap * (gap / ours)
    a, positive = 2 - power, ~(target <= 0)
    mu = mean if isinstance(power, int) else xp.where(power == 0, 1.0, mean)
    y = xp.where(positive, target, mu)
    r = log_ratio(xp, y, mu, y - mu)
    # `far` is half the deviance. It cancels near a ratio of 1, and the series does not.
    near = xp.abs(r) < 0.25
    if isinstance(power, int):
        scale, far, edge = mu, y * r - (y - mu), mu
        if power == 2:
            ratio, moved = y / xp.detach(mu), drift(xp, mu)
            twin = ratio / (1.0 + moved) + xp.log1p(moved) - xp.log(y)
            scale, far, edge = 1.0, xp.graft((y - mu) / mu - r, twin), xp.inf
    else:
        factor, near = xp.exp((a - 1.0) * xp.log(mu)), near & (xp.abs(a * r) < 0.25)
        scale, far = factor * mu, _far(xp, a, mu, y, r)
        linear = xp.where(positive, 0.0, target) * (1.0 / xp.where(a > 1, a - 1.0, xp.inf))
        edge = xp.where(a > 0, factor * (mu * (1.0 / xp.where(a > 0, a, 1.0)) - linear), xp.inf)
    half = xp.where(near, scale * _series(xp, a, r), far)
    loss = 2.0 * xp.where(positive, half, edge + 0.0 * mu)
    return loss if isinstance(power, int) else xp.where(power == 0, error * error, loss)


DOMAINS: dict[str, Any] = {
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
        special=(0, 1, 1.5, 2),
    ),
}
TWEEDIE_DEVIANCE = Elementwise("tweedie_deviance", deviance, {"power": 1.5}, **DOMAINS)


@register(TWEEDIE_DEVIANCE, examples=[{"power": 1}, {"power": 2}, {"power": 1.25}, {"power": 3.0}])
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
