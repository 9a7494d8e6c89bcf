"""Losses over a class axis.

Each takes integer labels, shaped as the prediction without its class axis, or a distribution
shaped as the prediction.
"""

from typing import Unpack

from xploss._core.call import Axes
from xploss._core.domains import EPSILON, NONNEGATIVE, SOFTCAP, UNIT
from xploss._core.maths import clip, times, xlogy
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, ClassOptions, Namespace, Value
from xploss._patterns import Classes, ClassTarget, Softmax

_SMOOTHED = [{"label_smoothing": 0.125}]


def _softmax_cross_entropy(
    xp: Namespace,
    row: Axes,
    logits: Value,
    target: ClassTarget,
    softcap: Value | None,
    z_loss: Value | None,
) -> Value:
    softmax = Softmax(xp, row, logits, target, softcap)
    if z_loss is None:
        return softmax.cross_entropy()
    drift = softmax.log_normaliser()
    return softmax.cross_entropy() + times(xp, z_loss, drift * drift)


SOFTMAX_CROSS_ENTROPY = Classes(
    "softmax_cross_entropy",
    _softmax_cross_entropy,
    {"softcap": None, "z_loss": None},
    softcap=SOFTCAP,
    z_loss=NONNEGATIVE,
)


@register(
    SOFTMAX_CROSS_ENTROPY, examples=[{"label_smoothing": 0.125, "softcap": 2.0, "z_loss": 0.25}]
)
def softmax_cross_entropy(
    prediction: ArrayT,
    target: Array,
    *,
    softcap: Array | float | None = None,
    z_loss: Array | float | None = None,
    **options: Unpack[ClassOptions],
) -> ArrayT:
    """Cross-entropy on logits: ``-sum(target * log(softmax(prediction)))``.

    `target` holds integer labels or a distribution. A logit of ``-inf`` forbids its class.

    Parameters
    ----------
    softcap
        First replace each logit with ``softcap * tanh(logit / softcap)``.
    z_loss
        Add ``z_loss * logsumexp(logits)**2`` to each entry, which keeps the logits near 0.

    Examples
    --------
    >>> import numpy as np
    >>> logits = np.array([[0.0, 0.0], [50.0, 0.0], [np.nan, 1.0]])
    >>> softmax_cross_entropy(logits, np.array([1, 0, -100]), reduction="none")
    array([6.93147181e-01, 1.92874985e-22, 0.00000000e+00])
    """
    return SOFTMAX_CROSS_ENTROPY(prediction, target, options, softcap=softcap, z_loss=z_loss)


def _softmax_focal(
    xp: Namespace, row: Axes, logits: Value, target: ClassTarget, gamma: Value
) -> Value:
    def cost(surprise: Value) -> Value:
        # The clamp keeps a huge surprise out of the modulating factor's slope.
        miss = -xp.expm1(xp.where(surprise > 40.0, -40.0, -surprise))
        sure = miss < 4.0 / xp.largest  # too small for its reciprocal to be finite
        factor = xp.exp(gamma * xp.log(xp.where(sure, 4.0 / xp.largest, miss)))
        return factor * surprise

    return Softmax(xp, row, logits, target).expected(cost)


_SOFTMAX_FOCAL = Classes("softmax_focal", _softmax_focal, {"gamma": 2.0}, gamma=NONNEGATIVE)


@register(_SOFTMAX_FOCAL, examples=[{"gamma": 0.5, "label_smoothing": 0.125}])
def softmax_focal(
    prediction: ArrayT,
    target: Array,
    *,
    gamma: Array | float = 2.0,
    **options: Unpack[ClassOptions],
) -> ArrayT:
    """Focal loss on logits: `softmax_cross_entropy`, turned down where the model is right.

    With ``p = softmax(prediction)``::

        -sum(target * (1 - p)**gamma * log(p))

    Balance the classes with `class_weight`.

    Parameters
    ----------
    gamma
        How hard to turn easy entries down. 0 gives plain cross-entropy.

    Examples
    --------
    >>> import numpy as np
    >>> softmax_focal(np.array([[0.0, 0.0], [0.0, 50.0]]), np.array([0, 0]), reduction="none")
    array([ 0.1732868, 50.       ])
    """
    return _SOFTMAX_FOCAL(prediction, target, options, gamma=gamma)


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
