"""Dice losses as the peers have them. The drop-in layers call them, and they are not exported."""

from typing import Any, NamedTuple

from xploss._core.call import Space
from xploss._core.registry import variant
from xploss._core.statistics import Setting, Sum
from xploss._core.types import Value
from xploss._patterns import Pooled, Weighted
from xploss.scores._overlap import (
    GENERALIZED_DICE,
    ClassOverlaps,
    Generalized,
    class_overlaps,
    overlaps,
)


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


class _Foreground(NamedTuple):
    classes: ClassOverlaps = ClassOverlaps()

    def finish(self, space: Space) -> Value:
        xp, row, weights = space.xp, space.row, self.classes.weights(space)
        counts = xp.where(row.one_hot(xp.number(0, "index")) & (row.size > 1), 0.0, 1.0)
        losses = row.sum(counts * weights * (1.0 - self.classes.overlap.finish(space)))
        losses = losses / row.sum(counts) * (row.size / row.sum(weights))
        return space.kept.sum(losses) / space.kept.size


def _foreground(*arguments: Any, **options: Any) -> _Foreground:
    return _Foreground(class_overlaps(*arguments, **options))


foreground_dice_loss = variant(
    Generalized(
        "foreground_dice",
        _foreground,
        _Foreground,
        GENERALIZED_DICE.options,
        **GENERALIZED_DICE.domains,
    )
)
"""For ``per_class=True``. Class 0 keeps its share of the weights, but its loss does not count."""
