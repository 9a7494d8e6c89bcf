"""Scores against the target's own spread."""

from typing import Literal, NamedTuple, Unpack

from xploss._backends import evaluate
from xploss._core.call import Space
from xploss._core.domains import NONNEGATIVE
from xploss._core.maths import times
from xploss._core.registry import register
from xploss._core.statistics import Setting, Spread, Squares, Sum, nonzero
from xploss._core.types import Array, ArrayT, Selection, Value
from xploss._patterns import Columns, VarianceColumns, Weighted
from xploss.scores._fractions import UNIFORM, Multioutput, column_weights, combined, explained

_OPTIONS = {**UNIFORM, "force_finite": True}
_EXAMPLES = [{"multioutput": "variance_weighted"}, {"multioutput": "raw_values"}]


class TotalSquares(NamedTuple):
    target: Spread = Spread()

    def finish(self, space: Space) -> Value:
        squares, unit = self.target.squares(space.xp)
        return space.kept.sum(squares.value * unit * unit)


def _sst(space: Space, samples: Weighted, target: Value) -> TotalSquares:
    return TotalSquares(samples.spread(target))


_SST = Columns("sst", _sst, TotalSquares)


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


def _share(space: Space, errors: Squares, target: Spread, too_few: Value, weights: Value) -> Value:
    """The share of the target's squares that `errors` do not take up."""
    xp = space.xp
    (null, _), unit = target.squares(xp)
    loss, constant = errors.sum.value, null == 0
    if errors.unit is not unit:
        ratio = xp.where(constant, 1.0, errors.unit / unit)
        loss = times(xp, times(xp, loss, ratio), ratio)
    if space.mode == "variance_weighted":
        unit = xp.where(constant, 0.0, unit)
        largest = space.kept.max(unit)
        ratio = unit / nonzero(xp, largest)
        weights = xp.where(largest == 0, 1.0, null * ratio * ratio)
    return combined(space, explained(space, loss, null, too_few), weights)


class Determination(NamedTuple):
    errors: Squares = Squares()
    target: Spread = Spread()
    samples: Sum = Sum()
    multioutput: Setting = Setting()

    def finish(self, space: Space) -> Value:
        too_few = self.samples.value < 2
        return _share(space, self.errors, self.target, too_few, self.multioutput.setting)


def determination(
    space: Space,
    samples: Weighted,
    prediction: Value,
    target: Value,
    multioutput: Value | None = None,
    **_: bool,
) -> Determination:
    spread = samples.spread(target)
    # The target's unit saves reading the prediction twice, but a part's may be far too small.
    errors = samples.squares(prediction - target, None if samples.partial else spread.unit)
    return Determination(errors, spread, samples.count(), column_weights(multioutput))


_R2 = VarianceColumns("r2", determination, Determination, _OPTIONS, multioutput=NONNEGATIVE)


@register(_R2, examples=_EXAMPLES)
def r2(
    prediction: ArrayT,
    *,
    target: Array,
    multioutput: Literal["variance_weighted"] | Multioutput = "uniform_average",
    force_finite: bool = True,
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
    force_finite
        If false, a constant column scores NaN and -inf in place of 1 and 0.

    Examples
    --------
    >>> import numpy as np
    >>> print(r2(np.array([4, 5, 6]), target=[3, 5, 7]))
    0.75
    """
    return _R2(prediction, target, options, multioutput=multioutput, force_finite=force_finite)


class _Variances(NamedTuple):
    errors: Spread = Spread()
    target: Spread = Spread()
    multioutput: Setting = Setting()

    def finish(self, space: Space) -> Value:
        errors, empty = self.errors.squares(space.xp), self.target.weight.value == 0
        return _share(space, errors, self.target, empty, self.multioutput.setting)


def _variances(
    space: Space,
    samples: Weighted,
    prediction: Value,
    target: Value,
    multioutput: Value | None,
    **_: bool,
) -> _Variances:
    errors = samples.spread(prediction - target)
    return _Variances(errors, samples.spread(target), column_weights(multioutput))


_EXPLAINED_VARIANCE = VarianceColumns(
    "explained_variance", _variances, _Variances, _OPTIONS, multioutput=NONNEGATIVE
)


@register(_EXPLAINED_VARIANCE, examples=_EXAMPLES)
def explained_variance(
    prediction: ArrayT,
    *,
    target: Array,
    multioutput: Literal["variance_weighted"] | Multioutput = "uniform_average",
    force_finite: bool = True,
    **options: Unpack[Selection],
) -> ArrayT:
    """``1 - var(prediction - target) / var(target)`` for each column: `r2`, blind to an offset.

    Samples lie along the first axis. A constant column scores 1 if its errors are constant
    too, and 0 if not.

    Parameters
    ----------
    multioutput, force_finite
        As for `r2`.

    Examples
    --------
    >>> import numpy as np
    >>> print(explained_variance(np.array([14, 15, 16]), target=[3, 5, 7]))
    0.75
    """
    return _EXPLAINED_VARIANCE(
        prediction, target, options, multioutput=multioutput, force_finite=force_finite
    )
