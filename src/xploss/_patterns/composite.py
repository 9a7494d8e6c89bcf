"""Losses that take more than one sweep: each entry's loss comes first, and then the reduction."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

from xploss._backends import evaluate, find
from xploss._backends.base import Backend
from xploss._backends.recall import recalled
from xploss._backends.scan import is_compiling
from xploss._backends.seeds import Derived, Seed, unseeded
from xploss._core.call import ENTRIES, Call, Frame, Kind, Slot, Space, Values, Violation
from xploss._core.domains import Domain
from xploss._core.engine import note
from xploss._core.types import Array, Shape, Value
from xploss._patterns import shapes
from xploss._patterns.loss import Loss
from xploss._patterns.pattern import shape_of

SHARED = ("weight", "mask", "denominator")


class Shaped(NamedTuple):
    """All that a check needs to know of an array that does not exist yet."""

    shape: Shape


class Given(Loss):
    """Reduces losses that are known already, and arrive as the target. Ignores its options."""

    def __init__(self, name: str, options: Mapping[str, Any] | None = None) -> None:
        super().__init__(name, lambda losses: losses, options)

    def row(self, shape: Shape, settings: Values) -> int | None:
        """The axis of the target that is not one of the entries'."""
        return None

    def line_up(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        operands = {name: operands[name] for name in ("target", *SHARED) if name in operands}
        shape = self.data_shape(operands)
        row = self.row(shape, settings)
        return self.frame(operands, settings, self.slots(operands, kinds, shape, row), shape, row)

    def losses(self, space: Space, values: Values) -> Value:
        return self.formula(values["target"])


class GivenRows(Given):
    """Gives the divisor of a loss whose target has a row for each entry."""

    def row(self, shape: Shape, settings: Values) -> int:
        axis = settings.get("class_axis", -1)
        return shapes.one_axis(self.name, "class_axis", axis, shape, "target")


class Composite:
    """A `Definition` for its checks alone. It has no graph.

    Parameters
    ----------
    data
        The arguments that are always arrays.
    options
        Its own keywords, with their defaults.
    """

    registered = ""
    divisor: Loss

    def __init__(
        self, name: str, data: tuple[str, ...], options: Mapping[str, Any], **domains: Domain
    ) -> None:
        self.name, self.data = name, data
        self.domains: Mapping[str, Domain] = domains
        self.reduction = Given(name, {k: v for k, v in options.items() if isinstance(v, bool)})
        self.keywords: Mapping[str, Any] = {**options, **Loss.shared}

    def arrange(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        raise NotImplementedError

    def compute(self, space: Space, values: Values) -> Value:
        raise TypeError(f"{self.name} runs in several sweeps, and has no graph of its own.")

    def violations(self, space: Space, values: Values) -> Iterator[Violation]:
        for name, domain in self.domains.items():
            if name in values:
                x = values[name]
                yield Violation(name, domain.excludes(x) | (x != x), domain)

    def framed(
        self, entries: Shape, operands: Values, kinds: Mapping[str, Kind], settings: Values
    ) -> Frame:
        """The frame of the reduction, in which the other operands keep their own shapes."""
        frame = self.reduction.arrange(operands | {"target": Shaped(entries)}, kinds, settings)
        own = [Slot(n, kinds[n], 0, shape_of(x) and ()) for n, x in operands.items()]
        slots = [slot for slot in own if slot.name not in SHARED] + list(frame.slots[1:])
        return frame._replace(slots=tuple(slots))

    def prepared(self, arguments: Values) -> tuple[Backend, Call, Values, dict[str, Seed]]:
        arguments, seeds = unseeded(arguments)
        backend = find(arguments.values())
        return backend, *recalled(backend, self, arguments), seeds

    def reducer(self, call: Call, given: Values, axis: Any) -> Callable[[Array], Array]:
        keywords = {name: given[name] for name in SHARED if name in given}
        keywords |= {"reduction": call.frame.mode, "axis": axis}
        return lambda losses: evaluate(self.reduction, {"target": losses, **keywords})

    def note(self, backend: Backend, reason: str) -> None:
        """Tell `xploss.explain` that no kernel runs."""
        if not is_compiling(backend):
            note(self.name, "xla" if backend.name == "jax" else "portable", reason)

    def allow(self, seeds: Mapping[str, Seed], *names: str) -> None:
        """Refuse any but first derivatives by `names`."""
        if any(seed.second for seed in seeds.values()) or seeds.keys() - set(names):
            self.refuse(f"first derivatives by {', '.join(names)}")

    def refuse(self, available: str) -> NoReturn:
        raise TypeError(
            f"{self.name}: this derivative is not available. Without torch's or JAX's own "
            f"autodiff, it has {available}."
        )


def derived(
    backend: Backend, value: Array, seeds: dict[str, Seed], given: Values, slopes: Values
) -> Derived:
    """The answer to `seeds`, with each slope in its operand's shape and float dtype."""
    xp, found = backend.xp, []
    for name in seeds:
        x, slope = given[name], slopes[name]
        if backend.owns(x) and "float" in backend.dtype_name(x):
            slope = xp.astype(slope, x.dtype, copy=False)
        found.append(xp.reshape(slope, shape_of(x) or ()))
    return Derived(seeds, [value, *found])


def kept(backend: Backend, call: Call, given: Values) -> Array | None:
    """The mask as booleans, one for each entry."""
    if "mask" not in given:
        return None
    xp = backend.xp
    mask = xp.astype(given["mask"], xp.bool, copy=False)
    return xp.broadcast_to(mask, call.frame.extent(ENTRIES))


def real(backend: Backend, call: Call, x: Array) -> Array:
    """`x` in the working precision."""
    return backend.xp.astype(x, getattr(backend.xp, call.dtype), copy=False)
