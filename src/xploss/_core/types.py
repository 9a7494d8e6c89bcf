"""Type names, and the keywords that the losses share."""

from typing import Any, Literal, TypeAlias, TypedDict, TypeVar

Array: TypeAlias = Any
"""An array of any supported library, or something that NumPy can turn into one."""

ArrayT = TypeVar("ArrayT", bound=Array)

Value: TypeAlias = Any
"""What a formula computes with: an array, or a node of a graph that is being recorded."""

Namespace: TypeAlias = Any
"""The ``xp`` of a formula: the array API, with the additions in `xploss._core.maths`."""

Shape: TypeAlias = tuple[int, ...]
Axis: TypeAlias = int | tuple[int, ...] | None


class Selection(TypedDict, total=False):
    """Which entries count, and for how much."""

    weight: Array | None
    mask: Array | None


class AxisSelection(Selection, total=False):
    """The keywords of a score that can reduce some axes only."""

    axis: Axis


class Options(AxisSelection, total=False):
    """The keywords of every loss."""

    reduction: Literal["mean", "sum", "none"]
    denominator: Array | float | None


class LabelOptions(Options, total=False):
    """The keywords of every loss over classes."""

    class_axis: int
    ignore_index: int | None
    class_weight: Array | None


class ClassOptions(LabelOptions, total=False):
    """The keywords of those that take a distribution too."""

    label_smoothing: Array | float
