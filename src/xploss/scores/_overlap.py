"""How well predicted regions overlap their targets. Train on ``1 - score``."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Unpack

from xploss._core.call import Frame, Kind, Space, Values
from xploss._core.domains import BINARY_TARGET, UNIT, Domain
from xploss._core.maths import peak
from xploss._core.registry import register
from xploss._core.statistics import Setting, Sum, nonzero
from xploss._core.types import Array, ArrayT, AxisSelection, Namespace, Value
from xploss._patterns import ClassScore, ClassTarget, Pooled, Weighted
from xploss.scores._classes import PROBABILITY, ClassSelection

_AMOUNT = Domain("finite and at least 0", low=0.0, open_high=True)


def _ratio(xp: Namespace, hits: Value, misses: Value) -> Value:
    """1 where there was nothing to find, and nothing was found."""
    total = hits + misses
    return xp.where(total == 0, 1.0, hits / nonzero(xp, total))


class _Overlap(NamedTuple):
    hits: Sum = Sum()
    misses: Sum = Sum()
    smooth: Setting = Setting()

    def finish(self, space: Space) -> Value:
        return _ratio(space.xp, self.hits.value + self.smooth.setting, self.misses.value)


def overlaps(
    space: Space,
    samples: Weighted,
    prediction: Value,
    target: Value,
    smooth: Value,
    alpha: Value = 0.5,
    beta: Value = 0.5,
) -> _Overlap:
    misses = alpha * (prediction * (1.0 - target)) + beta * (target * (1.0 - prediction))
    return _Overlap(samples.sum(prediction * target), samples.sum(misses), Setting(smooth))


_DICE = Pooled(
    "dice",
    overlaps,
    _Overlap,
    {"alpha": 0.5, "beta": 0.5, "smooth": 0.0},
    prediction=UNIT.advising("For logits, apply sigmoid or softmax first."),
    target=BINARY_TARGET,
    alpha=_AMOUNT,
    beta=_AMOUNT,
    smooth=_AMOUNT,
)


@register(_DICE, examples=[{"alpha": 0.25, "beta": 0.75, "smooth": 1.0}])
def dice(
    prediction: ArrayT,
    *,
    target: Array,
    alpha: Array | float = 0.5,
    beta: Array | float = 0.5,
    smooth: Array | float = 0.0,
    **options: Unpack[AxisSelection],
) -> ArrayT:
    """The Dice coefficient, or Tversky index, of probabilities. Train on ``1 - dice``.

    With ``tp = sum(prediction * target)``, ``fp = sum(prediction) - tp`` and
    ``fn = sum(target) - tp``, each over `axis`::

        (tp + smooth) / (tp + alpha * fp + beta * fn + smooth)

    An empty target that is predicted empty scores 1.

    Parameters
    ----------
    alpha, beta
        The cost of a false positive, and of a false negative. Both 1 give the Jaccard index.
    smooth
        Counts as this many true positives, which gives an empty target a gradient.

    Examples
    --------
    >>> import numpy as np
    >>> dice(np.array([[1.0, 1.0, 0.0], [0.0, 0.0, 0.0]]), target=[[1, 0, 1], [0, 0, 0]], axis=1)
    array([0.5, 1. ])
    """
    return _DICE(prediction, target, options, alpha=alpha, beta=beta, smooth=smooth)


class ClassOverlaps(NamedTuple):
    overlap: _Overlap = _Overlap()
    volume: Sum = Sum()
    epsilon: Setting = Setting()

    def weights(self, space: Space) -> Value:
        """Of each class, up to a common factor."""
        xp, row, per_class = space.xp, space.row, space.choices["per_class"]
        volume = space.kept.sum(self.volume.value) if per_class else self.volume.value
        epsilon = self.epsilon.setting
        least = -peak(xp, row, -xp.where(volume == 0, 2.0 * row.max(volume) + 1.0, volume))
        volume = xp.where((volume == 0) & (epsilon == 0), least, volume)
        size = volume * volume + epsilon
        return -row.max(-size) / size

    def finish(self, space: Space) -> Value:
        xp, row, weights = space.xp, space.row, self.weights(space)
        if space.choices["per_class"]:
            scores = row.sum(weights * self.overlap.finish(space)) / row.sum(weights)
            return space.kept.sum(scores) / space.kept.size
        hits, misses, smooth = self.overlap
        found = row.sum(weights * (hits.value + smooth.setting))
        return _ratio(xp, found, row.sum(weights * misses.value))


def class_overlaps(
    space: Space,
    samples: Weighted,
    prediction: Value,
    target: ClassTarget,
    smooth: Value,
    epsilon: Value,
    per_class: bool,
) -> ClassOverlaps:
    shares = target.probabilities()
    overlap = overlaps(space, samples, prediction, shares, smooth)
    return ClassOverlaps(overlap, samples.sum(shares), Setting(epsilon))


class _Distributions(ClassSelection, total=False):
    label_smoothing: Array | float


class Generalized(ClassScore):
    shared: ClassVar[Mapping[str, Any]] = {**ClassScore.shared, "label_smoothing": 0.0}

    def arrange(self, operands: Values, kinds: Mapping[str, Kind], settings: Values) -> Frame:
        frame = super().arrange(operands, kinds, settings)
        return frame._replace(result=0) if settings.get("per_class") else frame


GENERALIZED_DICE = Generalized(
    "generalized_dice",
    class_overlaps,
    ClassOverlaps,
    {"smooth": 0.0, "epsilon": 0.0, "per_class": False},
    prediction=PROBABILITY,
    target=UNIT,
    label_smoothing=UNIT._replace(special=(0,)),
    smooth=_AMOUNT,
    epsilon=_AMOUNT,
)


@register(GENERALIZED_DICE, examples=[{"smooth": 1.0, "epsilon": 0.25, "per_class": True}])
def generalized_dice(
    prediction: ArrayT,
    *,
    target: Array,
    smooth: Array | float = 0.0,
    epsilon: Array | float = 0.0,
    per_class: bool = False,
    **options: Unpack[_Distributions],
) -> ArrayT:
    """`dice` over classes, in which small ones count as much as large (Sudre et al., 2017).

    `target` holds labels or a distribution. With each class's sums over `axis`, and
    ``w = 1 / (sum(target)**2 + epsilon)``::

        sum(w * (tp + smooth)) / sum(w * (tp + fp / 2 + fn / 2 + smooth))

    Parameters
    ----------
    smooth
        As for `dice`.
    epsilon
        At 0, a class that the target lacks gets the weight of the smallest one that it has.
    per_class
        Give optax's form: the mean of each class's own `dice`, weighted by ``w``. The weights
        then come from the whole target, and the mean covers the axes outside `axis` too.

    Examples
    --------
    >>> import numpy as np
    >>> prediction = np.array([[1.0, 0.0], [1.0, 0.0], [1.0, 0.0]])
    >>> print(generalized_dice(prediction, target=[0, 0, 1]).round(6))
    0.444444
    """
    return GENERALIZED_DICE(
        prediction, target, options, smooth=smooth, epsilon=epsilon, per_class=per_class
    )
