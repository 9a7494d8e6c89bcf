"""Valid ranges, as data."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, NamedTuple

from xploss._core.types import Value

SPECIAL = (0, 1, 1.5, 2)
"""The numbers that `Domain.special` may name."""


class Domain(NamedTuple):
    """An interval or a few `values`, with the words that an error uses for it."""

    text: str
    low: float = -math.inf
    high: float = math.inf
    open_low: bool = False
    open_high: bool = False
    advice: str = "Correct the value."
    values: tuple[float, ...] = ()
    hole: tuple[float, float] | None = None
    """An open interval that is left out."""
    unless: Callable[[Mapping[str, Any]], Any] | None = None
    """Given the formula's options: whether, or where, any value will do."""
    special: tuple[float, ...] = ()
    """Python numbers that an option hands to the formula as they are, for a faster branch."""

    def excludes(self, x: Value) -> Value:
        """Where `x`, a number or an array, lies outside. NaN does not."""
        if self.values:
            return reduce(operator.and_, (x != value for value in self.values), x == x)
        outside = x <= self.low if self.open_low else x < self.low
        if self.hole:
            outside = outside | ((x > self.hole[0]) & (x < self.hole[1]))
        if self.open_high:
            return outside | (x >= self.high)
        return outside if self.high == math.inf else outside | (x > self.high)

    @property
    def harmless(self) -> float:
        """A value inside, at which losses are finite. It replaces a dropped entry."""
        middle = (self.low + self.high) / 2
        candidates = (0.5, *self.values, middle, self.low + 1, self.high - 1)
        return next(float(x) for x in candidates if math.isfinite(x) and not self.excludes(x))

    def advising(self, advice: str) -> "Domain":
        return self._replace(advice=advice)


ANYTHING = Domain("a number")
NONNEGATIVE = Domain("at least 0", low=0.0)
POSITIVE = Domain("above 0", low=0.0, open_low=True)
UNIT = Domain("between 0 and 1", low=0.0, high=1.0)
BINARY_TARGET = UNIT.advising("For labels of -1 and 1, pass (target + 1) / 2.")
SIGN = Domain("1, 0 or -1", -1.0, 1.0, values=(1, 0, -1), advice="Pass 1 for yes, 0 or -1 for no.")
EPSILON = Domain("at least 0 and below 0.5", low=0.0, high=0.5, open_high=True)
SCALE = Domain("finite and above 0", low=0.0, open_low=True, open_high=True)
FOCUS = NONNEGATIVE._replace(special=(2,))
SOFTCAP = SCALE.advising("For no cap, pass softcap=None.")
