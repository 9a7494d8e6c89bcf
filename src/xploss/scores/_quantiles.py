"""Scores that need a quantile of all their samples, and so cannot stream."""

from typing import NamedTuple, Unpack

from xploss._core.call import Space
from xploss._core.domains import NONNEGATIVE
from xploss._core.maths import peak
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, Namespace, Selection, Value
from xploss._patterns import Columns, Weighted
from xploss.losses._forecasts import LEVEL, pinball
from xploss.scores._fractions import UNIFORM, Multioutput, combined, explained
from xploss.scores._selection import plain_quantile, weighted_quantile


def _quantile(xp: Namespace, samples: Weighted, x: Value, level: Value) -> Value:
    """The middle of the values that minimise the pinball loss, or 0 if nothing counts."""
    axes, weight = samples.axes, samples.weight
    if weight is None:
        found = axes.aside(plain_quantile, x, level, axes.size)
    else:
        found = axes.aside(weighted_quantile, x, level, weight)
    if not xp.has_slopes:
        return found

    def nearest(x: Value, bound: Value) -> Value:
        below = x <= bound if weight is None else (x <= bound) & (weight > 0)
        return peak(xp, axes, xp.where(below, x, -xp.inf))

    return xp.graft(found, 0.5 * nearest(x, found) - 0.5 * nearest(-x, -found))


class _Known(NamedTuple):
    """Each column's score."""

    scores: Value
    multioutput: Value | None

    def finish(self, space: Space) -> Value:
        return combined(space, self.scores, self.multioutput)


def _median(
    space: Space, samples: Weighted, prediction: Value, target: Value, multioutput: Value | None
) -> _Known:
    xp = space.xp
    return _Known(_quantile(xp, samples, xp.abs(prediction - target), xp.number(0.5)), multioutput)


_MEDIAN = Columns(
    "median_absolute_error", _median, _Known, UNIFORM, fusable=False, multioutput=NONNEGATIVE
)


@register(_MEDIAN, examples=[{"multioutput": "raw_values"}])
def median_absolute_error(
    prediction: ArrayT,
    target: Array,
    *,
    multioutput: Multioutput = "uniform_average",
    **options: Unpack[Selection],
) -> ArrayT:
    """The weighted median of ``|prediction - target|`` for each column.

    Samples lie along the first axis. Where the weight splits evenly, it is halfway between the
    two middle errors.

    Parameters
    ----------
    multioutput
        How to combine the columns: alike, not at all, or by an array with one weight for each.

    Examples
    --------
    >>> import numpy as np
    >>> print(median_absolute_error(np.array([1, 2, 3, 900]), np.zeros(4)))
    2.5
    """
    return _MEDIAN(prediction, target, options, multioutput=multioutput)


def _d2_quantile(
    space: Space,
    samples: Weighted,
    prediction: Value,
    target: Value,
    level: Value,
    multioutput: Value | None,
) -> _Known:
    xp = space.xp
    best = _quantile(xp, samples, target, level)
    loss, null = (samples.mean(pinball(xp, x, target, level)) for x in (prediction, best))
    return _Known(explained(space, loss, null, samples.count().value < 2), multioutput)


_D2_QUANTILE = Columns(
    "d2_quantile",
    _d2_quantile,
    _Known,
    {"level": 0.5, **UNIFORM},
    fusable=False,
    level=LEVEL,
    multioutput=NONNEGATIVE,
)


@register(_D2_QUANTILE, examples=[{"level": 0.875, "multioutput": "raw_values"}])
def d2_quantile(
    prediction: ArrayT,
    *,
    target: Array,
    level: Array | float = 0.5,
    multioutput: Multioutput = "uniform_average",
    **options: Unpack[Selection],
) -> ArrayT:
    """D² of the `quantile` loss: the share of it saved, against predicting the target's quantile.

    Samples lie along the first axis. Constant columns and single samples score as in `r2`.

    Parameters
    ----------
    level
        From 0 to 1, or one for each column. At 0.5 this is the D² of the absolute error.
    multioutput
        How to combine the columns: alike, not at all, or by an array with one weight for each.

    Examples
    --------
    >>> import numpy as np
    >>> print(d2_quantile(np.array([4, 5, 6]), target=[3, 5, 7]))
    0.5
    """
    return _D2_QUANTILE(prediction, target, options, level=level, multioutput=multioutput)
