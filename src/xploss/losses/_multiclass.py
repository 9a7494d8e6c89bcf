"""Losses over a class axis.

Each takes integer labels, shaped as the prediction without its class axis, or a distribution
shaped as the prediction.
"""

from typing import Unpack

from xploss._core.call import Axes
from xploss._core.domains import EPSILON, UNIT
from xploss._core.maths import clip, xlogy
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, ClassOptions, Namespace, Value
from xploss._patterns import Classes, ClassTarget, Softmax

_SMOOTHED = [{"label_smoothing": 0.125}]


def _softmax_cross_entropy(xp: Namespace, row: Axes, logits: Value, target: ClassTarget) -> Value:
    return Softmax(xp, row, logits, target).cross_entropy()


_SOFTMAX_CROSS_ENTROPY = Classes("softmax_cross_entropy", _softmax_cross_entropy)


@register(_SOFTMAX_CROSS_ENTROPY, examples=_SMOOTHED)
def softmax_cross_entropy(
    prediction: ArrayT, target: Array, **options: Unpack[ClassOptions]
) -> ArrayT:
    """Cross-entropy on logits: ``-sum(target * log(softmax(prediction)))``.

    `target` holds integer labels or a distribution. A logit of ``-inf`` forbids its class.

    Examples
    --------
    >>> import numpy as np
    >>> logits = np.array([[0.0, 0.0], [50.0, 0.0], [np.nan, 1.0]])
    >>> softmax_cross_entropy(logits, np.array([1, 0, -100]), reduction="none")
    array([6.93147181e-01, 1.92874985e-22, 0.00000000e+00])
    """
    return _SOFTMAX_CROSS_ENTROPY(prediction, target, options)


def _softmax_kl_divergence(xp: Namespace, row: Axes, logits: Value, target: ClassTarget) -> Value:
    loss = Softmax(xp, row, logits, target).cross_entropy()
    if target.is_one_hot:
        return loss
    share = target.probabilities()
    return loss + row.sum(target.weighted(xlogy(xp, share, share)))


_SOFTMAX_KL_DIVERGENCE = Classes("softmax_kl_divergence", _softmax_kl_divergence)


@register(_SOFTMAX_KL_DIVERGENCE, examples=_SMOOTHED)
def softmax_kl_divergence(
    prediction: ArrayT, target: Array, **options: Unpack[ClassOptions]
) -> ArrayT:
    """Kullback-Leibler divergence of logits from target probabilities.

    ::

        sum(target * (log(target) - log(softmax(prediction))))

    Each row is summed over its classes before any reduction. Log-probabilities are logits too.

    Examples
    --------
    >>> import numpy as np
    >>> target = np.array([[0.5, 0.5], [1.0, 0.0]])
    >>> softmax_kl_divergence(np.zeros((2, 2)), target, reduction="none")
    array([0.        , 0.69314718])
    """
    return _SOFTMAX_KL_DIVERGENCE(prediction, target, options)


def _categorical_cross_entropy(
    xp: Namespace, row: Axes, probabilities: Value, target: ClassTarget, epsilon: Value | None
) -> Value:
    def clipped(p: Value) -> Value:
        return p if epsilon is None else clip(xp, p, epsilon, 1.0 - epsilon)

    if not target.is_one_hot:
        shares = target.weighted(target.probabilities())
        return 0.0 - row.sum(xlogy(xp, shares, clipped(probabilities)))
    # Only one probability matters, but NaN anywhere in the row must still show.
    poison = xp.where(xp.isnan(row.sum(xp.detach(probabilities))), xp.nan, 0.0)
    picked = clipped(target.at_lead(probabilities) + poison)
    if target.class_weight is None:
        return 0.0 - xp.log(picked)
    return 0.0 - xlogy(xp, target.lead_weight(), picked)


_CATEGORICAL_CROSS_ENTROPY = Classes(
    "categorical_cross_entropy",
    _categorical_cross_entropy,
    {"epsilon": None},
    prediction=UNIT.advising("For logits, use softmax_cross_entropy."),
    epsilon=EPSILON,
)


@register(_CATEGORICAL_CROSS_ENTROPY, examples=[*_SMOOTHED, {"epsilon": 0.125}])
def categorical_cross_entropy(
    prediction: ArrayT,
    target: Array,
    *,
    epsilon: Array | float | None = None,
    **options: Unpack[ClassOptions],
) -> ArrayT:
    """Cross-entropy on probabilities: ``-sum(target * log(prediction))``.

    Rows are taken as they are, not normalised. Given logits, prefer `softmax_cross_entropy`.

    Parameters
    ----------
    epsilon
        Clip predictions to ``[epsilon, 1 - epsilon]``. Without it, a probability of 0 on the
        true class costs infinity.

    Examples
    --------
    >>> import numpy as np
    >>> print(categorical_cross_entropy(np.array([[0.25, 0.5, 0.25]]), np.array([1])).round(6))
    0.693147
    """
    return _CATEGORICAL_CROSS_ENTROPY(prediction, target, options, epsilon=epsilon)
