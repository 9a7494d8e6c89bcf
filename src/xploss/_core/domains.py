"""Valid ranges, as data."""

import math
from typing import NamedTuple

from xploss._core.types import Value


class Domain(NamedTuple):
    """An interval, with the words that an error uses for it."""

    text: str
    low: float = -math.inf
    high: float = math.inf
    open_low: bool = False
    open_high: bool = False
    advice: str = "Correct the value."

    def excludes(self, x: Value) -> Value:
        """Where `x`, a number or an array, lies outside. NaN does not."""
        outside = x <= self.low if self.open_low else x < self.low
        if self.open_high:
            return outside | (x >= self.high)
        return outside if self.high == math.inf else outside | (x > self.high)

    def advising(self, advice: str) -> "Domain":
        return self._replace(advice=advice)


NONNEGATIVE = Domain("at least 0", low=0.0)
POSITIVE = Domain("above 0", low=0.0, open_low=True)
UNIT = Domain("between 0 and 1", low=0.0, high=1.0)
BINARY_TARGET = UNIT.advising("For labels of -1 and 1, pass (target + 1) / 2.")
EPSILON = Domain("at least 0 and below 0.5", low=0.0, high=0.5, open_high=True)
SCALE = Domain("finite and above 0", low=0.0, open_low=True, open_high=True)
SOFTCAP = SCALE.advising("For no cap, pass softcap=None.")
