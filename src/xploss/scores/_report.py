"""The regression scores together."""

import math
from typing import Any, NamedTuple, Unpack

from xploss._backends import find
from xploss._backends.prepare import prepare
from xploss._core.call import Space, Values
from xploss._core.statistics import Squares, Sum, nonzero
from xploss._core.types import Array, Selection, Value
from xploss._patterns import Columns, Weighted
from xploss.losses._regression import mae, mse
from xploss.scores._errors import RootMean, rmse, sse
from xploss.scores._variance import Determination, TotalSquares, determination, r2, sst


class RegressionReport(NamedTuple):
    """What `regression_report` returns. Each field is a scalar of the inputs' library."""

    rmse: Array
    r2: Array
    mse: Array
    mae: Array
    sse: Array
    sst: Array
    count: Array
    """The number of entries that the mask keeps, as an integer."""

    def __str__(self) -> str:
        backend = find(self)
        *scores, count = (backend.detach(field) for field in self)
        names = ("RMSE", "R²", "MSE", "MAE", "SSE", "SST")
        lines = [f"{name:6}{float(x):12.6g}" for name, x in zip(names, scores, strict=True)]
        return "\n".join([*lines, f"{'count':6}{int(count):12,}"])


class _Everything(NamedTuple):
    fit: Determination = Determination()
    absolute: Sum = Sum()
    entries: Sum = Sum()

    def finish(self, space: Space) -> RegressionReport:
        xp, columns, (errors, target, *_) = space.xp, space.kept, self.fit
        weight, unit = columns.sum(target.weight.value), columns.max(errors.unit)
        squares = columns.sum(errors.sum.value * (errors.unit / nonzero(xp, unit)) ** 2)
        root = RootMean(Squares(Sum(squares), unit), Sum(weight)).finish(space)
        return RegressionReport(
            rmse=root,
            r2=self.fit.finish(space),
            mse=squares / nonzero(xp, weight) * unit * unit,
            mae=columns.sum(self.absolute.value) / nonzero(xp, weight),
            sse=squares * unit * unit,
            sst=TotalSquares(target).finish(space),
            count=sum(columns.sum(xp.astype(x, xp.dtypes["index"])) for x in self.entries),
        )


class _Report(Columns):
    """Checks the arguments, and gathers for a tally."""

    def given(self, space: Space, values: Values) -> list[Any]:
        return [*super().given(space, values), values.get("mask")]


def _everything(
    space: Space, samples: Weighted, prediction: Value, target: Value, mask: Value | None
) -> _Everything:
    xp, axes = space.xp, samples.axes
    entries = axes.size if mask is None else axes.sum(xp.where(mask, 1.0, 0.0))
    fit = determination(space, samples, prediction, target)
    return _Everything(fit, samples.sum(xp.abs(prediction - target)), Sum(entries))


REPORT = _Report("regression_report", _everything, _Everything)


def regression_report(
    prediction: Array, *, target: Array, **options: Unpack[Selection]
) -> RegressionReport:
    """`rmse` and `r2`, together with `mse`, `mae`, `sse`, `sst` and the count.

    Examples
    --------
    >>> print(regression_report([4, 5, 6], target=[3, 5, 7]))
    RMSE      0.816497
    R²            0.75
    MSE       0.666667
    MAE       0.666667
    SSE              2
    SST              8
    count            3
    """
    arguments = {"prediction": prediction, "target": target, **options}
    backend = find(arguments.values())
    call, operands = prepare(backend, REPORT, arguments)
    prediction, target = operands.pop("prediction"), operands.pop("target")

    xp, device = backend.xp, backend.device(target)
    if backend.precision(backend.dtype_name(target)) != call.dtype or "int" in str(target.dtype):
        target = xp.astype(target, getattr(xp, call.dtype))  # so that `sst` matches the rest
    count = xp.asarray(math.prod(call.frame.shape), device=device)
    if "mask" in operands:
        count = xp.asarray(xp.count_nonzero(xp.broadcast_to(operands["mask"], call.frame.shape)))
    return RegressionReport(
        rmse=rmse(prediction, target, **operands),
        r2=r2(prediction, target=target, **operands),
        mse=mse(prediction, target, **operands),
        mae=mae(prediction, target, **operands),
        sse=sse(prediction, target, **operands),
        sst=sst(target, **operands),
        count=count[()],
    )
