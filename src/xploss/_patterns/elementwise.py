"""Losses whose formula sees one prediction and one target."""

from collections.abc import Mapping

from xploss._core.call import ENTRIES, Frame, Kind, Slot, Space, Values
from xploss._core.types import Value
from xploss._patterns.loss import Loss
from xploss._patterns.pattern import shape_of


class Elementwise(Loss):
    """For ``formula(xp, prediction, target, **options)``."""

    def line_up(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        shape = self.data_shape(operands)
        return self.frame(operands, settings, self.slots(operands, kinds, shape), shape)

    def losses(self, space: Space, values: Values) -> Value:
        prediction, target = values["prediction"], values["target"]
        return self.formula(space.xp, prediction, target, **self.own(space, values))


class Levels(Elementwise):
    """With several values in the option `level`, a last axis of predictions shares one target."""

    def line_up(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        levels, target = shape_of(operands.get("level", 0)) or (), tuple(operands["target"].shape)
        shape = tuple(operands["prediction"].shape) if "prediction" in operands else target + levels
        if len(levels) != 1 or shape == target:
            return super().line_up(operands, kinds, settings)
        if shape != target + levels:
            raise ValueError(
                f"{self.name}: prediction has shape {shape}, but there are {levels[0]} levels and "
                f"target has shape {target}. Pass a prediction of shape {target + levels}."
            )
        slots = self.slots(operands, kinds, shape)
        slots["target"] = Slot("target", "real", ENTRIES, (*target, 1))
        return self.frame(operands, settings, slots, shape)
