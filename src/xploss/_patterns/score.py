"""Scores, whose formula does its own reducing."""

from collections.abc import Mapping
from typing import Any, ClassVar

from xploss._core.call import BATCH, KEPT, Frame, Kind, Slot, Space, Values
from xploss._core.domains import NONNEGATIVE, Domain
from xploss._core.maths import mean
from xploss._core.types import Value
from xploss._patterns import shapes
from xploss._patterns.pattern import DATA, Pattern, shape_of


class Weighted:
    """Weighted statistics over the samples of a score."""

    def __init__(self, space: Space, weight: Value | None) -> None:
        self.xp, self.axes, self.weight = space.xp, space.batch, weight
        self.total = self.axes.size if weight is None else self.axes.sum(weight)

    def _weigh(self, x: Value) -> Value:
        return x if self.weight is None else self.weight * x

    def scaled(self, x: Value, unit: Value) -> Value:
        """``x / unit``. Samples without weight had no say in the unit, and must not overflow."""
        xp, x = self.xp, x * (1.0 / unit)
        if self.weight is None:
            return x
        return xp.where((self.weight == 0) & (xp.abs(x) > 2.0**40), 0.0, x)

    def mean(self, x: Value) -> Value:
        """0 if nothing counts."""
        divisor = self.xp.where(self.total == 0, self.xp.inf, self.total)
        return mean(self.axes, self._weigh(x), divisor)

    def max(self, x: Value) -> Value:
        """Over the samples that count, or 0 if none does."""
        xp = self.xp
        top = self.axes.max(x if self.weight is None else xp.where(self.weight > 0, x, -xp.inf))
        return xp.where(top == -xp.inf, 0.0, top)

    def count(self) -> Value:
        """The number of samples with any weight."""
        if self.weight is None:
            return self.total
        return self.axes.sum(self.xp.where(self.weight > 0, 1.0, 0.0))


class Pooled(Pattern):
    """For ``formula(xp, samples, prediction, target)``, over the axes that `axis` names."""

    shared: ClassVar[Mapping[str, Any]] = {**Pattern.shared, "axis": None}
    shared_domains: ClassVar[Mapping[str, Domain]] = {"weight": NONNEGATIVE}

    def line_up(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        shape = self.data_shape(operands)
        reduced = shapes.reduced_axes(self.name, settings.get("axis"), shape)
        roles = tuple(BATCH if axis in reduced else KEPT for axis in range(len(shape)))
        return Frame(shape, roles, tuple(self.slots(operands, kinds, shape).values()), KEPT, "")

    def compute(self, space: Space, values: Values) -> Value:
        values, _, weight = self.entries(space, values)
        samples = Weighted(space, weight)
        return self.formula(space.xp, samples, values["prediction"], values["target"])


class Columns(Pattern):
    """For ``formula(space, samples, *data, **options)``, with samples along the first axis.

    Every other axis holds outputs. `space.mode` says how to combine them: it is a name that
    `multioutput` takes, or "weighted" when it is an array.
    """

    shared_domains: ClassVar[Mapping[str, Domain]] = {"weight": NONNEGATIVE}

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
        elif mode not in ("uniform_average", "variance_weighted", "raw_values"):
            raise ValueError(
                f'{name}: multioutput is {mode!r}. Pass "uniform_average", '
                '"variance_weighted", "raw_values", or one weight for each output.'
            )
        roles = tuple(KEPT if axis else BATCH for axis in range(len(shape)))
        return Frame(shape, roles, tuple(slots.values()), KEPT * (mode == "raw_values"), mode)

    def compute(self, space: Space, values: Values) -> Value:
        values, _, weight = self.entries(space, values)
        data = [values[name] for name in DATA if name in values]
        return self.formula(space, Weighted(space, weight), *data, **self.own(space, values))
