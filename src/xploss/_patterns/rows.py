"""Losses that sum terms along a feature axis, then combine the sums."""

from collections.abc import Mapping
from typing import Any, ClassVar

from xploss._core.call import Frame, Kind, Space, Values
from xploss._core.types import Value
from xploss._patterns import shapes
from xploss._patterns.loss import Loss


class Rows(Loss):
    """For ``formula(xp, row, prediction, target, **options)``, where `row` sums features."""

    shared: ClassVar[Mapping[str, Any]] = {"feature_axis": -1, **Loss.shared}

    def arrange(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        shape, axis = self.data_shape(operands), settings.get("feature_axis", -1)
        row = shapes.one_axis(self.name, "feature_axis", axis, shape, "target")
        return self.frame(operands, settings, self.slots(operands, kinds, shape, row), shape, row)

    def losses(self, space: Space, values: Values) -> Value:
        prediction, target = values["prediction"], values["target"]
        return self.formula(space.xp, space.row, prediction, target, **self.own(values))
