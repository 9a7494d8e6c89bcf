"""Losses over a class axis, against integer labels or a distribution."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from xploss._core.call import ENTRIES, ROW, Axes, Frame, Kind, Slot, Space, Values, Violation
from xploss._core.domains import NONNEGATIVE, UNIT, Domain
from xploss._core.maths import times
from xploss._core.types import Namespace, Shape, Value
from xploss._patterns import shapes
from xploss._patterns.loss import Loss
from xploss._patterns.pattern import shape_of, with_row, without_row

_LABEL = Domain(
    "a class number, at least 0 and below {classes}",
    advice="To drop such entries, pass that value as ignore_index, or pass a mask.",
)


class ClassTarget:
    """One row's target, whether it came as a label or as a distribution.

    The *lead* is the class that holds more than half of the target, if one does. Formulas
    treat it apart from the rest, which keeps a confident row's tiny loss accurate.
    """

    def __init__(self, xp: Namespace, row: Axes, values: Values) -> None:
        self.xp, self.row = xp, row
        self.label, self.given = values.get("label"), values.get("target")
        self.class_weight = values.get("class_weight")
        self.smoothing = values.get("label_smoothing")
        self.is_one_hot = self.label is not None and self.smoothing is None

    def lead(self) -> Value:
        if self.label is not None:
            return self.row.one_hot(self.label)
        given = self.xp.detach(self.given)
        return given > 0.5 * self.row.sum(given)

    def at_lead(self, x: Value, otherwise: float = 0.0) -> Value:
        if self.label is not None:
            return self.row.pick(x, self.label)
        xp, lead = self.xp, self.lead()
        found = self.row.sum(xp.where(lead, x, 0.0))
        if otherwise == 0:
            return found
        return xp.where(self.row.sum(xp.where(lead, 1.0, 0.0)) > 0, found, otherwise)

    def probabilities(self) -> Value:
        """The smoothed distribution."""
        given = self.given if self.label is None else self.xp.where(self.lead(), 1.0, 0.0)
        return self._smoothed(given)

    def _smoothed(self, share: Value) -> Value:
        if self.smoothing is None:
            return share
        return (1.0 - self.smoothing) * share + self.smoothing / self.row.size

    def weighted(self, x: Value) -> Value:
        return x if self.class_weight is None else self.class_weight * x

    def scaled(self, loss: Value) -> Value:
        """`loss` times the target's class weight, for a loss that has no term for each class."""
        if self.class_weight is None:
            return loss
        if self.is_one_hot:
            return times(self.xp, self.lead_weight(), loss)
        return times(self.xp, self.row.sum(self.weighted(self.probabilities())), loss)

    def lead_weight(self) -> Value:
        """The lead's smoothed probability, times its class weight."""
        if self.label is None:
            return self.at_lead(self.weighted(self.probabilities()))
        share = self._smoothed(1.0)
        return share if self.class_weight is None else share * self.at_lead(self.class_weight)


