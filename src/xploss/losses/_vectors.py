"""Losses between vectors."""

from typing import Unpack

from xploss._core.call import Axes
from xploss._core.domains import NONNEGATIVE, SCALE, SIGN
from xploss._core.maths import clip, power, ramp, root, unit
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, Namespace, Options, Value
from xploss._patterns import Rows


def cosine_formula(xp: Namespace, row: Axes, prediction: Value, target: Value) -> Value:
    a, b = (x * (1.0 / unit(xp, row, x)) for x in (prediction, target))
    squares = row.sum(a * a) * row.sum(b * b)
    zero = squares == 0
    cosine = row.sum(a * b) / xp.sqrt(xp.where(zero, 1.0, squares))
    overshoot = xp.detach(cosine - clip(xp, cosine, -1.0, 1.0))  # from rounding
    return xp.where(zero, 0.0, cosine - overshoot)


def _cosine_distance(xp: Namespace, row: Axes, prediction: Value, target: Value) -> Value:
    return 1.0 - cosine_formula(xp, row, prediction, target)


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


def _cosine_embedding(
    xp: Namespace, row: Axes, a: Value, b: Value, similar: Value, margin: Value
) -> Value:
    cosine = cosine_formula(xp, row, a, b)
    return xp.where(similar > 0, 1.0 - cosine, ramp(xp, cosine - margin))


_COSINE_EMBEDDING = Rows(
    "cosine_embedding", _cosine_embedding, {"similar": 1, "margin": 0.0}, similar=SIGN
)


@register(_COSINE_EMBEDDING, examples=[{"similar": -1, "margin": -0.25}])
def cosine_embedding(
    prediction: ArrayT,
    target: Array,
    *,
    similar: Array | int = 1,
    margin: Array | float = 0.0,
    feature_axis: int = -1,
    **options: Unpack[Options],
) -> ArrayT:
    """Turns similar vectors towards each other and others away. Both get gradients.

    ::

        1 - cosine                if similar is 1
        max(0, cosine - margin)   if similar is 0 or -1

    Parameters
    ----------
    similar
        For each pair, or for all.
    margin
        The cosine up to which a dissimilar pair costs nothing.
    feature_axis
        The axis along which the vectors lie.

    Examples
    --------
    >>> import numpy as np
    >>> vectors = np.array([[3.0, 0.0], [3.0, 0.0]])
    >>> cosine_embedding(vectors, vectors, similar=np.array([1, -1]), reduction="none")
    array([0., 1.])
    """
    own = {"similar": similar, "margin": margin, "feature_axis": feature_axis}
    return _COSINE_EMBEDDING(prediction, target, options, **own)


def _triplet_margin(
    xp: Namespace,
    row: Axes,
    anchor: Value,
    positive: Value,
    negative: Value,
    margin: Value,
    norm: Value,
    swap: bool,
    offset: Value | None,
    epsilon: Value | None,
) -> Value:
    def distance(a: Value, b: Value) -> Value:
        gap = a - b if offset is None else (a - b) + offset
        scale = unit(xp, row, gap) if epsilon is None else 1.0
        gap = gap * (1.0 / scale)
        square = isinstance(norm, int) and norm == 2
        total = row.sum(gap * gap if square else power(xp, xp.abs(gap), norm))
        total = total if epsilon is None else total + epsilon
        if square:
            return scale * root(xp, total)
        return scale * (total if isinstance(norm, int) else power(xp, total, 1.0 / norm))

    apart = distance(anchor, negative)
    if swap:
        other = distance(positive, negative)
        apart = xp.where(other < apart, other, apart)
    return ramp(xp, (distance(anchor, positive) - apart) + margin)


_TRIPLET_MARGIN = Rows(
    "triplet_margin",
    _triplet_margin,
    {"margin": 1.0, "norm": 2, "swap": False, "offset": None, "epsilon": None},
    extra=("negative",),
    norm=SCALE._replace(special=(1, 2)),
    epsilon=NONNEGATIVE,
)


@register(
    _TRIPLET_MARGIN,
    examples=[{"norm": 1, "offset": 0.25}, {"norm": 3.0, "swap": True, "epsilon": 0.125}],
)
def triplet_margin(
    prediction: ArrayT,
    target: Array,
    *,
    negative: Array,
    margin: Array | float = 1.0,
    norm: Array | float = 2,
    swap: bool = False,
    offset: Array | float | None = None,
    epsilon: Array | float | None = None,
    feature_axis: int = -1,
    **options: Unpack[Options],
) -> ArrayT:
    """Pulls an anchor, `prediction`, nearer to `target` than to `negative`. All get gradients.

    ::

        max(0, margin + distance(prediction, target) - distance(prediction, negative))

    A distance of 0 has slope 0, so it needs neither `offset` nor `epsilon`. For a distance of
    your own, pass the two distances to `margin_ranking`.

    Parameters
    ----------
    negative
        Vectors of the same shape.
    margin
        The lead from which a triplet costs nothing.
    norm
        The distance is ``sum(|gap|**norm)**(1 / norm)``.
    swap
        Measure the negative from `target` instead, where that is nearer.
    offset
        Add this to each element of the gap.
    epsilon
        Add this to the sum, under the root.
    feature_axis
        The axis along which the vectors lie.

    Examples
    --------
    >>> import numpy as np
    >>> print(triplet_margin(np.zeros((1, 2)), [[3.0, 4.0]], negative=[[0.0, 2.0]]))
    4.0
    """
    own = {"margin": margin, "norm": norm, "swap": swap, "offset": offset, "epsilon": epsilon}
    return _TRIPLET_MARGIN(
        prediction, target, options, negative=negative, feature_axis=feature_axis, **own
    )
