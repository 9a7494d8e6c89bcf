"""Hinge losses over a class axis. Rivals that tie share the slope."""

from typing import Any, Unpack

from xploss._core.call import Axes, Pairwise
from xploss._core.domains import UNIT, Domain
from xploss._core.maths import clip, hinged, peak, ramp, times
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, LabelOptions, Namespace, Options, Value
from xploss._patterns import ClassRows, ClassTarget, Labels


def _multiclass_hinge(
    xp: Namespace,
    row: Axes,
    scores: Value,
    target: ClassTarget,
    margin: Value,
    squared: bool,
    all_rivals: bool,
) -> Value:
    rivals, own = xp.where(target.lead(), -xp.inf, scores), target.at_lead(scores)
    if all_rivals:
        return target.scaled(row.sum(hinged(xp, (rivals - own) + margin, squared)) / row.size)
    return target.scaled(hinged(xp, (peak(xp, row, rivals) - own) + margin, squared))


_MULTICLASS_HINGE = Labels(
    "multiclass_hinge", _multiclass_hinge, {"margin": 1.0, "squared": False, "all_rivals": False}
)


@register(_MULTICLASS_HINGE, examples=[{"margin": 0.5, "squared": True, "all_rivals": True}])
def multiclass_hinge(
    prediction: ArrayT,
    target: Array,
    *,
    margin: Array | float = 1.0,
    squared: bool = False,
    all_rivals: bool = False,
    **options: Unpack[LabelOptions],
) -> ArrayT:
    """Hinge loss against the best rival class: ``max(0, margin + rival - prediction[target])``.

    `target` holds integer labels.

    Parameters
    ----------
    margin
        The lead from which a row costs nothing. 0 gives the multiclass perceptron loss.
    squared
        Square each hinge.
    all_rivals
        Add up the hinges against every rival, and divide by the number of classes.

    Examples
    --------
    >>> import numpy as np
    >>> scores, labels = np.array([[0.0, 1.0, 2.0, -5.0]]), np.array([0])
    >>> print(multiclass_hinge(scores, labels), multiclass_hinge(scores, labels, all_rivals=True))
    3.0 1.25
    """
    own = {"margin": margin, "squared": squared, "all_rivals": all_rivals}
    return _MULTICLASS_HINGE(prediction, target, options, **own)


def categorical_hinge_formula(xp: Namespace, row: Axes, scores: Value, target: Value) -> Value:
    rival = peak(xp, row, times(xp, 1.0 - target, scores))
    return ramp(xp, (rival - row.sum(times(xp, target, scores))) + 1.0)


_CATEGORICAL_HINGE = ClassRows("categorical_hinge", categorical_hinge_formula, target=UNIT)


@register(_CATEGORICAL_HINGE)
def categorical_hinge(
    prediction: ArrayT, target: Array, *, class_axis: int = -1, **options: Unpack[Options]
) -> ArrayT:
    """Hinge loss against a one-hot target, in which the best rival scores at least 0.

    ::

        max(0, 1 + max((1 - target) * prediction) - sum(target * prediction))

    Parameters
    ----------
    class_axis
        The axis along which the classes lie.

    Examples
    --------
    >>> import numpy as np
    >>> print(categorical_hinge(np.array([[-1.0, -5.0, -5.0]]), np.array([[1, 0, 0]])))
    2.0
    """
    return _CATEGORICAL_HINGE(prediction, target, options, class_axis=class_axis)


def _violations(xp: Namespace, bar: Array, present: Array) -> Array:
    """How many pairs are out of order for each absent class, and minus that for present ones."""
    # A present class goes first in a tie, so a pair on its kink counts. XLA flushes subnormals.
    lowered = xp.nextafter(bar, xp.full_like(bar, -xp.inf))
    lowered = xp.where(bar == 0, -float(xp.finfo(bar.dtype).smallest_normal), lowered)
    order = xp.argsort(xp.where(present > 0, lowered, bar), axis=-1, stable=False)
    present = xp.take_along_axis(present, order, axis=-1)
    below = xp.cumulative_sum(present, axis=-1)
    absent = 1.0 - present
    above = xp.sum(absent, axis=-1, keepdims=True) - xp.cumulative_sum(absent, axis=-1)
    counts = xp.where(present > 0, -above, below)
    return xp.take_along_axis(counts, xp.argsort(order, axis=-1, stable=False), axis=-1)


def _violations_by_pairs(xp: Namespace, row: Axes, each: Any, bar: Value, present: Value) -> Value:
    below = sum(other <= bar for other in each(xp.where(present > 0, bar, xp.nan)))
    above = sum(other >= bar for other in each(xp.where(present > 0, xp.nan, bar)))
    return xp.where(present > 0, 0.0 - above, below)


_VIOLATIONS = Pairwise(_violations, _violations_by_pairs)


def _multilabel_margin(xp: Namespace, row: Axes, scores: Value, target: Value) -> Value:
    # The loss is linear in the scores once it is known which pairs are out of order. A sort
    # counts those pairs, so that none is ever formed.
    centre = clip(xp, row.max(xp.where(target > 0, scores, -xp.inf)), -xp.largest, xp.largest)
    bar = (scores - xp.where(centre == -xp.largest, 0.0, centre)) + (1.0 - target)
    counts = row.aside(_VIOLATIONS, bar, target, each=True)
    return row.sum(times(xp, counts, bar)) / row.size


_MULTILABEL_MARGIN = ClassRows(
    "multilabel_margin",
    _multilabel_margin,
    fusable=False,
    target=Domain("0 or 1", 0.0, 1.0, values=(0, 1), advice="Pass 1 for each class present."),
)


@register(_MULTILABEL_MARGIN)
def multilabel_margin(
    prediction: ArrayT, target: Array, *, class_axis: int = -1, **options: Unpack[Options]
) -> ArrayT:
    """Hinge loss over every pair of a present class `j` and an absent class `i`.

    `target` is 1 for each class that is present, and 0 for the others::

        sum(max(0, 1 + prediction[i] - prediction[j])) / classes

    Parameters
    ----------
    class_axis
        The axis along which the classes lie.

    Examples
    --------
    >>> import numpy as np
    >>> print(multilabel_margin(np.array([[0.0, 1.0, 2.0, 4.0]]), np.array([[1, 0, 0, 1]])))
    1.25
    """
    return _MULTILABEL_MARGIN(prediction, target, options, class_axis=class_axis)
