"""What every loss and score shares: weights, masks and domains."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

from xploss._backends import evaluate
from xploss._core.call import (
    BATCH,
    ENTRIES,
    EVERYTHING,
    ROW,
    Frame,
    Kind,
    Slot,
    Space,
    Values,
    Violation,
)
from xploss._core.domains import ANYTHING, Domain
from xploss._core.types import Array, ArrayT, Shape, Value
from xploss._patterns import shapes

DATA = ("prediction", "target")


class Pattern:
    """A formula with the checks and the reduction around it: a `Definition`.

    Parameters
    ----------
    name
        The public function's name, for errors.
    formula
        Its arguments depend on the pattern.
    options
        The formula's own options, with their defaults. It gets them as arrays, except that it
        may branch on those whose default is a boolean or a string.
    extra
        Further arrays with the target's shape, which the formula gets by name.
    fusable
        False if the formula uses `Axes.aside`.
    domains
        The valid range of each argument that has one.
    """

    registered = ""
    row_keyword: str | None = None
    """The keyword that names the axis which the formula consumes, if there is one."""
    takes_labels = False
    shared: ClassVar[Mapping[str, Any]] = {"weight": None, "mask": None}
    shared_domains: ClassVar[Mapping[str, Domain]] = {}
    implied: ClassVar[dict[str, Any]] = {}
    """Shared keywords whose default is an operand."""

    def __init__(
        self,
        name: str,
        formula: Callable[..., Value],
        options: Mapping[str, Any] | None = None,
        *,
        extra: tuple[str, ...] = (),
        fusable: bool = True,
        **domains: Domain,
    ) -> None:
        self.name, self.formula, self.options = name, formula, dict(options or {})
        self.extra, self.fusable = extra, fusable
        self.data: tuple[str, ...] = (*DATA, *extra)
        self.keywords: Mapping[str, Any] = {**(options or {}), **self.shared}
        self.domains: Mapping[str, Domain] = {**self.shared_domains, **domains}

    def __call__(self, prediction: ArrayT, target: Array, shared: Any, **options: Any) -> ArrayT:
        result: ArrayT = evaluate(
            self, {"prediction": prediction, "target": target, **self.implied, **options, **shared}
        )
        return result

    def arrange(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        choices: Values = {}
        for name, default in self.options.items():
            given, domain = operands.get(name), self.domains.get(name, ANYTHING)
            if isinstance(default, bool | str) and name != "multioutput":
                choices[name] = self._choice(name, settings.get(name, default), default)
            elif isinstance(given, int | float) and given in domain.special:
                choices[name] = domain.special[domain.special.index(given)]
        if not choices and self.fusable:
            return self.line_up(operands, kinds, settings)
        operands = {name: x for name, x in operands.items() if name not in choices}
        frame = self.line_up(operands, kinds, settings)
        return frame._replace(choices=tuple(choices.items()), fusable=self.fusable)

    def _choice(self, name: str, given: Any, default: bool | str) -> bool | str:
        if not isinstance(given, type(default)):
            advice = "True or False" if isinstance(default, bool) else "a string"
            raise TypeError(f"{self.name}: {name} is {given!r}. Pass {advice}.")
        return given

    def line_up(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        """The pattern's own part of `arrange`."""
        raise NotImplementedError

    def compute(self, space: Space, values: Values) -> Value:
        raise NotImplementedError

    def data_shape(self, operands: Values) -> Shape:
        shape = tuple(operands["target"].shape)
        for name in ("prediction", *self.extra):
            if name in operands:
                shapes.same_shape(self.name, tuple(operands[name].shape), shape, name)
        return shape

    def slots(
        self, operands: Values, kinds: Mapping[str, Kind], shape: Shape, row: int | None = None
    ) -> dict[str, Slot]:
        """Slots for the data, weight, mask and own options. `row` is the axis with that role."""
        entries = without_row(shape, row)
        span = ENTRIES if row is None else EVERYTHING
        slots = {name: Slot(name, "real", span, shape) for name in self.data if name in operands}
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
        for name in (*self.data, *self.options):
            if name in values and space.slots[name].span & BATCH:
                harmless = self.domains.get(name, ANYTHING).harmless
                clean[name] = space.xp.masked(keep, values[name], harmless)
        if "weight" in values:
            clean["weight"] = space.xp.masked(keep, values["weight"], 0.0)
        return clean, keep

    def outside(self, space: Space, clean: Values) -> Iterator[Violation]:
        for name, domain in self.domains.items():
            if name in clean and space.slots[name].shape is not None:  # numbers are checked early
                x = clean[name]
                # A comparison with an option could swallow its NaN. NaN in the data flows on.
                bad = domain.excludes(x) if name in DATA else domain.excludes(x) | (x != x)
                exempt: Any = False
                if domain.unless:  # `total_weight` need not be told the options
                    exempt = space.mode == "divisor" or domain.unless(self.own(space, clean))
                if exempt is not True:
                    yield Violation(name, bad if exempt is False else bad & ~exempt, domain)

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

    def own(self, space: Space, values: Values) -> Values:
        """The formula's keywords."""
        return {name: values.get(name) for name in (*self.extra, *self.options)} | {**space.choices}


def shape_of(operand: Any) -> Shape | None:
    return None if isinstance(operand, int | float) else tuple(operand.shape)


def with_row(entries: tuple[int, ...], row: int | None, filler: int = 1) -> tuple[int, ...]:
    """Insert the row's axis into something that has an item for each other axis."""
    return entries if row is None else (*entries[:row], filler, *entries[row:])


def without_row(shape: Shape, row: int | None) -> Shape:
    return shape if row is None else shape[:row] + shape[row + 1 :]
