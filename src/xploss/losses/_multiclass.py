"""Losses on logits over a class axis.

Each takes integer labels, shaped as the prediction without its class axis, or a distribution
shaped as the prediction.
"""

from typing import Unpack

from xploss._core.call import Axes
from xploss._core.domains import FOCUS, NONNEGATIVE, SOFTCAP, Domain
from xploss._core.maths import power, times, xlogy
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, ClassOptions, Namespace, Options, Value
from xploss._patterns import Classes, ClassTarget, Lists, Softmax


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
        return power(xp, miss, gamma) * surprise

    return Softmax(xp, row, logits, target).expected(cost)


_SOFTMAX_FOCAL = Classes("softmax_focal", _softmax_focal, {"gamma": 2.0}, gamma=FOCUS)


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


@register(_SOFTMAX_KL_DIVERGENCE, examples=[{"label_smoothing": 0.125}])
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


def _poly_cross_entropy(
    xp: Namespace, row: Axes, logits: Value, target: ClassTarget, coefficient: Value
) -> Value:
    softmax = Softmax(xp, row, logits, target)
    return softmax.expected(lambda surprise: surprise - coefficient * xp.expm1(-surprise))


_POLY_CROSS_ENTROPY = Classes(
    "poly_cross_entropy",
    _poly_cross_entropy,
    {"coefficient": 2.0},
    coefficient=Domain("at least -1", low=-1.0),
)


@register(_POLY_CROSS_ENTROPY, examples=[{"coefficient": 0.5, "label_smoothing": 0.125}])
def poly_cross_entropy(
    prediction: ArrayT,
    target: Array,
    *,
    coefficient: Array | float = 2.0,
    **options: Unpack[ClassOptions],
) -> ArrayT:
    """Poly-1 loss on logits: `softmax_cross_entropy` with its first Taylor term changed.

    With ``p = softmax(prediction)``::

        sum(target * (-log(p) + coefficient * (1 - p)))

    Parameters
    ----------
    coefficient
        Above 0 it favours confident predictions. 0 gives plain cross-entropy.

    Examples
    --------
    >>> import numpy as np
    >>> print(poly_cross_entropy(np.zeros((1, 2)), np.array([0])).round(6))
    1.693147
    """
    return _POLY_CROSS_ENTROPY(prediction, target, options, coefficient=coefficient)


def _ranking_softmax(xp: Namespace, row: Axes, scores: Value, relevance: Value) -> Value:
    return Softmax(xp, row, scores, ClassTarget(xp, row, {"target": relevance})).cross_entropy()


_RANKING_SOFTMAX = Lists("ranking_softmax", _ranking_softmax, target=NONNEGATIVE)


@register(_RANKING_SOFTMAX)
def ranking_softmax(
    prediction: ArrayT,
    target: Array,
    *,
    item_mask: Array | None = None,
    class_axis: int = -1,
    **options: Unpack[Options],
) -> ArrayT:
    """Listwise ranking loss: ``-sum(target * log(softmax(prediction)))`` over each list's items.

    `target` is each item's relevance, and need not sum to 1. An entry is one list.

    Parameters
    ----------
    item_mask
        False at the padding, which may hold anything. A list that is all padding is dropped.
    class_axis
        The axis along which a list's items lie.

    Examples
    --------
    >>> import numpy as np
    >>> scores, relevance = np.array([[0.0, 0.0, np.nan]]), np.array([[2, 1, -1]])
    >>> print(ranking_softmax(scores, relevance, item_mask=relevance >= 0).round(6))
    2.079442
    """
    return _RANKING_SOFTMAX(prediction, target, options, item_mask=item_mask, class_axis=class_axis)
