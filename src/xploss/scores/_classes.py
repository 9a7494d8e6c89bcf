"""D² of probabilities over classes, against always predicting the classes' frequencies."""

from typing import NamedTuple, Unpack

from xploss._core.call import Space
from xploss._core.domains import EPSILON, UNIT
from xploss._core.maths import log_ratio
from xploss._core.registry import register
from xploss._core.statistics import Sum, nonzero
from xploss._core.types import Array, ArrayT, AxisSelection, Value
from xploss._patterns import ClassTarget, LabelScore, Weighted
from xploss.losses._probabilities import BRIER, CATEGORICAL_CROSS_ENTROPY
from xploss.scores._fractions import explained

PROBABILITY = UNIT.advising("For logits, apply softmax first.")


class ClassSelection(AxisSelection, total=False):
    """The keywords of a score over classes."""

    class_axis: int
    ignore_index: int | None


def _shares(space: Space, classes: Value) -> tuple[Value, Value]:
    """The total weight, and for each class that of the others, which never cancels."""
    xp, total = space.xp, space.row.sum(classes)
    most = classes > 0.75 * total
    return total, xp.where(most, space.row.sum(xp.where(most, 0.0, classes)), total - classes)


class _CrossEntropy(NamedTuple):
    loss: Sum = Sum()
    classes: Sum = Sum()
    samples: Sum = Sum()

    def finish(self, space: Space) -> Value:
        xp, classes = space.xp, self.classes.value
        total, others = _shares(space, classes)
        surprise = log_ratio(xp, nonzero(xp, total), nonzero(xp, classes), others)
        null = space.row.sum(classes * xp.where(classes == 0, 0.0, surprise))
        return explained(space, self.loss.value, null, self.samples.value < 2)


def _cross_entropy(
    space: Space, samples: Weighted, prediction: Value, target: ClassTarget, epsilon: Value | None
) -> _CrossEntropy:
    losses = CATEGORICAL_CROSS_ENTROPY.formula(
        space.xp, space.row, prediction, target, epsilon=epsilon, normalize=False
    )
    return _CrossEntropy(samples.sum(losses), samples.sum(target.probabilities()), samples.count())


_D2_CROSS_ENTROPY = LabelScore(
    "d2_cross_entropy",
    _cross_entropy,
    _CrossEntropy,
    {"epsilon": None},
    prediction=PROBABILITY,
    epsilon=EPSILON,
)


@register(_D2_CROSS_ENTROPY, examples=[{"epsilon": 0.125}])
def d2_cross_entropy(
    prediction: ArrayT,
    *,
    target: Array,
    epsilon: Array | float | None = None,
    **options: Unpack[ClassSelection],
) -> ArrayT:
    """D² of `categorical_cross_entropy`: the share of it saved, against the labels' frequencies.

    This is McFadden's pseudo-R². `prediction` has a probability for every class, even if there
    are only two, and `target` holds integer labels. One class alone, or a single sample, scores
    as in `r2`.

    Parameters
    ----------
    epsilon
        Clip predictions to ``[epsilon, 1 - epsilon]``. Without it, a probability of 0 on the
        true class scores -inf.

    Examples
    --------
    >>> import numpy as np
    >>> print(d2_cross_entropy(np.array([[1.0, 0.0], [0.5, 0.5]]), target=[0, 1]).round(12))
    0.5
    """
    return _D2_CROSS_ENTROPY(prediction, target, options, epsilon=epsilon)


class _Brier(NamedTuple):
    loss: Sum = Sum()
    classes: Sum = Sum()
    samples: Sum = Sum()

    def finish(self, space: Space) -> Value:
        total, others = _shares(space, self.classes.value)
        null = space.row.sum(self.classes.value * (others / nonzero(space.xp, total)))
        return explained(space, self.loss.value, null, self.samples.value < 2)


def _brier(space: Space, samples: Weighted, prediction: Value, target: ClassTarget) -> _Brier:
    losses = BRIER.formula(space.xp, space.row, prediction, target)
    return _Brier(samples.sum(losses), samples.sum(target.probabilities()), samples.count())


_D2_BRIER = LabelScore("d2_brier", _brier, _Brier, prediction=PROBABILITY)


@register(_D2_BRIER)
def d2_brier(prediction: ArrayT, *, target: Array, **options: Unpack[ClassSelection]) -> ArrayT:
    """D² of `brier`, or Brier skill score: the share saved, against the labels' frequencies.

    `prediction` has a probability for every class, and `target` holds integer labels. For the
    probability of one class against 0 or 1, this is `r2`. One class alone, or a single sample,
    scores as in `r2`.

    Examples
    --------
    >>> import numpy as np
    >>> print(d2_brier(np.array([[0.75, 0.25], [0.25, 0.75]]), target=[0, 1]))
    0.75
    """
    return _D2_BRIER(prediction, target, options)
