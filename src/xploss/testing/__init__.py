"""Assertions for test suites: any function's gradient, and a loss's whole contract."""

from collections.abc import Callable, Sequence
from typing import Any

from xploss.checking import GradientReport, check_gradients
from xploss.testing._contract import Contract
from xploss.testing._devices import devices
from xploss.testing._table import LossReport, Row
from xploss.testing._trial import run

__all__ = ["LossReport", "Row", "assert_gradients", "check_loss"]


def assert_gradients(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> GradientReport:
    """`xploss.check_gradients`, raising `AssertionError` with the report if it fails.

    Examples
    --------
    >>> import numpy as np
    >>> assert_gradients(np.sin, np.arange(3.0), gradient=np.cos).passed
    True
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    report = check_gradients(function, *args, **kwargs)
    if not report.passed:
        raise AssertionError(str(report))
    return report


def check_loss(
    loss: Callable[..., Any], /, *, backends: str | Sequence[str] | None = None, **arguments: Any
) -> LossReport:
    """Hold a loss or score to the whole contract, raising `AssertionError` if it breaks any.

    It runs on every device and engine: values and gradients in each dtype, `check_gradients`,
    masks over NaN, weights, reductions, `denominator`, unchanged inputs and `tally`. The
    reference is the loss's own formula in float64, so this cannot tell that the formula is the
    one that you meant.

    Parameters
    ----------
    loss
        A built-in, one from `xploss.elementwise_loss`, or a ``functools.partial`` of either.
    backends
        Any of ``"numpy"``, ``"torch"`` and ``"jax"``. The default is all that are installed.
    **arguments
        The loss's own options. NumPy arrays for `prediction` and `target` replace the random
        ones, which are drawn from the loss's domains.

    Examples
    --------
    >>> import xploss
    >>> check_loss(xploss.huber, delta=0.5, backends="numpy").passed
    True
    """
    __tracebackhide__ = True
    contract = Contract(loss, arguments)
    report = LossReport(tuple(run(contract, device) for device in devices(backends)))
    if not report.passed:
        raise AssertionError(str(report))
    return report
