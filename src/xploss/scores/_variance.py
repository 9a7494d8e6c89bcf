"""Scores against the target's own spread."""

from typing import Literal, Unpack

from xploss._backends import evaluate
from xploss._core.call import Space
from xploss._core.domains import NONNEGATIVE
from xploss._core.maths import mean
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, Namespace, Selection, Value
from xploss._patterns import Columns, Weighted


def _spread(xp: Namespace, samples: Weighted, target: Value) -> tuple[Value, Value]:
    """A unit for each column, and the column's variance in that unit."""
    high, low = samples.max(target), -samples.max(-target)
    # Measuring from a value that the target holds makes a constant column exactly 0, and
    # removes a large offset before anything is rounded.
    unit = xp.binade(xp.where(high == low, xp.abs(high), high - low))
    shifted = samples.scaled(target - high, unit)
    centred = shifted - xp.detach(samples.mean(shifted))
    # `centred` averages 0, so the detached mean has no slope. It does have curvature.
    offset = samples.mean(centred - xp.detach(centred))
    return unit, samples.mean(centred * centred) - offset * offset


def _sst(space: Space, samples: Weighted, target: Value) -> Value:
    unit, variance = _spread(space.xp, samples, target)
    return space.kept.sum(variance * samples.total * unit * unit)


_SST = Columns("sst", _sst)


@register(_SST)
def sst(target: ArrayT, **options: Unpack[Selection]) -> ArrayT:
    """Total sum of squares: the `sse` of always predicting the mean.

    Samples lie along the first axis. Each column is measured from its own mean.

    Examples
    --------
    >>> import numpy as np
    >>> print(sst(np.array([3, 5, 7])))
    8.0
    """
    return evaluate(_SST, {"target": target, **options})  # type: ignore[no-any-return]


def _r2(
    space: Space, samples: Weighted, prediction: Value, target: Value, multioutput: Value | None
) -> Value:
    xp, columns = space.xp, space.kept
    unit, variance = _spread(xp, samples, target)
    error = samples.scaled(prediction - target, unit)
    unexplained = samples.mean(error * error)
    constant = variance == 0
    verdict = xp.where(unexplained == 0, 1.0, xp.where(unexplained > 0, 0.0, xp.nan))
    score = xp.where(constant, verdict, 1.0 - unexplained / xp.where(constant, 1.0, variance))
    score = xp.where(samples.count() < 2, xp.nan, score)

    if space.mode == "raw_values":
        return score
    if space.mode == "uniform_average":
        return mean(columns, score, columns.size)
    if space.mode == "variance_weighted":
        unit = xp.where(constant, 0.0, unit)
        largest = columns.max(unit)
        ratio = unit / xp.where(largest == 0, 1.0, largest)
        multioutput = xp.where(largest == 0, 1.0, variance * samples.total * ratio * ratio)
    return columns.sum(multioutput * score) / columns.sum(multioutput)


_R2 = Columns("r2", _r2, {"multioutput": "uniform_average"}, multioutput=NONNEGATIVE)


@register(_R2, examples=[{"multioutput": "variance_weighted"}, {"multioutput": "raw_values"}])
def r2(
    prediction: ArrayT,
    *,
    target: Array,
    multioutput: Literal["uniform_average", "variance_weighted", "raw_values"]
    | Array = "uniform_average",
    **options: Unpack[Selection],
) -> ArrayT:
    """The coefficient of determination, R²: ``1 - sse / sst`` for each column.

    Samples lie along the first axis. A constant column scores 1 if it is predicted exactly,
    and 0 if not. A column with fewer than two samples scores NaN.

    Parameters
    ----------
    multioutput
        How to combine the columns: alike, by their variance, not at all, or by an array
        with one weight for each.

    Examples
    --------
    >>> import numpy as np
    >>> print(r2(np.array([4, 5, 6]), target=[3, 5, 7]))
    0.75
    """
    return _R2(prediction, target, options, multioutput=multioutput)
