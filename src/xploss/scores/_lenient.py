"""One minus `dice`, as Keras has it. The drop-in layer calls it, and it is not exported."""

from typing import Any, NamedTuple

from xploss._core.call import Space
from xploss._core.registry import variant
from xploss._core.statistics import Setting, Sum
from xploss._core.types import Value
from xploss._patterns import Pooled, Weighted
from xploss.scores._overlap import overlaps


class _Shortfall(NamedTuple):
    hits: Sum = Sum()
    misses: Sum = Sum()
    epsilon: Setting = Setting()

    def finish(self, space: Space) -> Value:
        misses = self.misses.value + self.epsilon.setting
        return misses / (self.hits.value + misses)


def _shortfall(
    space: Space, samples: Weighted, prediction: Value, target: Value, epsilon: Value, **costs: Any
) -> _Shortfall:
    return _Shortfall(*overlaps(space, samples, prediction, target, epsilon, **costs))


_OPTIONS = {"alpha": 0.5, "beta": 0.5, "epsilon": 0.0}
dice_loss = variant(Pooled("lenient_dice", _shortfall, _Shortfall, _OPTIONS))
"""It takes any numbers. `epsilon` counts as misses, so an empty target always costs 1."""
