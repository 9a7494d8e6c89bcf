"""What a gradient check found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

FaultKind: TypeAlias = Literal[
    "wrong", "not finite", "upstream", "in place", "raised", "nondeterministic", "unverifiable"
]

_HEADLINES: Mapping[FaultKind, str] = {
    "wrong": "wrong gradient",
    "not finite": "the gradient is not finite, but the value is",
    "upstream": "the upstream gradient is mishandled",
    "in place": "changed in place",
    "raised": "differentiating failed",
    "nondeterministic": "not checked, because equal calls give different results",
    "unverifiable": "not checked",
}


@dataclass(frozen=True)
class Failure:
    """One fault, at the worst element that was found."""

    kind: FaultKind
    argument: str
    cause: str
    """The likeliest explanation."""
    index: tuple[int, ...] | None = None
    """None if no single element is to blame."""
    probe: str = "the given inputs"
    inputs: Mapping[str, float] = field(default_factory=dict)
    """The element at `index` of each argument that has this one's shape."""
    got: float | None = None
    expected: float | None = None
    error: float = 0.0
    """How far from `expected` a right answer could be. At a kink it spans the subgradients."""
    mode: str = "reverse mode"

    def __str__(self) -> str:
        place = self.argument + (str(list(self.index)) if self.index else "")
        rows = {"at": self.probe + ("" if self.mode == "reverse mode" else f", in {self.mode}")}
        if self.inputs:
            rows["inputs"] = ", ".join(f"{name} = {x:.6g}" for name, x in self.inputs.items())
        if self.got is not None:
            rows["got"] = f"{self.got:.6g}"
        if self.expected is not None:
            visible = self.error > 1e-6 * abs(self.expected) and self.error > 1e-9
            rows["expected"] = f"{self.expected:.6g}" + f" ± {self.error:.2g}" * visible
        rows["cause"] = self.cause
        lines = (f"  {label:<9} {text}" for label, text in rows.items())
        return "\n".join([f"{place}: {_HEADLINES[self.kind]}", *lines])


@dataclass(frozen=True, repr=False)
class GradientReport:
    """What `check_gradients` returns. Print it to see where and why a check failed."""

    function: str
    failures: tuple[Failure, ...]
    checked: tuple[str, ...]
    """The arguments whose gradients were compared with finite differences."""
    probes: tuple[str, ...]
    """The points that were inside the function's domain."""
    precision: str
    """The precision of the finite differences."""
    notes: tuple[str, ...]
    """What was left out, and why."""

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        head = f"{self.function}: FAILED"
        if self.passed:
            names = ", ".join(self.checked[:6]) + ", ..." * (len(self.checked) > 6)
            points = f"{len(self.probes)} point" + "s" * (len(self.probes) != 1)
            head = f"{self.function}: passed for {names}, at {points}, in {self.precision}"
        return "\n".join([head, *map(str, self.failures), *(f"note: {n}" for n in self.notes)])

    __repr__ = __str__
