"""Losses whose implied probabilities can be exactly 0, and which then cost exactly nothing."""

from typing import Any, Unpack

from xploss._core.call import Axes, Pairwise
from xploss._core.domains import BINARY_TARGET
from xploss._core.maths import clip, ramp, times
from xploss._core.registry import register
from xploss._core.types import Array, ArrayT, ClassOptions, Namespace, Options, Value
from xploss._patterns import Classes, ClassTarget, Elementwise


def _sparsemax(xp: Namespace, logit: Value, target: Value) -> Value:
    inside = clip(xp, logit, -1.0, 1.0)
    error = 0.5 * (inside + (1.0 - 2.0 * target))
    return error * error + times(xp, error, logit - inside)


_SPARSEMAX = Elementwise("sparsemax", _sparsemax, target=BINARY_TARGET)


@register(_SPARSEMAX)
def sparsemax(prediction: ArrayT, target: Array, **options: Unpack[Options]) -> ArrayT:
    """Binary sparsemax loss on logits, for targets from 0 to 1. Its slope is ``p - target``.

    With ``c = clip(prediction, -1, 1)`` and ``p = (c + 1) / 2``::

        (p - target)**2 + (p - target) * (prediction - c)

    Examples
    --------
    >>> import numpy as np
    >>> sparsemax(np.array([-3.0, 0.0, 1.5]), np.ones(3), reduction="none")
    array([3.  , 0.25, 0.  ])
    """
    return _SPARSEMAX(prediction, target, options)


def _lowest_kept(xp: Namespace, logits: Array) -> Array:
    """The lowest logit to which sparsemax gives any probability."""
    ranked = -xp.sort(-logits, axis=-1, stable=False)
    one_row = ranked[(slice(1),) * (ranked.ndim - 1) + (...,)]
    count = xp.cumulative_sum(xp.ones_like(one_row), axis=-1)
    kept = 1.0 + count * ranked > xp.cumulative_sum(ranked, axis=-1)
    return xp.min(xp.where(kept, ranked, xp.zeros_like(count)), axis=-1, keepdims=True)


def _lowest_kept_by_pairs(xp: Namespace, row: Axes, each: Any, logits: Value) -> Value:
    kept = sum(ramp(xp, other - logits) for other in each(logits)) < 1.0
    return -row.max(xp.where(kept, -logits, 0.0))


_LOWEST_KEPT = Pairwise(_lowest_kept, _lowest_kept_by_pairs)


def _multiclass_sparsemax(xp: Namespace, row: Axes, logits: Value, target: ClassTarget) -> Value:
    logits, share = logits - row.max(logits), target.probabilities()
    kept = ~(logits < row.aside(_LOWEST_KEPT, logits))
    cut = (row.sum(xp.where(kept, logits, 0.0)) - 1.0) / row.sum(xp.where(kept, 1.0, 0.0))
    error = xp.where(kept, logits - cut, 0.0) - share
    return target.scaled(
        row.sum(0.5 * error * error + times(xp, share, xp.where(kept, 0.0, cut - logits)))
    )


_MULTICLASS_SPARSEMAX = Classes("multiclass_sparsemax", _multiclass_sparsemax, fusable=False)


@register(_MULTICLASS_SPARSEMAX, examples=[{"label_smoothing": 0.125}])
def multiclass_sparsemax(
    prediction: ArrayT, target: Array, **options: Unpack[ClassOptions]
) -> ArrayT:
    """Sparsemax loss on logits. Its gradient is ``p - target``.

    With `p` the probabilities that are nearest to `prediction`::

        (sum((target - prediction)**2) - sum((p - prediction)**2)) / 2

    Examples
    --------
    >>> import numpy as np
    >>> logits = np.array([[2.0, 0.0, 0.0], [0.0, 0.0, -np.inf]])
    >>> multiclass_sparsemax(logits, np.array([0, 0]), reduction="none")
    array([0.  , 0.25])
    """
    return _MULTICLASS_SPARSEMAX(prediction, target, options)
