"""The size of the errors."""

from typing import Unpack

from xploss._core.maths import root
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, AxisSelection, Namespace, Selection, Value
from xploss._patterns import Elementwise, Pooled, Weighted
from xploss.losses._regression import MSE


def _residual(xp: Namespace, prediction: Value, target: Value) -> Value:
    return target - prediction


_RESIDUAL = Elementwise("residual", _residual).fixed("residual", "none", "weight", "mask")


@register(_RESIDUAL)
def residual(prediction: ArrayT, *, target: Array, **options: Unpack[Selection]) -> ArrayT:
    """``target - prediction`` for each entry, times its weight. Dropped entries are 0.

    Examples
    --------
    >>> import numpy as np
    >>> residual(np.array([4, 5, 6]), target=[3, 5, 7])
    array([-1.,  0.,  1.])
    """
    return _RESIDUAL(prediction, target, options)


_SSE = MSE.fixed("sse", "sum", "weight", "mask", "axis")


@register(_SSE)
def sse(prediction: ArrayT, target: Array, **options: Unpack[AxisSelection]) -> ArrayT:
    """Sum of squared errors.

    Examples
    --------
    >>> import numpy as np
    >>> print(sse(np.array([4, 5, 6]), [3, 5, 7]))
    2.0
    """
    return _SSE(prediction, target, options)


def _rmse(xp: Namespace, samples: Weighted, prediction: Value, target: Value) -> Value:
    error = prediction - target
    unit = xp.binade(samples.max(xp.abs(xp.detach(error))))
    scaled = samples.scaled(error, unit)
    return unit * root(xp, samples.mean(scaled * scaled))


_RMSE = Pooled("rmse", _rmse)


@register(_RMSE)
def rmse(prediction: ArrayT, target: Array, **options: Unpack[AxisSelection]) -> ArrayT:
    """The square root of `mse`, also where the squares would overflow or vanish.

    Its gradient is 0 for a perfect fit. Columns are pooled; ``axis=0`` gives one for each.

    Examples
    --------
    >>> import numpy as np
    >>> print(rmse(np.array([3e200, -3e200]), np.zeros(2)))
    3e+200
    """
    return _RMSE(prediction, target, options)
