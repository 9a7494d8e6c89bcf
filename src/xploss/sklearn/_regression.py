"""The regression metrics."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xploss._core.types import Array
from xploss._patterns import Columns, Loss
from xploss.losses._deviance import tweedie_deviance
from xploss.losses._forecasts import quantile
from xploss.losses._regression import mae, mape, mse, msle
from xploss.scores import _errors, _quantiles
from xploss.scores._errors import rmse, rmsle
from xploss.scores._quantiles import d2_quantile
from xploss.scores._tweedie import d2_tweedie
from xploss.scores._variance import explained_variance, r2
from xploss.sklearn._batch import Batch, numbers

_EVEN = "uniform_average"
_EPSILON = 2.0**-52


def _pairs(metric: str, y_true: Array, y_pred: Array, weight: Array, single: bool = False) -> Batch:
    batch = Batch.of(metric, "y_pred", numbers(metric, "y_true", y_true), y_pred, weight)
    shapes = batch.target.shape, batch.prediction.shape
    if shapes[0] != shapes[1] or (single and len(shapes[0]) > 1):
        advice = "Pass one output at a time." if single else "Pass as many outputs in each."
        raise ValueError(
            f"{metric}: y_true has shape {shapes[0]}, and y_pred {shapes[1]}. {advice}"
        )
    return batch


def _outputs(batch: Batch, function: Any, multioutput: Any, **options: Any) -> Any:
    """`function` of each output, combined as `multioutput` asks."""
    metric, definition, shape = batch.metric, function.definition, batch.target.shape
    mode = _EVEN if multioutput is None else multioutput if isinstance(multioutput, str) else ""
    if not mode:
        multioutput = numbers(metric, "multioutput", multioutput)
        if multioutput.shape != (shape[1:] or None) or not 0 < abs(multioutput.sum()) < math.inf:
            raise ValueError(
                f"{metric}: multioutput is {multioutput}, and y_true has shape {shape}. "
                "Pass a finite weight for each of several outputs, not all 0."
            )
    if isinstance(definition, Columns):
        values = batch.run(function, multioutput=mode or "raw_values", **options)
    elif mode not in (_EVEN, "raw_values", ""):
        raise ValueError(
            f'{metric}: multioutput is {mode!r}. Pass "uniform_average", "raw_values", '
            "or one weight for each output."
        )
    elif len(shape) == 1 or (mode == _EVEN and isinstance(definition, Loss)):
        values = batch.run(function, **options)  # a mean of means is the mean of all
    else:
        values = batch.run(function, axis=0, **options)
    if mode == "raw_values":
        kinds = [x.dtype for x in batch[2:] if x is not None and x.dtype.kind == "f"]
        return np.atleast_1d(values).astype(np.result_type(values, *kinds), copy=False)
    return float(
        np.average(values, weights=None if mode else multioutput) if values.ndim else values
    )


def _share(batch: Batch, function: Any, multioutput: Any, **options: Any) -> Any:
    """A score against a constant prediction, which one sample does not define."""
    return math.nan if batch.lone() else _outputs(batch, function, multioutput, **options)


def _deviance(batch: Batch, function: Callable[..., Array], power: float) -> float:
    result = float(batch.run(function, power=power))
    if not math.isfinite(result) and power >= 2 and not batch.target.all():
        raise ValueError(
            f"{batch.metric}: y_true holds 0, whose deviance is infinite at power={power}. "
            "Pass targets above 0, or a power below 2."
        )
    return result


def mean_squared_error(
    y_true: Array, y_pred: Array, *, sample_weight: Array = None, multioutput: Any = _EVEN
) -> Any:
    """`xploss.mse`."""
    batch = _pairs("mean_squared_error", y_true, y_pred, sample_weight)
    return _outputs(batch, mse, multioutput)


def mean_absolute_error(
    y_true: Array, y_pred: Array, *, sample_weight: Array = None, multioutput: Any = _EVEN
) -> Any:
    """`xploss.mae`."""
    batch = _pairs("mean_absolute_error", y_true, y_pred, sample_weight)
    return _outputs(batch, mae, multioutput)


def mean_squared_log_error(
    y_true: Array, y_pred: Array, *, sample_weight: Array = None, multioutput: Any = _EVEN
) -> Any:
    """`xploss.msle`."""
    batch = _pairs("mean_squared_log_error", y_true, y_pred, sample_weight)
    return _outputs(batch, msle, multioutput)


def mean_absolute_percentage_error(
    y_true: Array, y_pred: Array, *, sample_weight: Array = None, multioutput: Any = _EVEN
) -> Any:
    """`xploss.mape`, a fraction, dividing by at least 2.2e-16."""
    batch = _pairs("mean_absolute_percentage_error", y_true, y_pred, sample_weight)
    return _outputs(batch, mape, multioutput, epsilon=_EPSILON)


def mean_pinball_loss(
    y_true: Array,
    y_pred: Array,
    *,
    sample_weight: Array = None,
    alpha: float = 0.5,
    multioutput: Any = _EVEN,
) -> Any:
    """`xploss.quantile` at the level `alpha`."""
    batch = _pairs("mean_pinball_loss", y_true, y_pred, sample_weight)
    return _outputs(batch, quantile, multioutput, level=alpha)


def root_mean_squared_error(
    y_true: Array, y_pred: Array, *, sample_weight: Array = None, multioutput: Any = _EVEN
) -> Any:
    """`xploss.rmse` of each output, and then their average."""
    batch = _pairs("root_mean_squared_error", y_true, y_pred, sample_weight)
    return _outputs(batch, rmse, multioutput)


def root_mean_squared_log_error(
    y_true: Array, y_pred: Array, *, sample_weight: Array = None, multioutput: Any = _EVEN
) -> Any:
    """`xploss.rmsle` of each output, and then their average."""
    batch = _pairs("root_mean_squared_log_error", y_true, y_pred, sample_weight)
    return _outputs(batch, rmsle, multioutput)


def median_absolute_error(
    y_true: Array, y_pred: Array, *, multioutput: Any = _EVEN, sample_weight: Array = None
) -> Any:
    """`xploss.median_absolute_error`."""
    batch = _pairs("median_absolute_error", y_true, y_pred, sample_weight)
    return _outputs(batch, _quantiles.median_absolute_error, multioutput)


def max_error(y_true: Array, y_pred: Array) -> float:
    """`xploss.max_error` of one output."""
    batch = _pairs("max_error", y_true, y_pred, None, single=True)
    return float(batch.run(_errors.max_error))


def mean_tweedie_deviance(
    y_true: Array, y_pred: Array, *, sample_weight: Array = None, power: float = 0
) -> float:
    """`xploss.tweedie_deviance` of one output."""
    batch = _pairs("mean_tweedie_deviance", y_true, y_pred, sample_weight, single=True)
    return _deviance(batch, tweedie_deviance, power)


def mean_poisson_deviance(y_true: Array, y_pred: Array, *, sample_weight: Array = None) -> float:
    """`mean_tweedie_deviance` at power 1."""
    batch = _pairs("mean_poisson_deviance", y_true, y_pred, sample_weight, single=True)
    return _deviance(batch, tweedie_deviance, 1)


def mean_gamma_deviance(y_true: Array, y_pred: Array, *, sample_weight: Array = None) -> float:
    """`mean_tweedie_deviance` at power 2."""
    batch = _pairs("mean_gamma_deviance", y_true, y_pred, sample_weight, single=True)
    return _deviance(batch, tweedie_deviance, 2)


def r2_score(
    y_true: Array,
    y_pred: Array,
    *,
    sample_weight: Array = None,
    multioutput: Any = _EVEN,
    force_finite: bool = True,
) -> Any:
    """`xploss.r2`."""
    batch = _pairs("r2_score", y_true, y_pred, sample_weight)
    return _share(batch, r2, multioutput, force_finite=bool(force_finite))


def explained_variance_score(
    y_true: Array,
    y_pred: Array,
    *,
    sample_weight: Array = None,
    multioutput: Any = _EVEN,
    force_finite: bool = True,
) -> Any:
    """`xploss.explained_variance`."""
    batch = _pairs("explained_variance_score", y_true, y_pred, sample_weight)
    return _share(batch, explained_variance, multioutput, force_finite=bool(force_finite))


def d2_tweedie_score(
    y_true: Array, y_pred: Array, *, sample_weight: Array = None, power: float = 0
) -> float:
    """`xploss.d2_tweedie` of one output."""
    batch = _pairs("d2_tweedie_score", y_true, y_pred, sample_weight, single=True)
    return math.nan if batch.lone() else _deviance(batch, d2_tweedie, power)


def d2_pinball_score(
    y_true: Array,
    y_pred: Array,
    *,
    sample_weight: Array = None,
    alpha: float = 0.5,
    multioutput: Any = _EVEN,
) -> Any:
    """`xploss.d2_quantile` at the level `alpha`."""
    batch = _pairs("d2_pinball_score", y_true, y_pred, sample_weight)
    return _share(batch, d2_quantile, multioutput, level=alpha)


def d2_absolute_error_score(
    y_true: Array, y_pred: Array, *, sample_weight: Array = None, multioutput: Any = _EVEN
) -> Any:
    """`d2_pinball_score` at the median."""
    batch = _pairs("d2_absolute_error_score", y_true, y_pred, sample_weight)
    return _share(batch, d2_quantile, multioutput)
