"""The regression scores together."""

import math
from typing import NamedTuple, Unpack

from xploss._backends import find
from xploss._backends.prepare import prepare
from xploss._core.types import Array, Selection
from xploss.losses._regression import MSE, mae, mse
from xploss.scores._errors import rmse, sse
from xploss.scores._variance import r2, sst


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


_REPORT = MSE.fixed("regression_report", "sum", "weight", "mask")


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
    call, operands = prepare(backend, _REPORT, arguments)
    prediction, target = operands.pop("prediction"), operands.pop("target")

    xp, device = backend.xp, backend.device(target)
    if backend.precision(backend.dtype_name(target)) != call.dtype or "int" in str(target.dtype):
        target = xp.astype(target, getattr(xp, call.dtype))  # so that `sst` matches the rest
    count = xp.asarray(math.prod(call.frame.shape), device=device)
    if "mask" in operands:
        count = xp.count_nonzero(xp.broadcast_to(operands["mask"], call.frame.shape))
    return RegressionReport(
        rmse=rmse(prediction, target, **operands),
        r2=r2(prediction, target=target, **operands),
        mse=mse(prediction, target, **operands),
        mae=mae(prediction, target, **operands),
        sse=sse(prediction, target, **operands),
        sst=sst(target, **operands),
        count=count[()],
    )
