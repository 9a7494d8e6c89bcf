"""Losses for yes-or-no targets."""

from typing import Unpack

from xploss._core.domains import BINARY_TARGET, EPSILON, FOCUS, NONNEGATIVE, UNIT
from xploss._core.maths import power, times, xlogy
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, Namespace, Options, Value
from xploss._patterns import Elementwise

_ALPHA = UNIT.advising("To weight both classes alike, pass alpha=None.")


def sigmoid_cross_entropy_formula(
    xp: Namespace, logit: Value, target: Value, pos_weight: Value | None
) -> Value:
    positive = logit > 0
    tail = xp.log1p(xp.exp(xp.where(positive, -logit, logit)))
    yes, no = target, 1.0 - target
    if pos_weight is not None:
        yes = pos_weight * yes
        tail = (yes + no) * tail
    return times(xp, xp.where(positive, no, -yes), logit) + tail


SIGMOID_CROSS_ENTROPY = Elementwise(
    "sigmoid_cross_entropy",
    sigmoid_cross_entropy_formula,
    {"pos_weight": None},
    target=BINARY_TARGET,
    pos_weight=NONNEGATIVE,
)


@register(SIGMOID_CROSS_ENTROPY, examples=[{"pos_weight": 3.0}])
def sigmoid_cross_entropy(
    prediction: ArrayT,
    target: Array,
    *,
    pos_weight: Array | float | None = None,
    **options: Unpack[Options],
) -> ArrayT:
    """Binary cross-entropy on logits, for targets from 0 to 1.

    With ``p = sigmoid(prediction)``::

        -pos_weight * target * log(p) - (1 - target) * log(1 - p)

    Parameters
    ----------
    pos_weight
        Factor on the positive term: a scalar, or an array that lines up with the last axes.
        It does not change the mean's divisor.

    Examples
    --------
    >>> import numpy as np
    >>> sigmoid_cross_entropy(np.array([0.0, 50.0]), np.ones(2), reduction="none")
    array([6.93147181e-01, 1.92874985e-22])
    """
    return SIGMOID_CROSS_ENTROPY(prediction, target, options, pos_weight=pos_weight)


def _balanced(loss: Value, target: Value, alpha: Value | None) -> Value:
    return loss if alpha is None else (alpha * target + (1.0 - alpha) * (1.0 - target)) * loss


def _sigmoid_focal(
    xp: Namespace, logit: Value, target: Value, gamma: Value, alpha: Value | None
) -> Value:
    positive = logit > 0
    size = xp.where(positive, logit, -logit)
    against = xp.where(positive, 1.0 - target, target)
    # The clamp keeps a huge cross-entropy out of the modulating factor's slope.
    bounded = xp.where(size > 1e4, 1e4, size)
    odds = xp.exp(-bounded)
    tail = xp.log1p(odds)
    misses = against + (1.0 - against) * odds
    if isinstance(gamma, int):
        factor = power(xp, misses / (1.0 + odds), gamma)
    else:
        # The logarithm of a miss is -size - tail for a hard target, long after `odds` underflows.
        sure = (against == 0) & (size > 16.0)
        steepness = xp.detach((1.0 - odds) / (odds + 1e-30))  # keeps the slope by the target
        log_miss = xp.log(xp.where(sure, 1.0 + against * steepness, misses))
        factor = xp.exp(gamma * (log_miss - xp.where(sure, bounded, 0.0) - tail))
    return _balanced(factor * (times(xp, against, size) + tail), target, alpha)


SIGMOID_FOCAL = Elementwise(
    "sigmoid_focal",
    _sigmoid_focal,
    {"gamma": 2.0, "alpha": None},
    target=BINARY_TARGET,
    gamma=FOCUS,
    alpha=_ALPHA,
)


