"""The outcome of a contract, and how it prints."""

from collections.abc import Iterable
from dataclasses import dataclass
from textwrap import indent
from typing import NamedTuple

_LINE = "{:<27} {:<7} {:<7} {:<15} {:>8} {:>8}  {}"
HEADER = _LINE.format("loss", "backend", "device", "path", "value", "gradient", "result")


class Row(NamedTuple):
    """One loss on one device and engine."""

    loss: str
    backend: str
    device: str
    path: str
    value_error: float | None
    """The worst in float32 against float64, as a share of the largest element."""
    gradient_error: float | None
    failures: tuple[str, ...]

    def __str__(self) -> str:
        errors = ["-" if e is None else f"{e:.1e}" for e in (self.value_error, self.gradient_error)]
        return _LINE.format(*self[:4], *errors, "FAILED" if self.failures else "ok")


def explained(rows: Iterable[Row]) -> list[str]:
    """Each failure, once, under the rows that have it."""
    places: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        for failure in row.failures:
            place = f"{row.backend} {row.device} {row.path}".strip()
            places.setdefault((row.loss, failure), []).append(place)
    return [
        f"\n{loss} on {', '.join(where)}\n{indent(failure, '  ')}"
        for (loss, failure), where in places.items()
    ]


@dataclass(frozen=True, repr=False)
class LossReport:
    """What `check_loss` returns. It prints as a table."""

    rows: tuple[Row, ...]

    @property
    def passed(self) -> bool:
        return not any(row.failures for row in self.rows)

    def __str__(self) -> str:
        return "\n".join([HEADER, *map(str, self.rows), *explained(self.rows)])

    __repr__ = __str__
