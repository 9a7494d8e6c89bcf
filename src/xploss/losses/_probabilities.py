"""Losses on probabilities over a class axis, or on their logarithms."""

from collections.abc import Callable
from typing import Unpack

from xploss._core.call import Axes
from xploss._core.domains import EPSILON, FOCUS, UNIT, Domain
from xploss._core.maths import clip, poison, power, times
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, ClassOptions, Namespace, Value
from xploss._patterns import Classes, ClassTarget

PROBABILITY = UNIT.advising("For logits, use softmax_cross_entropy.")
_SMOOTHED = {"label_smoothing": 0.125}


def _expected(
    xp: Namespace, row: Axes, p: Value, target: ClassTarget, cost: Callable[[Value], Value]
) -> Value:
    """The sum over the classes of their weight in the target, times ``cost(p)``."""

    def term(share: Value, p: Value) -> Value:
        return share * cost(xp.where((share == 0) & (p == 0), 1.0, p))

    if not target.is_one_hot:
        return row.sum(term(target.weighted(target.probabilities()), p))
    picked = target.at_lead(p) + poison(xp, row, p)
    return cost(picked) if target.class_weight is None else term(target.lead_weight(), picked)


def _categorical_focal(
    xp: Namespace,
    row: Axes,
    probabilities: Value,
    target: ClassTarget,
    epsilon: Value | None,
    normalize: bool,
    gamma: Value | None = None,
) -> Value:
    total = row.sum(probabilities)

    def cost(p: Value) -> Value:
        p = p / total if normalize else p
        p = p if epsilon is None else clip(xp, p, epsilon, 1.0 - epsilon)
        surprise = 0.0 - xp.log(p)
        return surprise if gamma is None else power(xp, 1.0 - p, gamma) * surprise

    return _expected(xp, row, probabilities, target, cost)


_UNLESS_NORMALIZED = PROBABILITY._replace(unless=lambda options: options["normalize"])
CATEGORICAL_CROSS_ENTROPY = Classes(
    "categorical_cross_entropy",
    _categorical_focal,
    {"epsilon": None, "normalize": False},
    prediction=_UNLESS_NORMALIZED,
    epsilon=EPSILON,
)


@register(CATEGORICAL_CROSS_ENTROPY, examples=[{"normalize": True}, _SMOOTHED, {"epsilon": 0.125}])
def categorical_cross_entropy(
    prediction: ArrayT,
    target: Array,
    *,
    epsilon: Array | float | None = None,
    normalize: bool = False,
    **options: Unpack[ClassOptions],
) -> ArrayT:
    """Cross-entropy on probabilities: ``-sum(target * log(prediction))``.

    Given logits, prefer `softmax_cross_entropy`.

    Parameters
    ----------
    epsilon
        Clip predictions to ``[epsilon, 1 - epsilon]``. Without it, a probability of 0 on the
        true class costs infinity.
    normalize
        First divide each row by its sum.

    Examples
    --------
    >>> import numpy as np
    >>> print(categorical_cross_entropy(np.array([[0.25, 0.5, 0.25]]), np.array([1])).round(6))
    0.693147
    """
    return CATEGORICAL_CROSS_ENTROPY(
        prediction, target, options, epsilon=epsilon, normalize=normalize
    )


_CATEGORICAL_FOCAL = Classes(
    "categorical_focal",
    _categorical_focal,
    {"gamma": 2.0, "epsilon": None, "normalize": False},
    prediction=_UNLESS_NORMALIZED.advising("For logits, use softmax_focal."),
    gamma=FOCUS,
    epsilon=EPSILON,
)


