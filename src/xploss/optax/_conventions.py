"""What optax's losses share: broadcasting, `axis`, `where`, result dtypes and argument names."""

import inspect
import math
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
from numpy.lib.array_utils import normalize_axis_tuple

from xploss._core.engine import STATE, State
from xploss._core.rewording import reworded
from xploss._core.types import Array
from xploss._patterns.shapes import one_axis

Axis: TypeAlias = int | tuple[int, ...] | None
FunctionT = TypeVar("FunctionT", bound=Callable[..., Array])

_DEFAULT = State()


def drop_in(*static: str, **words: str) -> Callable[[FunctionT], FunctionT]:
    """Make a function one XLA program, so that what surrounds the core call costs no memory.

    `static` names the arguments that are not arrays. `words` takes the core's names to optax's,
    and by default pairs `prediction` and `target` with the first two arguments.
    """

    def decorate(function: FunctionT) -> FunctionT:
        compiled = jax.jit(function, static_argnames=static, inline=True)
        first, second, *_ = inspect.signature(function).parameters
        names = {"prediction": first, "target": second, "class_axis|feature_axis": "axis"} | words

        @wraps(function)
        def call(*args: Any, **keywords: Any) -> Array:
            if type(keywords.get("axis")) is list:
                keywords["axis"] = tuple(keywords["axis"])
            try:
                # A cached program would hide the call from `engine` and `explain`.
                return (compiled if STATE.get() == _DEFAULT else function)(*args, **keywords)
            except (TypeError, ValueError) as error:
                raise reworded(error, function.__name__.lstrip("_"), names) from None

        return cast(FunctionT, call)

    return decorate


def float_type(*arrays: Array) -> Any:
    return jnp.result_type(*map(jnp.asarray, arrays), float)


def broadcast(*arrays: Array) -> list[Array]:
    """As optax does, but with a warning where (N, 1) against (N,) becomes (N, N)."""
    given = [jnp.asarray(x) for x in arrays]
    shapes = [x.shape for x in given]
    try:
        shape = jnp.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"broadcast: the arguments have shapes {', '.join(map(str, shapes))}, which do not "
            "broadcast. Reshape them to match."
        ) from None
    if shapes[0] == (*shapes[1], 1) != shape or shapes[1] == (*shapes[0], 1) != shape:
        warnings.warn(
            f"Shapes {shapes[0]} and {shapes[1]} broadcast to {shape}, which pairs every entry "
            "with every other. Drop the last axis of size 1.",
            stacklevel=2,
        )
    return [jnp.broadcast_to(x, shape) for x in given]


def unreduced(loss: Callable[..., Array], prediction: Array, target: Array, **own: Any) -> Array:
    """`loss` of each entry, in the arguments' common dtype."""
    prediction, target = jnp.asarray(prediction), jnp.asarray(target)
    return loss(prediction, target, reduction="none", **own).astype(float_type(prediction, target))


def rows(axis: Axis, *arrays: Array) -> tuple[int, list[Array]]:
    """The one axis that stands for `axis`, and `arrays`, in which several become a last one."""
    if axis is not None and not isinstance(axis, tuple):
        return axis, list(arrays)
    rank = arrays[0].ndim
    axes = normalize_axis_tuple(range(rank) if axis is None else axis, rank)
    split = rank - len(axes)
    moved = (jnp.moveaxis(x, axes, range(split, rank)) for x in arrays)
    return -1, [x.reshape(*x.shape[:split], math.prod(x.shape[split:])) for x in moved]


def selected(
    prediction: Array, target: Array, axis: Axis, where: Array | None, fillers: tuple[float, float]
) -> tuple[Array, Array, int, Array | None]:
    """Both arguments with `fillers` outside `where`, their axis, and the rows that keep any."""
    arrays = broadcast(prediction, target)
    if where is None:
        axis, (prediction, target) = rows(axis, *arrays)
        return prediction, target, axis, None
    axis, (*arrays, where) = rows(axis, *arrays, broadcast(arrays[0], arrays[0], where)[2])
    prediction, target = (jnp.where(where, x, f) for x, f in zip(arrays, fillers, strict=True))
    return prediction, target, axis, where.any(axis)


def labelled(
    loss: Callable[..., Array], scores: Array, labels: Array, axis: int = -1, kept: Array = None
) -> Array:
    """`loss` against labels that index as JAX does: from the end if negative, NaN past it.

    That NaN stays out of the gradient, so that the caller can still drop the row.
    """
    scores, labels = jnp.asarray(scores), jnp.asarray(labels)
    if not jnp.issubdtype(labels.dtype, jnp.integer):
        raise TypeError(f"labelled: target has dtype {labels.dtype}. Pass integer class numbers.")
    row = one_axis("labelled", "class_axis", axis, scores.shape, "prediction")
    classes, entries = scores.shape[row], scores.shape[:row] + scores.shape[row + 1 :]
    sizes = zip(labels.shape[::-1], entries[::-1], strict=False)
    if labels.ndim > len(entries) or any(n not in (1, m) for n, m in sizes):
        raise ValueError(
            f"labelled: prediction has shape {scores.shape} but target has shape {labels.shape}. "
            f"Pass a class number for each row, in shape {entries}."
        )
    labels = jnp.broadcast_to(labels, entries).astype(int)
    labels = jnp.where(labels < 0, labels + classes, labels)
    stray = (labels < 0) | (labels >= classes)
    own = {"class_axis": axis, "ignore_index": None, "mask": kept}
    losses = unreduced(loss, scores, jnp.where(stray, 0, labels), **own)
    return jnp.where(stray if kept is None else kept & stray, jnp.nan, losses)
