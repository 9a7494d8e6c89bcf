"""Losses that sum terms along a feature axis, then combine the sums."""

from collections.abc import Mapping
from typing import Any, ClassVar

from xploss._core.call import EVERYTHING, Frame, Kind, Slot, Space, Values
from xploss._core.types import Value
from xploss._patterns import shapes
from xploss._patterns.loss import Loss
from xploss._patterns.pattern import DATA, shape_of


class Rows(Loss):
    """For ``formula(xp, row, prediction, target, **options)``, where `row` sums features."""

    row_keyword: str = "feature_axis"
    shared: ClassVar[Mapping[str, Any]] = {"feature_axis": -1, **Loss.shared}

    def line_up(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        shape, axis = self.data_shape(operands), settings.get(self.row_keyword, -1)
        row = shapes.one_axis(self.name, self.row_keyword, axis, shape, "target")
        return self.frame(operands, settings, self.slots(operands, kinds, shape, row), shape, row)

    def losses(self, space: Space, values: Values) -> Value:
        prediction, target = values["prediction"], values["target"]
        return self.formula(space.xp, space.row, prediction, target, **self.own(space, values))


class ClassRows(Rows):
    """`Rows` of classes, whose target has a number for each class and is never a label."""

    row_keyword = "class_axis"
    shared: ClassVar[Mapping[str, Any]] = {"class_axis": -1, **Loss.shared}


class Lists(ClassRows):
    """Padded lists of logits. Items outside `item_mask` get a logit of -inf and a target of 0."""

    shared: ClassVar[Mapping[str, Any]] = {"item_mask": None, **ClassRows.shared}

    def line_up(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        frame = super().line_up(operands, kinds, settings)
        if "item_mask" not in operands:
            return frame
        if kinds["item_mask"] == "real":
            raise TypeError(f"{self.name}: item_mask holds floats. Pass booleans.")
        own = shape_of(operands["item_mask"]) or ()
        shapes.same_shape(self.name, own, frame.shape, "item_mask")
        return frame._replace(slots=(*frame.slots, Slot("item_mask", "flag", EVERYTHING, own)))

    def keep(self, space: Space, values: Values) -> Value | None:
        mask = values.get("mask")
        if "item_mask" not in values:
            return mask
        filled = space.row.max(space.xp.where(values["item_mask"], 1.0, 0.0)) > 0
        return filled if mask is None else filled & mask

    def dropped(self, space: Space, values: Values) -> tuple[Values, Value | None]:
        if "item_mask" in values:
            values = values | {
                name: space.xp.where(values["item_mask"], values[name], filler)
                for name, filler in zip(DATA, (-space.xp.inf, 0.0), strict=True)
                if name in values
            }
        return super().dropped(space, values)