@register(_CATEGORICAL_FOCAL, examples=[{"gamma": 0.5, "epsilon": 0.125}])
def categorical_focal(
    prediction: ArrayT,
    target: Array,
    *,
    gamma: Array | float = 2.0,
    epsilon: Array | float | None = None,
    normalize: bool = False,
    **options: Unpack[ClassOptions],
) -> ArrayT:
    """Focal loss on probabilities: ``-sum(target * (1 - prediction)**gamma * log(prediction))``.

    Given logits, prefer `softmax_focal`.

    Parameters
    ----------
    gamma
        How hard to turn easy entries down. 0 gives plain cross-entropy.
    epsilon, normalize
        As for `categorical_cross_entropy`.

    Examples
    --------
    >>> import numpy as np
    >>> print(categorical_focal(np.array([[0.5, 0.5]]), np.array([1])).round(6))
    0.173287
    """
    return _CATEGORICAL_FOCAL(
        prediction, target, options, gamma=gamma, epsilon=epsilon, normalize=normalize
    )


def _generalized_cross_entropy(
    xp: Namespace, row: Axes, probabilities: Value, target: ClassTarget, q: Value
) -> Value:
    def cost(p: Value) -> Value:
        exponent = q * xp.log(xp.where(p == 0, 1.0, p))
        loss = xp.graft(0.0 - xp.expm1(exponent), 1.0 - xp.exp(exponent))
        return xp.where(p == 0, 1.0, loss) / q

    return _expected(xp, row, probabilities, target, cost)


_GENERALIZED_CROSS_ENTROPY = Classes(
    "generalized_cross_entropy",
    _generalized_cross_entropy,
    {"q": 0.5},
    prediction=UNIT.advising("For logits, apply softmax first."),
    q=Domain("above 0 and at most 1", low=0.0, high=1.0, open_low=True),
)


@register(_GENERALIZED_CROSS_ENTROPY, examples=[{"q": 0.25, **_SMOOTHED}])
def generalized_cross_entropy(
    prediction: ArrayT, target: Array, *, q: Array | float = 0.5, **options: Unpack[ClassOptions]
) -> ArrayT:
    """A bounded loss on probabilities, for noisy labels: ``sum(target * (1 - prediction**q)) / q``.

    Parameters
    ----------
    q
        Near 0 the loss is cross-entropy, and at 1 it is the chance of a miss.

    Examples
    --------
    >>> import numpy as np
    >>> print(generalized_cross_entropy(np.array([[0.25, 0.75]]), np.array([0])))
    1.0
    """
    return _GENERALIZED_CROSS_ENTROPY(prediction, target, options, q=q)


def _nll(xp: Namespace, row: Axes, logs: Value, target: ClassTarget) -> Value:
    if target.is_one_hot:
        return target.scaled(0.0 - target.at_lead(logs))
    return 0.0 - row.sum(times(xp, target.weighted(target.probabilities()), logs))


_NLL = Classes("nll", _nll)


@register(_NLL, examples=[_SMOOTHED])
def nll(prediction: ArrayT, target: Array, **options: Unpack[ClassOptions]) -> ArrayT:
    """Negative log-likelihood of log-probabilities: ``-sum(target * prediction)``.

    Against plain labels it reads each label's own element and no other.

    Examples
    --------
    >>> import numpy as np
    >>> print(nll(np.array([[-0.5, -np.inf, -2.0]]), np.array([2])))
    2.0
    """
    return _NLL(prediction, target, options)


def _brier(xp: Namespace, row: Axes, probabilities: Value, target: ClassTarget) -> Value:
    error = probabilities - target.probabilities()
    return target.scaled(row.sum(error * error))


BRIER = Classes("brier", _brier, prediction=UNIT.advising("For logits, apply softmax first."))


@register(BRIER, examples=[_SMOOTHED])
def brier(prediction: ArrayT, target: Array, **options: Unpack[ClassOptions]) -> ArrayT:
    """Brier score of probabilities: ``sum((prediction - target)**2)``, from 0 to 2.

    For the probability of one class against 0 or 1, that is `mse`.

    Examples
    --------
    >>> import numpy as np
    >>> print(brier(np.array([[0.5, 0.25, 0.25]]), np.array([0])))
    0.375
    """
    return BRIER(prediction, target, options)
