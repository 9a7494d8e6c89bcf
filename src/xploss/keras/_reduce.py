"""Keras's two steps, a loss for each sample and a weighted reduction, as one core call.

Every reduction is a weighted sum over some divisor. Passing that as `denominator` lets a
kernel find value and gradient in one sweep.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from xploss._backends import evaluate
from xploss._core.rewording import reworded
from xploss._core.types import Array, Shape
from xploss._patterns.composite import Given
from xploss.keras._arguments import Arguments

REDUCTIONS = ("sum_over_batch_size", "mean", "mean_with_sample_weight", "sum", "none", None)
_KNOWN = Given("reduction")
_WORDS = {
    "prediction": "y_pred",
    "target": "y_true",
    "ignore_index, or pass a mask": "ignore_class",
    "class_weight": "alpha",
}


class Terms(NamedTuple):
    """A core call that still lacks its weight, mask and reduction."""

    core: Callable[..., Array]
    entries: Shape
    """The shape of the core's unreduced loss."""
    averaged: tuple[int, ...] = ()
    """The axes of that over which one sample's loss is the mean."""
    factor: Array | float | None = None
    mask: Array | None = None
    """The samples that count, if the loss itself drops some."""


def known(losses: Array, mask: Array | None = None) -> Terms:
    """Losses that are computed already, one for each sample."""
    return Terms(partial(reduced, losses), tuple(losses.shape), mask=mask)


def reduced(losses: Array, **keywords: Any) -> Array:
    if keywords.keys() == {"reduction"}:  # which is only ever "none"
        return losses
    return evaluate(_KNOWN, {"target": losses, **keywords})


def _selection(given: Arguments, weight: Any, mask: Any, own: Array | None) -> dict[str, Array]:
    """The core's `weight` and `mask`, at one shape."""
    if mask is None:
        mask = own
    else:
        mask = given.cast(given.array("mask", mask), "bool")
        if own is not None:
            mask = given.xp.logical_and(*given.line_up("the loss", own, "mask", mask))
    if weight is None:
        return {} if mask is None else {"mask": mask}
    weight = given.rounded(given.array("sample_weight", weight))
    if mask is None:
        return {"weight": weight}
    mask, weight = given.line_up("mask", mask, "sample_weight", weight)
    return {"mask": mask, "weight": weight}


def _divisor(
    given: Arguments, reduction: str, samples: Shape, weight: Any = None, mask: Any = None
) -> Any:
    """What Keras divides the sum of the weighted per-sample losses by."""
    xp, count = given.xp, math.prod(samples)
    if reduction == "sum":
        return 1.0
    if reduction == "mean_with_sample_weight" and weight is not None:
        # The weights count as they were given, before they are broadcast over the losses.
        weight = given.widened(weight)
        return xp.sum(weight if mask is None else xp.where(mask, weight, 0.0))
    if mask is None:
        return float(count)
    kept, size = given.widened(xp.asarray(xp.count_nonzero(mask))), math.prod(mask.shape)
    if reduction == "mean_with_sample_weight" or size in (0, count):
        return kept
    return kept * (count / size)


def _squeezed(shape: Shape) -> list[int]:
    return [n for n in shape if n != 1]


def reduce(
    given: Arguments, terms: Terms, reduction: str | None, weight: Any = None, mask: Any = None
) -> Array:
    """`terms`, weighted and reduced as Keras would, in the core's precision."""
    entries, averaged = terms.entries, terms.averaged
    samples = shape = tuple(n for axis, n in enumerate(entries) if axis not in averaged)
    selection, keywords = _selection(given, weight, mask, terms.mask), {}
    if selection:
        name, other = "mask" if weight is None else "sample_weight", next(iter(selection.values()))
        aligned, own, shape = given.aligned("the per-sample loss", samples, name, (*other.shape,))
        if _squeezed(shape) != _squeezed(samples):  # one loss meets several weights
            fits = mask is not None and tuple(mask.shape) == samples
            losses = reduce(given, terms, None, mask=mask if fits else None)
            terms = known(given.fitted(losses, aligned, shape))
            entries, averaged = shape, ()
        # The two shapes now differ only by axes of size 1.
        own = (1,) * (len(shape) - len(own)) + own
        sizes = iter([n for n, full in zip(own, shape, strict=True) if full != 1])
        own = tuple(1 if n == 1 or i in averaged else next(sizes) for i, n in enumerate(entries))
        keywords = {name: given.reshaped(x, own) for name, x in selection.items()}
    if terms.factor is not None:
        weight = 1.0 if "weight" not in keywords else given.widened(keywords["weight"])
        keywords["weight"] = terms.factor * weight

    width = float(math.prod([entries[axis] for axis in averaged]))  # Dynamo needs a list
    # Keras hands a lone loss and an empty batch back as they are, whatever the reduction.
    if reduction is not None and reduction != "none" and shape not in ((), (0,)):
        divisor = _divisor(given, reduction, shape, **selection)
        keywords["denominator"], shape = divisor if width == 1 else width * divisor, ()
    elif not averaged:
        keywords["reduction"] = "none"
    else:  # each number that JAX is passed costs an eager call a transfer
        keywords |= {"axis": averaged, "denominator": width if keywords else None}
    try:
        return given.reshaped(terms.core(**keywords), shape)
    except (TypeError, ValueError) as error:
        raise reworded(error, given.function, _WORDS) from None
