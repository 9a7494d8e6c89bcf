"""Which references are an anchor's positives and negatives, and how many there are."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeAlias

from xploss._core.call import ENTRIES, KEPT, ROW, Frame, Kind, Slot, Space, Values
from xploss._core.maths import poison
from xploss._core.types import Array, Namespace, Value
from xploss._patterns.composite import Given
from xploss._patterns.loss import Loss
from xploss._patterns.pattern import shape_of

Counted: TypeAlias = Callable[[Array, Array], Array]
"""What an anchor adds to the mean's divisor, given its numbers of positives and of negatives."""


class Similarities(Loss):
    """For ``formula(xp, row, similarity, positive, negative, **options)``, on a chunk of anchors.

    A reference is positive if it has the anchor's label, and is not at the anchor's "position".
    """

    shared: ClassVar[Mapping[str, Any]] = {
        **Loss.shared,
        **dict.fromkeys(("position", "reference_target", "reference_mask")),
    }

    def line_up(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        anchors, references = shape = tuple(operands["prediction"].shape)
        slots = self.slots(operands, kinds, shape, 1)
        sides = [
            Slot("target", "index", ENTRIES, (anchors, 1)),
            Slot("position", "index", ENTRIES, (anchors, 1)),
            Slot("reference_target", "index", ROW, (1, references)),
            Slot("reference_mask", "flag", ROW, (1, references)),
        ]
        slots |= {slot.name: slot for slot in sides if slot.name in operands}
        return self.frame(operands, settings, slots, shape, 1)

    def dropped(self, space: Space, values: Values) -> tuple[Values, Value | None]:
        values = {("label" if name == "target" else name): x for name, x in values.items()}
        return super().dropped(space, values)

    def losses(self, space: Space, values: Values) -> Value:
        xp, row, similarity = space.xp, space.row, values["prediction"]
        positive = values["label"] == values["reference_target"]
        negative = ~positive
        if "position" in values:
            positive = positive & ~row.one_hot(values["position"])
        if "reference_mask" in values:
            positive, negative = (x & values["reference_mask"] for x in (positive, negative))
        loss = self.formula(xp, row, similarity, positive, negative, **self.own(space, values))
        return loss + poison(xp, row, similarity)


def checked(function: str, operands: Values, kinds: Mapping[str, Kind], frame: Frame) -> Frame:
    """Check the labels. The frame gains the choice "remove_diagonal"."""
    for name in ("target", "reference_target"):
        if name in operands and kinds[name] == "real":
            raise TypeError(f"{function}: {name} holds floats. Pass integer labels.")
        if name in operands and len(shape := shape_of(operands[name]) or ()) != 1:
            raise ValueError(f"{function}: {name} has shape {shape}. Pass one axis of labels.")
    if "reference_mask" in operands:
        if "reference_target" not in operands:
            raise TypeError(f"{function}: there is a reference_mask, but no references. Pass mask.")
        if kinds["reference_mask"] == "real":
            raise TypeError(f"{function}: reference_mask holds floats. Pass booleans.")
        own, wanted = (shape_of(operands[f"reference_{x}"]) or () for x in ("mask", "target"))
        if own != wanted:
            raise ValueError(f"{function}: reference_mask has shape {own}. Pass shape {wanted}.")
    if KEPT in frame.roles:
        raise ValueError(f'{function}: axis reduces nothing. Pass reduction="none" instead.')
    choice = operands.get("remove_diagonal", "reference_target" not in operands)
    if not isinstance(choice, bool):
        raise TypeError(f"{function}: remove_diagonal is {choice!r}. Pass True, False or None.")
    return frame._replace(choices=(*frame.choices, ("remove_diagonal", choice)))


def labelled(xp: Namespace, given: Values, remove_diagonal: bool) -> Values:
    """The operands of `Similarities` but its prediction and options, each along one axis."""
    (count,) = given["target"].shape
    found: Values = {}
    kinds = {"target": "index", "reference_target": "index", "weight": "real"}
    for name in ("target", "mask", "weight", "reference_target", "reference_mask"):
        if name in given:
            x, kind = given[name], kinds.get(name, "flag")
            x = xp.number(x) if shape_of(x) is None else xp.astype(x, xp.dtypes[kind], copy=False)
            found[name] = x if name.startswith("reference") else xp.broadcast_to(x, (count,))
    if "reference_target" not in given:
        found |= {f"reference_{name}": found[name] for name in ("target", "mask") if name in found}
    if remove_diagonal:
        found["position"] = xp.arange(count, dtype=xp.dtypes["index"], device=xp.device)
    return found


def _matches(xp: Namespace, labels: Array, references: Array) -> Array:
    """How many of `references` equal each label."""
    ordered, labels = xp.sort(references), labels + 0  # contiguous, or torch would warn
    return xp.searchsorted(ordered, labels, side="right") - xp.searchsorted(ordered, labels)


def has_both_kinds(xp: Namespace, labels: Array, remove_diagonal: bool) -> Array:
    """Which anchors have a positive and a negative among the others of their batch."""
    alike = _matches(xp, labels, labels)
    return (alike > int(remove_diagonal)) & (alike < labels.shape[0])


def divisor(xp: Namespace, counted: Counted, operands: Values) -> Array:
    """The mean's divisor for `labelled` operands. It sorts the labels, and compares no pairs."""
    labels, references = operands["target"], operands["reference_target"]
    keep = operands.get("reference_mask", xp.ones_like(references, dtype=xp.bool))
    count = xp.sum(xp.astype(keep, labels.dtype))
    # Dropped references pass for label 0.
    positives = _matches(xp, labels, xp.where(keep, references, 0))
    positives = positives - xp.where(labels == 0, references.shape[0] - count, 0)
    negatives = count - positives
    if "position" in operands:
        size = min(labels.shape[0], references.shape[0])
        itself = xp.astype((labels[:size] == references[:size]) & keep[:size], labels.dtype)
        positives = positives - xp.concat([itself, xp.zeros_like(labels)])[: labels.shape[0]]
    terms = xp.astype(counted(positives, negatives), xp.dtypes["real"])
    if "weight" in operands:
        terms = terms * operands["weight"]
    return xp.backend.sum(
        xp.where(operands["mask"], terms, 0.0) if "mask" in operands else terms, (0,)
    )


class Count(Given):
    """`divisor` as a definition, for `xploss.total_weight`."""

    def __init__(self, name: str, counted: Counted, options: Mapping[str, Any]) -> None:
        super().__init__(name, options)
        self.rule = counted

    def arrange(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        frame = checked(self.name, operands, kinds, self.line_up(operands, kinds, settings))
        own = [slot._replace(kind="index") for slot in frame.slots[:1]]
        sides = [Slot("reference_target", "index", 0, ()), Slot("reference_mask", "flag", 0, ())]
        slots = (*own, *frame.slots[1:], *(slot for slot in sides if slot.name in operands))
        return frame._replace(slots=slots, fusable=False)

    def compute(self, space: Space, values: Values) -> Value:
        operands = labelled(space.xp, values, space.choices["remove_diagonal"])
        return divisor(space.xp, self.rule, operands)
