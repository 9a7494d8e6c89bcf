"""What every loss and score shares: weights, masks and domains."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

from xploss._backends import evaluate
from xploss._core.call import ENTRIES, EVERYTHING, ROW, Frame, Kind, Slot, Space, Values, Violation
from xploss._core.domains import Domain
from xploss._core.types import Array, ArrayT, Shape, Value
from xploss._patterns import shapes

DATA = ("prediction", "target")
_HARMLESS = 0.5
"""Replaces a dropped entry. It is inside every domain, and every loss is finite there."""


class Pattern:
    """A formula with the checks and the reduction around it: a `Definition`.

    Parameters
    ----------
    name
        The public function's name, for errors.
    formula
        Its arguments depend on the pattern.
    options
        The formula's own options, with their defaults.
    domains
        The valid range of each argument that has one.
    """

    registered = False
    data: tuple[str, ...] = DATA
    shared: ClassVar[Mapping[str, Any]] = {"weight": None, "mask": None}
    shared_domains: ClassVar[Mapping[str, Domain]] = {}
    implied: ClassVar[dict[str, Any]] = {}
    """Shared keywords whose default is an operand."""

    def __init__(
        self,
        name: str,
        formula: Callable[..., Value],
        options: Mapping[str, Any] | None = None,
        **domains: Domain,
    ) -> None:
        self.name, self.formula, self.options = name, formula, tuple(options or ())
        self.keywords: Mapping[str, Any] = {**(options or {}), **self.shared}
        self.domains: Mapping[str, Domain] = {**self.shared_domains, **domains}

    def __call__(self, prediction: ArrayT, target: Array, shared: Any, **options: Any) -> ArrayT:
        result: ArrayT = evaluate(
            self, {"prediction": prediction, "target": target, **self.implied, **options, **shared}
        )
        return result

    def arrange(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        raise NotImplementedError

    def compute(self, space: Space, values: Values) -> Value:
        raise NotImplementedError

    def data_shape(self, operands: Values) -> Shape:
        shape = tuple(operands["target"].shape)
        if "prediction" in operands:
            shapes.same_shape(self.name, tuple(operands["prediction"].shape), shape)
        return shape

    def slots(
        self, operands: Values, kinds: Mapping[str, Kind], shape: Shape, row: int | None = None
    ) -> dict[str, Slot]:
        """Slots for the data, weight, mask and own options. `row` is the axis with that role."""
        entries = shape if row is None else shape[:row] + shape[row + 1 :]
        span = ENTRIES if row is None else EVERYTHING
        slots = {name: Slot(name, "real", span, shape) for name in DATA if name in operands}
        if kinds.get("mask") == "real":
            raise TypeError(
                f"{self.name}: mask holds floats. Pass booleans, as in mask != 0, "
                "or pass it as weight."
            )
        for name in ("weight", "mask", *self.options):
            if name not in operands:
                continue
            kind: Kind = "flag" if name == "mask" else "real"
            own = shape_of(operands[name])
            if not own:
                slots[name] = Slot(name, kind, 0, own)
                continue
            if name in self.options:
                own = shapes.trailing(self.name, name, own, entries)
            shapes.per_entry(self.name, name, own, entries)
            slots[name] = Slot(name, kind, span & ~ROW, with_row(own, row))
        return slots

    def keep(self, space: Space, values: Values) -> Value | None:
        """Where entries count, or None if all do."""
        return values.get("mask")

    def dropped(self, space: Space, values: Values) -> tuple[Values, Value | None]:
        """The operands with nothing harmful in the dropped entries, and what is kept.

        Cleaning the inputs, and not the losses, is what keeps NaN out of the gradient.
        """
        keep = self.keep(space, values)
        if keep is None:
            return values, None
        clean = dict(values)
        for name in DATA:
            if name in values:
                clean[name] = space.xp.masked(keep, values[name], _HARMLESS)
        if "weight" in values:
            clean["weight"] = space.xp.masked(keep, values["weight"], 0.0)
        return clean, keep

    def outside(self, space: Space, clean: Values) -> Iterator[Violation]:
        for name, domain in self.domains.items():
            if name in clean and space.slots[name].shape is not None:  # numbers are checked early
                x = clean[name]
                # A comparison with an option could swallow its NaN. NaN in the data flows on.
                bad = domain.excludes(x) if name in DATA else domain.excludes(x) | (x != x)
                yield Violation(name, bad, domain)

    def violations(self, space: Space, values: Values) -> Iterator[Violation]:
        return self.outside(space, self.dropped(space, values)[0])

    def entries(self, space: Space, values: Values) -> tuple[Values, Value | None, Value | None]:
        """Operands that are ready for the formula, what is kept, and each entry's weight.

        Wherever an operand is outside its domain, the first argument becomes NaN.
        """
        xp = space.xp
        clean, keep = self.dropped(space, values)
        bad = None
        for violation in self.outside(space, clean):
            bad = violation.where if bad is None else bad | violation.where
        if bad is not None:
            first = next(name for name in (*DATA, *self.domains) if name in clean)
            clean = {**clean, first: clean[first] + xp.where(bad, xp.nan, 0.0)}
        if "weight" in clean or keep is None:
            return clean, keep, clean.get("weight")
        return clean, keep, xp.masked(keep, 1.0, 0.0)

    def own(self, values: Values) -> Values:
        return {name: values.get(name) for name in self.options}


def shape_of(operand: Any) -> Shape | None:
    return None if isinstance(operand, int | float) else tuple(operand.shape)


def with_row(entries: tuple[int, ...], row: int | None, filler: int = 1) -> tuple[int, ...]:
    """Insert the row's axis into something that has an item for each other axis."""
    return entries if row is None else (*entries[:row], filler, *entries[row:])
