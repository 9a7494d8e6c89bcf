"""Losses between vectors."""

from typing import Unpack

from xploss._core.call import Axes
from xploss._core.maths import clip, unit
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, Namespace, Options, Value
from xploss._patterns import Rows


def _cosine_distance(xp: Namespace, row: Axes, prediction: Value, target: Value) -> Value:
    a, b = (x * (1.0 / unit(xp, row, x)) for x in (prediction, target))
    squares = row.sum(a * a) * row.sum(b * b)
    zero = squares == 0
    cosine = row.sum(a * b) / xp.sqrt(xp.where(zero, 1.0, squares))
    overshoot = xp.detach(cosine - clip(xp, cosine, -1.0, 1.0))  # from rounding
    return 1.0 - xp.where(zero, 0.0, cosine - overshoot)


_COSINE_DISTANCE = Rows("cosine_distance", _cosine_distance)


@register(_COSINE_DISTANCE)
def cosine_distance(
    prediction: ArrayT, target: Array, *, feature_axis: int = -1, **options: Unpack[Options]
) -> ArrayT:
    """One minus the cosine of the angle between two vectors, from 0 to 2.

    A zero vector is at distance 1 from everything, with zero gradient.

    Parameters
    ----------
    feature_axis
        The axis along which the vectors lie.

    Examples
    --------
    >>> import numpy as np
    >>> vectors = np.array([[1e200, 0.0], [0.0, 2.0], [-3.0, 0.0]])
    >>> cosine_distance(vectors, np.array([[1.0, 0.0]] * 3), reduction="none")
    array([0., 1., 2.])
    """
    return _COSINE_DISTANCE(prediction, target, options, feature_axis=feature_axis)
