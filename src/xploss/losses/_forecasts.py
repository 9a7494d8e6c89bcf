"""Losses on forecasts that say how uncertain they are."""

import math
from collections.abc import Sequence
from typing import Unpack

from xploss._core.domains import SCALE, UNIT
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, Namespace, Options, Value
from xploss._patterns import Elementwise, Levels

LEVEL = UNIT.advising("Pass a fraction, such as 0.9 for the 90th percentile.")


def pinball(xp: Namespace, prediction: Value, target: Value, level: Value) -> Value:
    miss = target - prediction
    return xp.where(miss > 0, level, xp.where(miss < 0, level - 1.0, 0.0)) * miss


_QUANTILE = Levels("quantile", pinball, {"level": 0.5}, level=LEVEL)


@register(_QUANTILE, examples=[{"level": 0.875}])
def quantile(
    prediction: ArrayT,
    target: Array,
    *,
    level: Array | Sequence[float] | float = 0.5,
    **options: Unpack[Options],
) -> ArrayT:
    """Pinball loss, whose best prediction is the `level` quantile. At 0.5 it is half of `mae`.

    With ``e = target - prediction``::

        level * e         if e >= 0
        (level - 1) * e   otherwise

    Parameters
    ----------
    level
        From 0 to 1. Given several, `prediction` has a last axis with one forecast for each,
        which `target` lacks. The unreduced loss has that axis too.

    Examples
    --------
    >>> import numpy as np
    >>> forecasts, target = np.array([[1.0, 2.0, 4.0], [0.0, 1.0, 2.0]]), np.array([2.0, 3.0])
    >>> quantile(forecasts, target, level=[0.1, 0.5, 0.9], axis=0)
    array([0.2 , 0.5 , 0.55])
    """
    return _QUANTILE(prediction, target, options, level=level)


def gaussian_nll_formula(
    xp: Namespace, mean: Value, target: Value, variance: Value, full: bool
) -> Value:
    error = mean - target
    loss = 0.5 * xp.log(variance) + (0.5 * error) * (error / variance)
    return loss + 0.5 * math.log(2 * math.pi) if full else loss


_GAUSSIAN_NLL = Elementwise(
    "gaussian_nll",
    gaussian_nll_formula,
    {"variance": 1.0, "full": False},
    variance=SCALE.advising("Keep it positive, for example with softplus or exp."),
)


@register(_GAUSSIAN_NLL, examples=[{"variance": 0.5, "full": True}])
def gaussian_nll(
    prediction: ArrayT,
    target: Array,
    *,
    variance: Array | float = 1.0,
    full: bool = False,
    **options: Unpack[Options],
) -> ArrayT:
    """Negative log-likelihood of a normal forecast whose mean is `prediction`.

    ::

        (log(variance) + (prediction - target)**2 / variance) / 2

    Parameters
    ----------
    variance
        A number, or the model's own output for each entry.
    full
        Add the constant ``log(2 * pi) / 2``.

    Examples
    --------
    >>> import numpy as np
    >>> gaussian_nll(np.array([0.0, 2.0]), np.zeros(2), variance=np.ones(2), reduction="none")
    array([0., 2.])
    """
    return _GAUSSIAN_NLL(prediction, target, options, variance=variance, full=full)


def _gaussian_crps(xp: Namespace, mean: Value, target: Value, scale: Value) -> Value:
    error = mean - target
    far = xp.abs(error) > 40.0 * scale
    u = xp.where(far, 0.0, error) * (math.sqrt(0.5) / scale)
    u = xp.where(far, xp.where(error < 0, -30.0, 30.0), u)
    spread = math.sqrt(2 / math.pi) * xp.exp(-(u * u)) - 1 / math.sqrt(math.pi)
    return error * xp.erf(u) + scale * spread


_GAUSSIAN_CRPS = Elementwise(
    "gaussian_crps",
    _gaussian_crps,
    {"scale": 1.0},
    scale=SCALE.advising("Keep it positive. For a forecast with no spread, use mae."),
)


@register(_GAUSSIAN_CRPS, examples=[{"scale": 0.5}])
def gaussian_crps(
    prediction: ArrayT, target: Array, *, scale: Array | float = 1.0, **options: Unpack[Options]
) -> ArrayT:
    """Continuous ranked probability score of a normal forecast whose mean is `prediction`.

    It is in the target's units, and tends to `mae` as `scale` tends to 0.
    With ``z = (target - prediction) / scale``, and the standard normal's cdf and pdf::

        scale * (z * (2 * cdf(z) - 1) + 2 * pdf(z) - 1 / sqrt(pi))

    Parameters
    ----------
    scale
        The standard deviation: a number, or the model's own output for each entry.

    Examples
    --------
    >>> import numpy as np
    >>> gaussian_crps(np.array([0.0, 10.0]), np.zeros(2), reduction="none")
    array([0.23369498, 9.43581042])
    """
    return _GAUSSIAN_CRPS(prediction, target, options, scale=scale)