@register(SIGMOID_FOCAL, examples=[{"gamma": 0.5, "alpha": 0.25}])
def sigmoid_focal(
    prediction: ArrayT,
    target: Array,
    *,
    gamma: Array | float = 2.0,
    alpha: Array | float | None = None,
    **options: Unpack[Options],
) -> ArrayT:
    """Focal loss on logits: `sigmoid_cross_entropy`, turned down where the model is right.

    With ``p = sigmoid(prediction)``::

        (target * (1 - p) + (1 - target) * p)**gamma * sigmoid_cross_entropy

    Parameters
    ----------
    gamma
        How hard to turn easy entries down. 0 gives plain cross-entropy.
    alpha
        Weight of the positive class, from 0 to 1. The negative class gets ``1 - alpha``.

    Examples
    --------
    >>> import numpy as np
    >>> sigmoid_focal(np.array([0.0, -50.0]), np.ones(2), reduction="none")
    array([ 0.1732868, 50.       ])
    """
    return SIGMOID_FOCAL(prediction, target, options, gamma=gamma, alpha=alpha)


def _binary_cross_entropy(
    xp: Namespace, probability: Value, target: Value, epsilon: Value | None
) -> Value:
    # The smaller of the two probabilities is exact, also where 1 - epsilon would round to 1.
    flip = probability > 0.5
    small = xp.where(flip, 1.0 - probability, probability)
    if epsilon is not None:
        small = xp.where(small < epsilon, epsilon, small)
    on_small, on_large = xp.where(flip, 1.0 - target, target), xp.where(flip, target, 1.0 - target)
    return on_large * -xp.log1p(-small) - xlogy(xp, on_small, small)


BINARY_CROSS_ENTROPY = Elementwise(
    "binary_cross_entropy",
    _binary_cross_entropy,
    {"epsilon": None},
    prediction=UNIT.advising("For logits, use sigmoid_cross_entropy."),
    target=BINARY_TARGET,
    epsilon=EPSILON,
)


@register(BINARY_CROSS_ENTROPY, examples=[{"epsilon": 0.125}])
def binary_cross_entropy(
    prediction: ArrayT,
    target: Array,
    *,
    epsilon: Array | float | None = None,
    **options: Unpack[Options],
) -> ArrayT:
    """Binary cross-entropy on probabilities. Given logits, prefer `sigmoid_cross_entropy`.

    ::

        -target * log(prediction) - (1 - target) * log(1 - prediction)

    Parameters
    ----------
    epsilon
        Clip predictions to ``[epsilon, 1 - epsilon]``. Without it, a certain and wrong
        prediction costs infinity.

    Examples
    --------
    >>> import numpy as np
    >>> binary_cross_entropy(np.array([0.5, 1.0, 0.0]), np.ones(3), reduction="none")
    array([0.69314718, 0.        ,        inf])
    """
    return BINARY_CROSS_ENTROPY(prediction, target, options, epsilon=epsilon)


def _binary_focal(
    xp: Namespace,
    probability: Value,
    target: Value,
    gamma: Value,
    alpha: Value | None,
    epsilon: Value | None,
) -> Value:
    miss = target * (1.0 - probability) + (1.0 - target) * probability
    loss = power(xp, miss, gamma) * _binary_cross_entropy(xp, probability, target, epsilon)
    return _balanced(loss, target, alpha)


BINARY_FOCAL = Elementwise(
    "binary_focal",
    _binary_focal,
    {"gamma": 2.0, "alpha": None, "epsilon": None},
    prediction=UNIT.advising("For logits, use sigmoid_focal."),
    target=BINARY_TARGET,
    gamma=FOCUS,
    alpha=_ALPHA,
    epsilon=EPSILON,
)


@register(BINARY_FOCAL, examples=[{"gamma": 0.5, "alpha": 0.25, "epsilon": 0.125}])
def binary_focal(
    prediction: ArrayT,
    target: Array,
    *,
    gamma: Array | float = 2.0,
    alpha: Array | float | None = None,
    epsilon: Array | float | None = None,
    **options: Unpack[Options],
) -> ArrayT:
    """Focal loss on probabilities. Given logits, prefer `sigmoid_focal`.

    ::

        (target * (1 - prediction) + (1 - target) * prediction)**gamma * binary_cross_entropy

    Parameters
    ----------
    gamma, alpha
        As for `sigmoid_focal`.
    epsilon
        As for `binary_cross_entropy`.

    Examples
    --------
    >>> import numpy as np
    >>> binary_focal(np.array([0.5, 1.0]), np.ones(2), reduction="none")
    array([0.1732868, 0.       ])
    """
    return BINARY_FOCAL(prediction, target, options, gamma=gamma, alpha=alpha, epsilon=epsilon)
