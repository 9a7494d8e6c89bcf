"""The size of the errors."""

from typing import NamedTuple, Unpack

from xploss._core.call import Space
from xploss._core.maths import peak, poison, ramp, root
from xploss._core.registry import register
from xploss._core.statistics import Max, Squares, Sum, nonzero
from xploss._core.types import Array, ArrayT, AxisSelection, Namespace, Selection, Value
from xploss._patterns import Elementwise, Pooled, Weighted
from xploss.losses._regression import ABOVE_MINUS_ONE, MSE, log_error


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


class RootMean(NamedTuple):
    errors: Squares = Squares()
    weight: Sum = Sum()

    def finish(self, space: Space) -> Value:
        xp, errors = space.xp, self.errors
        return errors.unit * root(xp, errors.sum.value / nonzero(xp, self.weight.value))


def _rmse(space: Space, samples: Weighted, prediction: Value, target: Value) -> RootMean:
    return RootMean(samples.squares(prediction - target), Sum(samples.total))


_RMSE = Pooled("rmse", _rmse, RootMean)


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


def _rmsle(space: Space, samples: Weighted, prediction: Value, target: Value) -> RootMean:
    xp = space.xp
    # This is within a small factor of the error, and spares a sweep of logarithms.
    size = xp.abs(prediction - target) / (1.0 + xp.where(prediction < target, prediction, target))
    unit = xp.binade(samples.max(xp.detach(xp.where(size > 1, 1.0, size))))
    return RootMean(samples.squares(log_error(xp, prediction, target), unit), Sum(samples.total))


_RMSLE = Pooled("rmsle", _rmsle, RootMean, prediction=ABOVE_MINUS_ONE, target=ABOVE_MINUS_ONE)


@register(_RMSLE)
def rmsle(prediction: ArrayT, target: Array, **options: Unpack[AxisSelection]) -> ArrayT:
    """The square root of `msle`: the `rmse` of ``log(1 + prediction)`` and ``log(1 + target)``.

    Both arguments must be finite and above -1. Columns are pooled; ``axis=0`` gives one for each.

    Examples
    --------
    >>> import numpy as np
    >>> print(rmsle(np.array([np.e**2 - 1]), np.zeros(1)).round(12))
    2.0
    """
    return _RMSLE(prediction, target, options)


class _Largest(NamedTuple):
    error: Max = Max()

    def finish(self, space: Space) -> Value:
        return self.error.value


def _max_error(space: Space, samples: Weighted, prediction: Value, target: Value) -> _Largest:
    xp, axes = space.xp, samples.axes
    size = xp.abs(prediction - target)
    size = size if samples.weight is None else xp.where(samples.weight == 0, 0.0, size)
    top = ramp(xp, axes.max(size)) + poison(xp, axes, size)
    return _Largest(Max(xp.graft(top, peak(xp, axes, size)) if xp.has_slopes else top))


_MAX_ERROR = Pooled("max_error", _max_error, _Largest)


@register(_MAX_ERROR)
def max_error(prediction: ArrayT, target: Array, **options: Unpack[AxisSelection]) -> ArrayT:
    """The largest ``|prediction - target|`` among the entries with any weight.

    Entries that tie for it share the gradient.

    Examples
    --------
    >>> import numpy as np
    >>> print(max_error(np.array([4, 5, 9]), [3, 5, 7]))
    2.0
    """
    return _MAX_ERROR(prediction, target, options)
