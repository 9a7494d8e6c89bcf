"""Keras's two steps, a mean over the last axis and a weighted reduction, as one core call.

Every reduction is a weighted sum over some divisor. Passing that as `denominator` lets a
kernel find value and gradient in one sweep.
"""

import math
from collections.abc import Callable
from typing import Any

from xploss._core.types import Array, Shape
from xploss.keras._arguments import Arguments

REDUCTIONS = ("sum_over_batch_size", "mean", "mean_with_sample_weight", "sum", "none", None)


def _spread(given: Arguments) -> tuple[Array, Array, dict[str, Array]]:
    """The prediction, the target, and the core's weight and mask, all at one rank."""
    arrays = given.arrays
    given.line_up("y_pred", "y_true")
    prediction, target = arrays["y_pred"], arrays["y_true"]
    if not prediction.ndim:
        raise ValueError(
            f"{given.function}: y_true and y_pred are scalars, with no last axis to average. "
            "Pass arrays of shape (batch, features)."
        )
    names = [name for name in ("mask", "sample_weight") if name in arrays]
    if not names:
        return prediction, target, {}
    if len(names) == 2:
        given.line_up(*names)

    rows, last = tuple(prediction.shape[:-1]), prediction.shape[-1]
    rows, own, shape = given.aligned(
        "the loss after its mean over the last axis", rows, names[-1], tuple(arrays[names[0]].shape)
    )
    prediction, target = (
        given.fitted(x, (*rows, last), (*shape, last)) for x in (prediction, target)
    )
    own = (1,) * (len(shape) - len(own)) + own + (1,)
    selection = {
        name.removeprefix("sample_"): given.xp.reshape(arrays[name], own) for name in names
    }
    return prediction, target, selection


def _divisor(given: Arguments, reduction: str, rows: Shape, selection: dict[str, Array]) -> Any:
    """What Keras divides the sum of the weighted per-sample losses by."""
    xp, weight, mask = given.xp, selection.get("weight"), selection.get("mask")
    wide = given.backend.precision(given.dtype)
    if reduction == "sum":
        return 1.0
    if reduction == "mean_with_sample_weight" and weight is not None:
        # The weights count as they were given, before they are broadcast over the losses.
        weight = given.cast(weight, wide)
        return xp.sum(weight if mask is None else xp.where(mask, weight, 0.0))
    if mask is None:
        return float(math.prod(rows))
    kept = xp.sum(given.cast(mask, wide))
    if reduction == "mean_with_sample_weight":
        return kept
    return kept * (math.prod(rows) / max(math.prod(mask.shape), 1))


def reduce(core: Callable[..., Array], given: Arguments, reduction: str | None) -> Array:
    """The element-wise loss `core`, reduced as Keras would."""
    prediction, target, selection = _spread(given)
    rows, last = tuple(prediction.shape[:-1]), float(prediction.shape[-1])
    # Keras hands a lone loss and an empty batch back as they are, whatever the reduction.
    if reduction is None or reduction == "none" or rows in ((), (0,)):
        result = core(prediction, target, axis=-1, denominator=last, **selection)
    else:
        divisor = last * _divisor(given, reduction, rows, selection)
        result = core(prediction, target, denominator=divisor, **selection)
    return given.cast(result, given.dtype)
