"""Checks on shapes and axes, each with an error that shows the way out."""

from numbers import Integral
from typing import Any

from xploss._core.types import Shape


def same_shape(function: str, prediction: Shape, target: Shape, name: str = "prediction") -> None:
    if prediction == target:
        return
    advice = "Reshape one of them. To broadcast on purpose, do it before the call."
    if prediction == (*target, 1):
        advice = f"Pass {name}[..., 0] or target[..., None]."
    elif target == (*prediction, 1):
        advice = f"Pass target[..., 0] or {name}[..., None]."
    raise ValueError(
        f"{function}: {name} has shape {prediction} but target has shape {target}. "
        f"They must match, because broadcasting would pair the wrong entries. {advice}"
    )


def scalar(function: str, name: str, shape: Shape | None) -> None:
    if shape:
        raise ValueError(f"{function}: {name} has shape {shape}. Pass a scalar.")


def _broadcasts(shape: Shape, to: Shape) -> bool:
    return len(shape) == len(to) and all(a == 1 or a == b for a, b in zip(shape, to, strict=True))


def per_entry(function: str, name: str, shape: Shape, entries: Shape) -> None:
    """A weight, mask or denominator is a scalar, or has the rank of what it applies to."""
    if not shape or _broadcasts(shape, entries):
        return
    missing = len(entries) - len(shape)
    fixes = [
        f"{name}[{', '.join(['None'] * before + [':'] * len(shape) + ['None'] * after)}]"
        for before, after in ((i, missing - i) for i in range(missing + 1))
        if _broadcasts((1,) * before + shape + (1,) * after, entries)
    ]
    if missing < 0 and shape[-1] == 1 and _broadcasts(shape[:-1], entries):
        fixes = [f"{name}[..., 0]"]
    advice = " or ".join(fixes) or f"a scalar, or that shape with 1 on the axes that share a {name}"
    raise ValueError(
        f"{function}: {name} has shape {shape}, but applies to entries of shape {entries}. "
        f"Pass {advice}."
    )


def trailing(function: str, name: str, shape: Shape, entries: Shape) -> Shape:
    """An option's shape at full rank. Options line up with the last axes, as in NumPy."""
    aligned = (1,) * (len(entries) - len(shape)) + shape
    if not _broadcasts(aligned, entries):
        raise ValueError(
            f"{function}: {name} has shape {shape}, which does not broadcast to {entries}. "
            "Pass a scalar, or an array that lines up with the last axes."
        )
    return aligned


def one_axis(function: str, name: str, axis: Any, shape: Shape, of: str) -> int:
    if not isinstance(axis, Integral) or isinstance(axis, bool):
        raise TypeError(f"{function}: {name} is {axis!r}. Pass a Python integer.")
    rank, position = len(shape), int(axis)
    if not -rank <= position < rank:
        advice = f"Pass a number from {-rank} to {rank - 1}." if rank else "It has no axes."
        raise ValueError(f"{function}: {name} is {axis}, but {of} has shape {shape}. {advice}")
    return position % rank


def reduced_axes(function: str, axis: Any, entries: Shape) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(len(entries)))
    given = axis if isinstance(axis, tuple | list) else (axis,)
    axes = tuple(one_axis(function, "axis", a, entries, "the unreduced result") for a in given)
    if len(set(axes)) < len(axes):
        raise ValueError(f"{function}: axis is {axis}, which repeats an axis. Name each once.")
    return axes
