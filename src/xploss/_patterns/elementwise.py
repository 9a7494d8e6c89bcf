"""Losses whose formula sees one prediction and one target."""

from collections.abc import Mapping

from xploss._core.call import Frame, Kind, Space, Values
from xploss._core.types import Value
from xploss._patterns.loss import Loss


class Elementwise(Loss):
    """For ``formula(xp, prediction, target, **options)``."""

    def arrange(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        shape = self.data_shape(operands)
        return self.frame(operands, settings, self.slots(operands, kinds, shape), shape)

    def losses(self, space: Space, values: Values) -> Value:
        return self.formula(space.xp, values["prediction"], values["target"], **self.own(values))
