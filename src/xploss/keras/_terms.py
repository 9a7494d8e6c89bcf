"""The shapes that Keras's losses take. Each turns a call's arguments into `Terms`."""

import math
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from xploss._core.types import Array, Axis, Shape
from xploss._patterns import partners, shapes
from xploss.keras._arguments import Arguments
from xploss.keras._reduce import Terms, known, reduced

Core: TypeAlias = Callable[..., Array]


def elements(
    given: Arguments, core: Core, axis: Axis = -1, broadcast: bool = True, **options: Any
) -> Terms:
    """The mean of an element-wise loss over `axis`."""
    prediction, target = given.pair(broadcast)
    shape = tuple(prediction.shape)
    averaged = shapes.reduced_axes(given.function, axis, shape)
    return Terms(partial(core, prediction, target, **options), shape, averaged)


def rows(given: Arguments, core: Core, axis: Axis = -1, **options: Any) -> Terms:
    """A loss on the vectors that lie along `axis`. The core gets them along the last."""
    xp, pair = given.xp, given.pair()
    shape = tuple(pair[0].shape)
    axes = shapes.reduced_axes(given.function, axis, shape)
    kept = tuple(i for i in range(len(shape)) if i not in axes)
    entries = tuple(shape[i] for i in kept)
    if axes != (len(shape) - 1,):
        flat = (*entries, math.prod([shape[i] for i in axes]))
        pair = tuple(xp.reshape(xp.permute_dims(x, kept + axes), flat) for x in pair)
    return Terms(partial(core, *pair, **options), entries)


def _entries(given: Arguments, shape: Shape, axis: int) -> tuple[Shape, int]:
    """`shape` without the class axis, and that axis counted from the first."""
    axis = shapes.one_axis(given.function, "axis", axis, shape, "y_pred")
    return shape[:axis] + shape[axis + 1 :], axis


def distributions(given: Arguments, core: Core, axis: int, **options: Any) -> Terms:
    """A loss over classes, against a target of the prediction's shape."""
    prediction, target = given.pair(broadcast=False)
    entries, axis = _entries(given, tuple(prediction.shape), axis)
    if prediction.shape[axis] == 1:
        warnings.warn(
            f"{given.function}: y_pred has shape {tuple(prediction.shape)}, with one class, so "
            "it cannot be wrong. For a yes-or-no target, use binary_crossentropy.",
            SyntaxWarning,  # as in Keras, so that the same filters catch it
            stacklevel=4,
        )
    return Terms(partial(core, prediction, target, class_axis=axis, **options), entries)


def labels(
    given: Arguments, core: Core, axis: int, ignore_class: int | None, **options: Any
) -> Terms:
    """A loss over classes, against their numbers, which may keep the class axis at size 1."""
    shape, own = tuple(given.y_pred.shape), tuple(given.y_true.shape)
    entries, axis = _entries(given, shape, axis)
    if own not in (entries, (*entries[:axis], 1, *entries[axis:])):
        raise ValueError(
            f"{given.function}: y_pred has shape {shape} but y_true has shape {own}. Pass class "
            f"numbers of shape {entries}, or for one-hot targets use categorical_crossentropy."
        )
    target = given.integers(given.reshaped(given.y_true, entries))
    core = partial(core, given.y_pred, target, class_axis=axis, ignore_index=None, **options)
    return Terms(core, entries, mask=None if ignore_class is None else target != ignore_class)


def balanced(given: Arguments, terms: Terms, alpha: Any) -> Terms:
    """`terms` times `alpha`, which is one number or has one for each class."""
    if isinstance(alpha, int | float):
        return terms._replace(factor=alpha)
    alpha = given.widened(given.array("alpha", alpha))
    if (size := math.prod(alpha.shape)) == 1:
        return terms._replace(factor=given.reshaped(alpha, ()))
    return terms._replace(core=partial(terms.core, class_weight=given.reshaped(alpha, (size,))))


def sequences(given: Arguments, core: Core) -> Terms:
    """A loss on frames, against labels that are padded with 0."""
    shape, own = tuple(given.y_pred.shape), tuple(given.y_true.shape)
    if (len(shape), len(own)) != (3, 2):
        raise ValueError(
            f"{given.function}: y_pred has shape {shape} and y_true has shape {own}. Pass "
            "(batch, time, classes) and (batch, labels)."
        )
    given.dtype = given.backend.precision(given.dtype)  # as in Keras, 16 bits return 32
    target = given.integers(given.y_true)
    lengths = given.xp.count_nonzero(target, axis=1)
    return Terms(partial(core, given.y_pred, target, target_lengths=lengths), shape[:1])


def overlaps(given: Arguments, core: Core, axis: Axis, **options: Any) -> Terms:
    """A score over `axis`, whose weights would apply to elements and not to samples."""
    prediction, target = given.pair()
    shape = tuple(prediction.shape)
    axes = shapes.reduced_axes(given.function, axis, shape)

    def scored(**keywords: Any) -> Array:
        mask = keywords.get("mask")
        if mask is not None:
            for position in sorted(axes):
                mask = given.xp.expand_dims(mask, axis=position)
        return reduced(core(prediction, target, axis=axes, mask=mask, **options), **keywords)

    return Terms(scored, tuple(n for i, n in enumerate(shape) if i not in axes))


def _flat(given: Arguments, labels: Array) -> Array:
    is_column = tuple(labels.shape[1:]) == (1,)
    return given.integers(labels[:, 0] if is_column else labels)


def anchors(
    given: Arguments, core: Core, ref_labels: Any, ref_embeddings: Any, remove_diagonal: bool
) -> Terms:
    """A loss between embeddings, for which a sample needs partners of both kinds to count."""
    xp, x, target = given.xp, given.y_pred, _flat(given, given.y_true)
    core = partial(core, x, target, remove_diagonal=remove_diagonal)
    if ref_labels is not None or ref_embeddings is not None:
        if ref_labels is not None:
            target = _flat(given, given.array("ref_labels", ref_labels))
        if ref_embeddings is not None:
            x = given.rounded(given.array("ref_embeddings", ref_embeddings))
        losses = core(references=x, reference_target=target, reduction="none")
        return known(losses, losses > 0)
    if x.ndim != 2 or target.shape != x.shape[:1]:
        raise ValueError(
            f"{given.function}: y_pred has shape {tuple(x.shape)} and y_true has shape "
            f"{tuple(given.y_true.shape)}. Pass (batch, features) and (batch,)."
        )

    def weighted(weight: Any = None, mask: Any = None, **keywords: Any) -> Array:
        # The core's mask would also stop a sample from being the partner of others.
        weight = given.widened(mask) if weight is None else xp.where(mask, weight, 0)
        return core(weight=weight, **keywords)

    return Terms(weighted, (x.shape[0],), mask=partners.has_both_kinds(xp, target, remove_diagonal))
