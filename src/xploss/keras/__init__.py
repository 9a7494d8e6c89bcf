"""Drop-in replacements for ``keras.losses``, called as ``loss(y_true, y_pred)``.

They take NumPy, torch and JAX arrays and lists, with or without Keras. Importing this module
imports Keras if it can, so set ``KERAS_BACKEND`` first.

The functions average the last axis. The classes then apply ``sample_weight`` and the
prediction's mask, and reduce. They share these parameters:

reduction
    ``"sum_over_batch_size"`` and ``"mean"`` divide the weighted sum by the number of samples
    kept, and ``"mean_with_sample_weight"`` by the sum of the weights. Or ``"sum"``, ``"none"``
    or None.
name
    The name in Keras's logs.
dtype
    What the arguments are cast to, and the result's dtype. None means Keras's ``floatx``.
"""

from functools import partial
from numbers import Real
from typing import Any

import xploss
from xploss._backends import find
from xploss._core.types import Array
from xploss.keras._arguments import Arguments
from xploss.keras._host import epsilon, saveable
from xploss.keras._loss import Loss
from xploss.keras._reduce import reduce

__all__ = [
    "Huber",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "MeanSquaredLogarithmicError",
    "huber",
    "mean_absolute_error",
    "mean_squared_error",
    "mean_squared_logarithmic_error",
]


def _lifted_msle(prediction: Array, target: Array, **keywords: Any) -> Array:
    where, floor = find((prediction,)).where, epsilon()
    prediction, target = (where(x < floor, floor, x) for x in (prediction, target))
    return xploss.msle(prediction, target, **keywords)


@saveable
def mean_squared_error(y_true: Array, y_pred: Array) -> Array:
    """`xploss.mse` over the last axis.

    Examples
    --------
    >>> mean_squared_error([[0, 0], [1, 1]], [[1, 3], [1, 2]])
    array([5. , 0.5], dtype=float32)
    """
    return reduce(xploss.mse, Arguments("mean_squared_error", y_true, y_pred), None)


@saveable
def mean_absolute_error(y_true: Array, y_pred: Array) -> Array:
    """`xploss.mae` over the last axis."""
    return reduce(xploss.mae, Arguments("mean_absolute_error", y_true, y_pred), None)


@saveable
def mean_squared_logarithmic_error(y_true: Array, y_pred: Array) -> Array:
    """`xploss.msle` over the last axis, with both arguments lifted to Keras's epsilon, 1e-7."""
    given = Arguments("mean_squared_logarithmic_error", y_true, y_pred)
    return reduce(_lifted_msle, given, None)


@saveable
def huber(y_true: Array, y_pred: Array, delta: float = 1.0) -> Array:
    """`xploss.huber` over the last axis."""
    given = Arguments("huber", y_true, y_pred)
    return reduce(partial(xploss.huber, delta=delta), given, None)


@saveable
class MeanSquaredError(Loss):
    """`mean_squared_error`, weighted and reduced.

    Examples
    --------
    >>> print(MeanSquaredError()([[0], [0], [0]], [[1], [2], [3]], sample_weight=[1, 2, 4]))
    15.0
    """

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = "mean_squared_error",
        dtype: Any = None,
    ) -> None:
        super().__init__(reduction, name, dtype)

    _core = staticmethod(xploss.mse)


@saveable
class MeanAbsoluteError(Loss):
    """`mean_absolute_error`, weighted and reduced."""

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = "mean_absolute_error",
        dtype: Any = None,
    ) -> None:
        super().__init__(reduction, name, dtype)

    _core = staticmethod(xploss.mae)


@saveable
class MeanSquaredLogarithmicError(Loss):
    """`mean_squared_logarithmic_error`, weighted and reduced."""

    def __init__(
        self,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = "mean_squared_logarithmic_error",
        dtype: Any = None,
    ) -> None:
        super().__init__(reduction, name, dtype)

    _core = staticmethod(_lifted_msle)


@saveable
class Huber(Loss):
    """`huber`, weighted and reduced. `delta` is the error size at which it turns linear."""

    def __init__(
        self,
        delta: float = 1.0,
        reduction: str | None = "sum_over_batch_size",
        name: str | None = "huber_loss",
        dtype: Any = None,
    ) -> None:
        if not (isinstance(delta, float | Real) and delta > 0):
            raise ValueError(f"Huber: delta is {delta!r}. Pass a number above 0.")
        super().__init__(reduction, name, dtype)
        self.delta = float(delta)

    def _core(self, prediction: Array, target: Array, **keywords: Any) -> Array:
        return xploss.huber(prediction, target, delta=self.delta, **keywords)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "delta": self.delta}
