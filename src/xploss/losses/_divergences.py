"""Kullback-Leibler divergences. For logits there is `softmax_kl_divergence`."""

from typing import Unpack

from xploss._core.call import Axes
from xploss._core.domains import EPSILON, NONNEGATIVE, UNIT
from xploss._core.maths import log_ratio, times
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, ClassOptions, Namespace, Options, Value
from xploss._patterns import Classes, ClassRows, ClassTarget


def kl_formula(
    xp: Namespace, row: Axes, p: Value, target: ClassTarget, epsilon: Value | None
) -> Value:
    share = target.probabilities()
    if epsilon is not None:
        p, share = (xp.where(x < epsilon, epsilon, x) for x in (p, share))
    absent = (share == 0) & ~xp.isnan(p)
    a, b = xp.where(absent, 1.0, share), xp.where(absent, 1.0, p)
    return row.sum(times(xp, target.weighted(share), log_ratio(xp, a, b, a - b)))


_KL_DIVERGENCE = Classes(
    "kl_divergence",
    kl_formula,
    {"epsilon": None},
    prediction=UNIT.advising("For logits, use softmax_kl_divergence."),
    epsilon=EPSILON,
)


@register(_KL_DIVERGENCE, examples=[{"epsilon": 0.1, "label_smoothing": 0.125}])
def kl_divergence(
    prediction: ArrayT,
    target: Array,
    *,
    epsilon: Array | float | None = None,
    **options: Unpack[ClassOptions],
) -> ArrayT:
    """Kullback-Leibler divergence of probabilities: ``sum(target * log(target / prediction))``.

    Parameters
    ----------
    epsilon
        Lift both arguments to at least this. Without it, a probability of 0 on a class that
        the target holds costs infinity.

    Examples
    --------
    >>> import numpy as np
    >>> print(kl_divergence(np.array([[0.25, 0.25, 0.5]]), np.array([[0.5, 0.5, 0.0]])).round(6))
    0.693147
    """
    return _KL_DIVERGENCE(prediction, target, options, epsilon=epsilon)


def _log_kl_divergence(
    xp: Namespace, row: Axes, logs: Value, target: Value, log_target: bool, generalized: bool
) -> Value:
    if log_target:
        share, own = xp.exp(target), xp.where(target == -xp.inf, 0.0, target)
    else:
        share, own = target, xp.log(xp.where(target == 0, 1.0, target))
    terms = times(xp, share, own - logs)
    return row.sum(terms + (xp.exp(logs) - share) if generalized else terms)


_LOG_KL_DIVERGENCE = ClassRows(
    "log_kl_divergence",
    _log_kl_divergence,
    {"log_target": False, "generalized": False},
    target=NONNEGATIVE._replace(
        advice="For log-probabilities, pass log_target=True.",
        unless=lambda options: options["log_target"],
    ),
)


@register(_LOG_KL_DIVERGENCE, examples=[{"log_target": True}, {"generalized": True}])
def log_kl_divergence(
    prediction: ArrayT,
    target: Array,
    *,
    log_target: bool = False,
    generalized: bool = False,
    class_axis: int = -1,
    **options: Unpack[Options],
) -> ArrayT:
    """Kullback-Leibler divergence of log-probabilities, which it takes as they are.

    ::

        sum(target * (log(target) - prediction))

    Parameters
    ----------
    log_target
        `target` holds logarithms too.
    generalized
        Add ``sum(exp(prediction) - target)``, which makes it a divergence between any positive
        measures.
    class_axis
        The axis that is summed.

    Examples
    --------
    >>> import numpy as np
    >>> print(log_kl_divergence(np.array([[-2.0, -np.inf]]), np.array([[1.0, 0.0]])))
    2.0
    """
    own = {"log_target": log_target, "generalized": generalized, "class_axis": class_axis}
    return _LOG_KL_DIVERGENCE(prediction, target, options, **own)