class Classes(Loss):
    """For ``formula(xp, row, prediction, target, **options)``, with a `ClassTarget`."""

    row_keyword = "class_axis"
    takes_labels = True
    implied: ClassVar[dict[str, Any]] = {"ignore_index": -100}
    shared: ClassVar[Mapping[str, Any]] = {
        "class_axis": -1,
        **implied,
        "class_weight": None,
        "label_smoothing": 0.0,
        **Loss.shared,
    }
    shared_domains: ClassVar[Mapping[str, Domain]] = {
        "target": NONNEGATIVE.advising("Pass probabilities, not logits or log-probabilities."),
        "class_weight": NONNEGATIVE,
        "label_smoothing": UNIT._replace(special=(0,)),
    }

    def _geometry(self, operands: Values, integers: bool, axis: Any) -> tuple[Shape, int, bool]:
        """The full shape, the class axis, and whether the target holds labels."""
        name, target = self.name, tuple(operands["target"].shape)
        if "prediction" not in operands:
            if not integers:
                return target, shapes.one_axis(name, "class_axis", axis, target, "target"), False
            classes = shape_of(operands.get("class_weight", 0)) or (1,)
            return (*target, classes[0]), len(target), True

        shape = tuple(operands["prediction"].shape)
        row = shapes.one_axis(name, "class_axis", axis, shape, "prediction")
        entries = without_row(shape, row)
        if shape[row] == 0:
            raise ValueError(
                f"{name}: prediction has shape {shape}, with no classes on class_axis={axis}. "
                "Pass at least one class."
            )
        if target not in (shape, entries):
            others = [i for i in range(len(shape)) if without_row(shape, i) == target]
            advice = (
                f"For classes on axis {others[0]}, pass class_axis={others[0]}." if others else ""
            )
            if target == (*entries, 1):
                advice = "Pass target[..., 0]."
            raise ValueError(
                f"{name}: prediction has shape {shape} but target has shape {target}. It must "
                f"be {entries} for labels, or {shape} for a distribution. {advice}".rstrip()
            )
        if target == entries and not integers:
            raise TypeError(
                f"{name}: target has the shape of labels, {target}, but holds floats. "
                f"Convert it to integers, or pass a distribution of shape {shape}."
            )
        return shape, row, target == entries

    def line_up(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        name, axis = self.name, settings.get("class_axis", -1)
        shape, row, labels = self._geometry(operands, kinds["target"] != "real", axis)
        slots = self.slots(operands, kinds, shape, row)
        if labels:
            entries = tuple(operands["target"].shape)
            slots["target"] = Slot("target", "index", ENTRIES, with_row(entries, row))
            if "ignore_index" in operands:
                if kinds["ignore_index"] == "real":
                    found = operands["ignore_index"]
                    raise TypeError(f"{name}: ignore_index is {found!r}. Pass an integer or None.")
                slots["ignore_index"] = self._scalar(operands, "ignore_index", "index")
        smoothing = operands.get("label_smoothing", 0)
        if not isinstance(smoothing, int | float) or smoothing != 0:
            slots["label_smoothing"] = self._scalar(operands, "label_smoothing", "real")
        if "class_weight" in operands:
            own = shape_of(operands["class_weight"]) or ()
            if own != (shape[row],):
                raise ValueError(
                    f"{name}: class_weight has shape {own}, but there are {shape[row]} classes. "
                    "Pass one weight for each class. Weights for the entries go in weight."
                )
            aligned = with_row((1,) * (len(shape) - 1), row, shape[row])
            slots["class_weight"] = Slot("class_weight", "real", ROW, aligned)
        return self.frame(operands, settings, slots, shape, row)

    def _scalar(self, operands: Values, name: str, kind: Kind) -> Slot:
        shape = shape_of(operands[name])
        shapes.scalar(self.name, name, shape)
        return Slot(name, kind, 0, shape)

    def keep(self, space: Space, values: Values) -> Value | None:
        mask = values.get("mask")
        if "ignore_index" not in values:
            return mask
        counts = values["label"] != values["ignore_index"]
        return counts if mask is None else counts & mask

    def dropped(self, space: Space, values: Values) -> tuple[Values, Value | None]:
        if space.slots["target"].kind == "real":
            return super().dropped(space, values)
        values = {("label" if name == "target" else name): x for name, x in values.items()}
        clean, keep = super().dropped(space, values)
        label = values["label"]
        inside = (label >= 0) & (label < space.row.count)
        stray = ~inside if keep is None else keep & ~inside
        return {**clean, "label": space.xp.where(inside, label, 0), "stray": stray}, keep

    def violations(self, space: Space, values: Values) -> Iterator[Violation]:
        clean, _ = self.dropped(space, values)
        if "stray" in clean and (self.reduction != "divisor" or "class_weight" in clean):
            yield Violation("target", clean["stray"], _LABEL)
        yield from self.outside(space, clean)

    def counted(self, space: Space, values: Values, weight: Value | None) -> Value | None:
        if "class_weight" not in values:
            return weight
        xp, row, class_weight = space.xp, space.row, values["class_weight"]
        if "label" in values:
            share = xp.where(values["stray"], xp.nan, row.pick(class_weight, values["label"]))
        else:
            share = row.sum(class_weight * values["target"])
        return share if weight is None else weight * share

    def losses(self, space: Space, values: Values) -> Value:
        xp, target = space.xp, ClassTarget(space.xp, space.row, values)
        losses = self.formula(
            xp, space.row, values["prediction"], target, **self.own(space, values)
        )
        return losses * xp.where(values["stray"], xp.nan, 1.0) if "label" in values else losses


class Labels(Classes):
    """`Classes`, for a loss that has no meaning against a distribution."""

    shared: ClassVar[Mapping[str, Any]] = {
        name: default for name, default in Classes.shared.items() if name != "label_smoothing"
    }

    def _geometry(self, operands: Values, integers: bool, axis: Any) -> tuple[Shape, int, bool]:
        shape, row, labels = super()._geometry(operands, integers, axis)
        if not labels:
            raise ValueError(
                f"{self.name}: target has shape {shape}, as a distribution would. Pass integer "
                f"labels, such as target.argmax({axis})."
            )
        return shape, row, labels
