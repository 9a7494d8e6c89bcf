"""Hinge losses on one score. On its kink, each has the slope of the side that costs."""

from typing import Unpack

from xploss._core.domains import SIGN
from xploss._core.maths import hinged, ramp
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, Namespace, Options, Value
from xploss._patterns import Elementwise


def _signed(xp: Namespace, x: Value, sign: Value) -> Value:
    return x * xp.where(sign == 0, -1.0, sign)


def hinge_formula(
    xp: Namespace, score: Value, target: Value, margin: Value, squared: bool
) -> Value:
    return hinged(xp, margin - _signed(xp, score, target), squared)


_HINGE = Elementwise("hinge", hinge_formula, {"margin": 1.0, "squared": False}, target=SIGN)


@register(_HINGE, examples=[{"margin": 0.5, "squared": True}])
def hinge(
    prediction: ArrayT,
    target: Array,
    *,
    margin: Array | float = 1.0,
    squared: bool = False,
    **options: Unpack[Options],
) -> ArrayT:
    """Hinge loss: ``max(0, margin - sign * prediction)``.

    ``sign`` is 1 where `target` is 1, and -1 where it is 0 or -1.

    Parameters
    ----------
    margin
        How far on the right side a score must be to cost nothing. 0 gives the perceptron loss.
    squared
        Square the loss.

    Examples
    --------
    >>> import numpy as np
    >>> hinge(np.array([2.0, 0.5, 0.5]), np.array([1, 1, 0]), reduction="none")
    array([0. , 0.5, 1.5])
    """
    return _HINGE(prediction, target, options, margin=margin, squared=squared)


def _hinge_embedding(xp: Namespace, distance: Value, target: Value, margin: Value) -> Value:
    return xp.where(target <= 0, ramp(xp, margin - distance), distance + (target - 1.0))


_HINGE_EMBEDDING = Elementwise("hinge_embedding", _hinge_embedding, {"margin": 1.0}, target=SIGN)


@register(_HINGE_EMBEDDING, examples=[{"margin": 0.5}])
def hinge_embedding(
    prediction: ArrayT, target: Array, *, margin: Array | float = 1.0, **options: Unpack[Options]
) -> ArrayT:
    """Pulls similar pairs together and pushes others apart. `prediction` is a pair's distance.

    ::

        prediction                    if target is 1
        max(0, margin - prediction)   if target is 0 or -1

    Parameters
    ----------
    margin
        The distance from which a dissimilar pair costs nothing.

    Examples
    --------
    >>> import numpy as np
    >>> hinge_embedding(np.array([0.25, 0.25]), np.array([1, -1]), reduction="none")
    array([0.25, 0.75])
    """
    return _HINGE_EMBEDDING(prediction, target, options, margin=margin)


def _margin_ranking(xp: Namespace, a: Value, b: Value, order: Value, margin: Value) -> Value:
    return hinge_formula(xp, a - b, order, margin, squared=False)


_MARGIN_RANKING = Elementwise(
    "margin_ranking", _margin_ranking, {"order": 1, "margin": 0.0}, order=SIGN
)


@register(_MARGIN_RANKING, examples=[{"order": -1, "margin": 0.5}])
def margin_ranking(
    prediction: ArrayT,
    target: Array,
    *,
    order: Array | int = 1,
    margin: Array | float = 0.0,
    **options: Unpack[Options],
) -> ArrayT:
    """`hinge` on the gap between two scores: ``max(0, margin - order * (prediction - target))``.

    Both arguments may be model outputs, and both get gradients.

    Parameters
    ----------
    order
        For each pair or for all: 1 if `prediction` should be the higher, and 0 or -1 if not.
    margin
        The gap from which a pair in the right order costs nothing.

    Examples
    --------
    >>> import numpy as np
    >>> margin_ranking(np.ones(2), np.full(2, 3.0), order=np.array([1, -1]), reduction="none")
    array([2., 0.])
    """
    return _MARGIN_RANKING(prediction, target, options, order=order, margin=margin)
