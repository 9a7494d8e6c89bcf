"""Scores, which gather statistics of their samples and then finish from those alone."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from xploss._core.call import BATCH, KEPT, Frame, Kind, Slot, Space, Values
from xploss._core.domains import NONNEGATIVE, Domain
from xploss._core.maths import mean
from xploss._core.statistics import Spread, Squares, Statistic, Sum, nonzero
from xploss._core.types import Value
from xploss._patterns import shapes
from xploss._patterns.classes import Classes, ClassTarget, Labels
from xploss._patterns.pattern import DATA, Pattern, shape_of


class Weighted:
    """Weighted statistics over the samples of a score. With `partial`, more may be merged in."""

    def __init__(self, space: Space, weight: Value | None, partial: bool) -> None:
        self.xp, self.axes, self.weight, self.partial = space.xp, space.batch, weight, partial
        self.total = self.axes.size if weight is None else self.axes.sum(weight)

    def _weigh(self, x: Value) -> Value:
        return x if self.weight is None else self.weight * x

    def scaled(self, x: Value, unit: Value) -> Value:
        """``x / unit``. Samples without weight had no say in the unit, and must not overflow."""
        xp, x = self.xp, x * (1.0 / unit)
        if self.weight is None:
            return x
        return xp.where((self.weight == 0) & (xp.abs(x) > 2.0**40), 0.0, x)

    def sum(self, x: Value) -> Sum:
        return Sum(self.axes.sum(self._weigh(x)))

    def mean(self, x: Value) -> Value:
        """0 if nothing counts."""
        return mean(self.axes, self._weigh(x), nonzero(self.xp, self.total))

    def max(self, x: Value) -> Value:
        """Over the samples that count, or 0 if none does."""
        xp = self.xp
        top = self.axes.max(x if self.weight is None else xp.where(self.weight > 0, x, -xp.inf))
        return xp.where(top == -xp.inf, 0.0, top)

    def count(self) -> Sum:
        """The number of samples with any weight."""
        if self.weight is None:
            return Sum(self.total)
        return Sum(self.axes.sum(self.xp.where(self.weight > 0, 1.0, 0.0)))

    def squares(self, x: Value, unit: Value | None = None) -> Squares:
        xp = self.xp
        unit = xp.binade(self.max(xp.abs(xp.detach(x)))) if unit is None else unit
        scaled = self.scaled(x, unit)
        return Squares(self.sum(scaled * scaled), unit)

    def spread(self, x: Value) -> Spread:
        xp = self.xp
        high, low = self.max(x), -self.max(-x)
        # Measuring from a value that `x` holds makes a constant column exactly 0, and removes
        # a large offset before anything is rounded.
        unit = xp.binade(xp.where(high == low, xp.abs(high), high - low))
        centre = xp.detach(high + unit * self.mean(self.scaled(x - high, unit)))
        d = self.scaled(x - centre, unit)
        return Spread(Sum(self.total), self.sum(d), self.sum(d * d), centre, unit)


class Score(Pattern):
    """For ``formula(space, samples, *data, **options)``, which returns a `state`.

    That is a statistic, as in `xploss._core.statistics`, with a method ``finish(space)``. It
    streams unless the formula sorts. The other arguments are those of `Pattern`.
    """

    shared_domains: ClassVar[Mapping[str, Domain]] = {"weight": NONNEGATIVE}

    def __init__(
        self, name: str, formula: Callable[..., Any], state: Any, *args: Any, **keywords: Any
    ) -> None:
        super().__init__(name, formula, *args, **keywords)
        self.state = state

    @property
    def streams(self) -> bool:
        return self.fusable

    def arrange(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        frame = super().arrange(operands, kinds, settings)
        slots = tuple(
            self._option(frame, operands, slot) if slot.name in self.options else slot
            for slot in frame.slots
        )
        return frame._replace(slots=slots)

    def _option(self, frame: Frame, operands: Values, slot: Slot) -> Slot:
        if slot.shape and any(slot.shape[axis] != 1 for axis in frame.axes(BATCH)):
            raise ValueError(
                f"{self.name}: {slot.name} has shape {shape_of(operands[slot.name])}, so it varies "
                "among samples that are scored together. Pass a scalar, or one for each result."
            )
        return slot._replace(span=slot.span & KEPT)

    def gather(self, space: Space, values: Values, partial: bool = True) -> Statistic:
        values, _, weight = self.entries(space, values)
        samples = Weighted(space, weight, partial)
        return self.formula(space, samples, *self.given(space, values), **self.own(space, values))

    def given(self, space: Space, values: Values) -> list[Any]:
        """The formula's data."""
        return [values[name] for name in DATA if name in values]

    def compute(self, space: Space, values: Values) -> Value:
        return self.gather(space, values, partial=False).finish(space)


class Pooled(Score):
    """Its samples lie along the axes that `axis` names."""

    shared: ClassVar[Mapping[str, Any]] = {**Pattern.shared, "axis": None}

    def line_up(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        shape = self.data_shape(operands)
        reduced = shapes.reduced_axes(self.name, settings.get("axis"), shape)
        roles = tuple(BATCH if axis in reduced else KEPT for axis in range(len(shape)))
        return Frame(shape, roles, tuple(self.slots(operands, kinds, shape).values()), KEPT, "")


class Columns(Score):
    """Its samples lie along the first axis, and every other axis holds outputs.

    `space.mode` says how to combine them: it is one of `modes`, or "weighted" when
    `multioutput` is an array.
    """

    modes: tuple[str, ...] = ("uniform_average", "raw_values")

    def line_up(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        name, shape = self.name, self.data_shape(operands)
        data = {key: value for key, value in operands.items() if key != "multioutput"}
        slots = self.slots(data, kinds, shape)
        mode = settings.get("multioutput", "uniform_average")
        if "multioutput" in operands:
            mode, own = "weighted", shape_of(operands["multioutput"]) or ()
            if own != (shape[1:] or (1,)):
                raise ValueError(
                    f"{name}: multioutput has shape {own}, but the outputs have shape "
                    f"{shape[1:] or (1,)}. Pass one weight for each output."
                )
            aligned = (1, *shape[1:]) if shape else ()
            slots["multioutput"] = Slot("multioutput", "real", KEPT, aligned)
        elif mode not in self.modes:
            names = "".join(f'"{known}", ' for known in self.modes)
            raise ValueError(
                f"{name}: multioutput is {mode!r}. Pass {names}or one weight for each output."
            )
        roles = tuple(KEPT if axis else BATCH for axis in range(len(shape)))
        return Frame(shape, roles, tuple(slots.values()), KEPT * (mode == "raw_values"), mode)


class VarianceColumns(Columns):
    """`Columns` that can be weighted by their target's variance."""

    modes = ("uniform_average", "variance_weighted", "raw_values")


class ClassScore(Score, Classes):
    """Its formula gets a row of probabilities, and a `ClassTarget`."""

    shared: ClassVar[Mapping[str, Any]] = {"class_axis": -1, **Classes.implied, **Pooled.shared}
    shared_domains: ClassVar[Mapping[str, Domain]] = Score.shared_domains

    def arrange(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        return super().arrange(operands, kinds, settings)._replace(mode="")

    def given(self, space: Space, values: Values) -> list[Any]:
        xp, prediction = space.xp, values["prediction"]
        if "label" in values:
            prediction = prediction + xp.where(values["stray"], xp.nan, 0.0)
        return [prediction, ClassTarget(xp, space.row, values)]


class LabelScore(ClassScore, Labels):
    """`ClassScore`, against integer labels only."""
