"""What a loss or score keeps of its samples, and how two such summaries merge.

A statistic is a named tuple of values and of other statistics. Its defaults summarise no
samples. One that has no `merged` method merges field by field. Saved tallies name their arrays
by these fields, so a field's name and meaning never change.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from xploss._core.call import Space
from xploss._core.types import Namespace, Value

Statistic: TypeAlias = Any


def leaves(statistic: Statistic, prefix: str = "") -> Iterator[tuple[str, Value]]:
    """Each value, under a dotted name."""
    for name, x in zip(statistic._fields, statistic, strict=True):
        if isinstance(x, tuple):
            yield from leaves(x, f"{prefix}{name}.")
        else:
            yield prefix + name, x


def filled(blank: Statistic, values: Mapping[str, Value], prefix: str = "") -> Statistic:
    """The inverse of `leaves`, for a statistic of the same type as `blank`."""
    return blank._make(
        filled(x, values, f"{prefix}{name}.") if isinstance(x, tuple) else values[prefix + name]
        for name, x in zip(blank._fields, blank, strict=True)
    )


def merged(xp: Namespace, a: Statistic, b: Statistic) -> Statistic:
    if hasattr(a, "merged"):
        return a.merged(xp, b)
    return a._make(merged(xp, x, y) for x, y in zip(a, b, strict=True))


def nonzero(xp: Namespace, x: Value) -> Value:
    """A divisor for what is 0 wherever `x` is."""
    return xp.where(x == 0, 1.0, x)


class Sum(NamedTuple):
    """A sum that does not drift: `carry` holds what rounding took from `value`."""

    value: Value = 0.0
    carry: Value = 0.0

    def merged(self, xp: Namespace, other: "Sum") -> "Sum":
        total = self.value + other.value
        part = total - self.value  # Knuth's two-sum
        lost = (self.value - (total - part)) + (other.value - part)
        carry = xp.where(xp.isfinite(lost), lost + (self.carry + other.carry), 0.0)
        value = total + carry
        return Sum(value, xp.where(xp.isfinite(value), carry - (value - total), 0.0))

    def times(self, factor: Value) -> "Sum":
        """Exact for a power of two."""
        return Sum(self.value * factor, self.carry * factor)


class Max(NamedTuple):
    """The largest of numbers that are at least 0."""

    value: Value = 0.0

    def merged(self, xp: Namespace, other: "Max") -> "Max":
        return Max(xp.maximum(self.value, other.value))


class Setting(NamedTuple):
    """An option that is needed to finish. It turns NaN if the parts disagree."""

    setting: Value = 1.0

    def merged(self, xp: Namespace, other: "Setting") -> "Setting":
        return Setting(xp.where(self.setting == other.setting, self.setting, xp.nan))


class Shrunk(NamedTuple):
    """A sum times `scale`, a power of two that keeps it finite."""

    sum: Sum = Sum()
    scale: Value = 1.0

    def merged(self, xp: Namespace, other: "Shrunk") -> "Shrunk":
        scale = xp.minimum(self.scale, other.scale)
        size = sum(xp.abs(x.sum.value) * (0.5 * scale / x.scale) for x in (self, other))
        scale = xp.where((size > 0.25 * xp.largest) & (size < xp.inf), 0.5 * scale, scale)
        a, b = (x.sum.times(scale / x.scale) for x in (self, other))
        return Shrunk(a.merged(xp, b), scale)


class Squares(NamedTuple):
    """The sum of ``weight * (x / unit)**2``, where `unit` is a power of two."""

    sum: Sum = Sum()
    unit: Value = 0.0

    def merged(self, xp: Namespace, other: "Squares") -> "Squares":
        unit = xp.maximum(self.unit, other.unit)
        a, b = (x.sum.times((x.unit / nonzero(xp, unit)) ** 2) for x in (self, other))
        return Squares(a.merged(xp, b), unit)


class Spread(NamedTuple):
    """The weighted sums of 1, ``d`` and ``d**2``, with ``d = (x - centre) / unit``.

    `centre` is the mean, rounded. `first` makes up for that rounding.
    """

    weight: Sum = Sum()
    first: Sum = Sum()
    second: Sum = Sum()
    centre: Value = 0.0
    unit: Value = 0.0

    def squares(self, xp: Namespace) -> Squares:
        """Those of the distances from the exact mean."""
        first = self.first.value
        excess = first * (first / nonzero(xp, self.weight.value))
        return Squares(Sum(self.second.value - excess), self.unit)

    def merged(self, xp: Namespace, other: "Spread") -> "Spread":
        parts, weight = (self, other), self.weight.merged(xp, other.weight)
        start = xp.where(self.weight.value < other.weight.value, other.centre, self.centre)
        a, b = (x._replace(centre=xp.where(x.weight.value == 0, start, x.centre)) for x in parts)
        unit = xp.maximum(xp.maximum(a.unit, b.unit), xp.binade(xp.abs(a.centre - b.centre)))
        pull = sum(
            x.first.value * (x.unit / unit) + x.weight.value * ((x.centre - start) / unit)
            for x in (a, b)
        )
        centre = start + unit * (pull / nonzero(xp, weight.value))
        (a1, a2), (b1, b2) = (x._about(xp, centre, unit) for x in (a, b))
        return Spread(weight, a1.merged(xp, b1), a2.merged(xp, b2), centre, unit)

    def _about(self, xp: Namespace, centre: Value, unit: Value) -> tuple[Sum, Sum]:
        """`first` and `second`, from another centre and in another unit."""
        ratio, step = self.unit / unit, (self.centre - centre) / unit
        first, shift = self.first.times(ratio), self.weight.value * step
        gain = Sum(step * (shift + 2.0 * first.value))
        return first.merged(xp, Sum(shift)), self.second.times(ratio * ratio).merged(xp, gain)


class Total(NamedTuple):
    """A loss under ``reduction="sum"``."""

    total: Sum = Sum()

    def finish(self, space: Space) -> Value:
        return self.total.value


class Mean(NamedTuple):
    """A loss under ``reduction="mean"``."""

    total: Shrunk = Shrunk()
    divisor: Sum = Sum()
    size: Sum = Sum()
    """The divisor, were no weight negative. Weights that cancel are not the same as none."""

    def finish(self, space: Space) -> Value:
        xp = space.xp
        divisor = xp.where(self.size.value == 0, xp.inf, self.divisor.value)
        return self.total.sum.value / (divisor * self.total.scale)
