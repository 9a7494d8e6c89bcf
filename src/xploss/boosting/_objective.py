"""The callables that both boosters take, in their native and estimator forms."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from xploss._core.types import Array
from xploss._patterns.links import IDENTITY, LOGIT, SOFTMAX
from xploss.boosting import _newton, _start
from xploss.boosting._loss import RawLoss, is_loss

_BALANCING = {"scale_pos_weight": 1, "is_unbalance": 0, "unbalance": 0, "unbalanced_sets": 0}


def _weights(caller: str, given: Array | None, samples: int) -> Array | None:
    if given is None or not np.size(given):  # XGBoost's way to say that there are none
        return None
    weight = np.asarray(given, np.float64)
    if weight.shape != (samples,) or not 0 <= weight.min() <= weight.max() < np.inf:
        raise ValueError(
            f"{caller}: the sample weights have shape {weight.shape} and run from {weight.min()} "
            f"to {weight.max()}. Pass a finite weight, at least 0, for each of {samples} samples."
        )
    if not weight.any():
        raise ValueError(f"{caller}: the sample weights are all 0. Give some sample a weight.")
    return weight


def _batch(loss: RawLoss, a: Any, b: Any, weight: Any) -> tuple[Array, Array, Array | None]:
    """Scores, target and weights, from ``(scores, dataset)`` or ``(labels, scores, weight)``."""
    labels, scores, weight = (b.get_label(), a, b.get_weight()) if native(b) else (a, b, weight)
    scores, target = np.asarray(scores, np.float64), loss.targets(labels)
    if not loss.over_classes:
        if scores.size != target.size:
            raise ValueError(
                f"{loss.definition.name}: the scores have shape {scores.shape}, but there are "
                f"{target.size} labels. For a score for each class, pass a softmax loss."
            )
        target = target.reshape(scores.shape)
    return scores, target, _weights(loss.definition.name, weight, len(scores))


def native(second_argument: Any) -> bool:
    return hasattr(second_argument, "get_label")


class Metric(RawLoss):
    """What the boosters' `Metric` classes share."""

    objective: "Objective | None" = None
    """The objective whose raw scores arrive. Built-in objectives hand over predictions."""

    def __reduce__(self) -> tuple[Any, ...]:
        return *super().__reduce__(), {"objective": self.objective}

    def value(self, y_true: Any, y_pred: Any, sample_weight: Any) -> float:
        given, target, weight = _batch(self, y_true, y_pred, sample_weight)
        link = self.objective.link_for(given) if self.objective else IDENTITY
        return self.mean(given, link, target, weight)


class Objective(RawLoss):
    """What the boosters' `Objective` classes share."""

    _metric: ClassVar[type[Metric]]
    _least_gain: ClassVar[float] = 0.0

    @classmethod
    def of(cls, given: Any) -> Self | None:
        """`given` as an objective, or None if it is not xploss's."""
        if isinstance(given, RawLoss):
            return cls(given.loss, **given.options)
        return cls(given) if is_loss(given) else None

    @classmethod
    def measuring(cls, objective: "Objective | None", given: Any) -> Any:
        """`given`, a metric or a list of them, with xploss's made ready for `objective`."""
        if isinstance(given, list | tuple):
            return [cls.measuring(objective, one) for one in given]
        if not (found := cls.of(given)):
            return given
        metric = cls._metric(found.loss, **found.options)
        metric.objective = objective
        return metric

    def metric(self, loss: Callable[..., Array] | None = None, /, **options: Any) -> Metric:
        """A metric for a booster that trains on this objective: its own loss, or another."""
        metric: Metric = self.measuring(self, self if loss is None else RawLoss(loss, **options))
        return metric

    def start(self, y: Array, sample_weight: Array | None = None, classes: int = 0) -> Array:
        """The constant raw score with the lowest loss: a number, or one for each class or output.

        Parameters
        ----------
        classes
            How many there are, if the last ones may be missing from `y`.
        """
        name, target = self.definition.name, self.targets(y)
        if not target.size or not np.isfinite(target).all():
            raise ValueError(f"{name}: the labels are empty or not finite. Pass finite labels.")
        weight = _weights(name, sample_weight, len(target))
        weight = np.ones(len(target)) if weight is None else weight
        if target.shape[1:] == (1,):
            target = target[:, 0]
        if self.over_classes:
            classes = classes or max(2, target.max() + 1)
            if target.min() < 0 or target.max() >= classes:
                raise ValueError(
                    f"{name}: the labels run from {target.min()} to {target.max()}. "
                    f"Pass class numbers from 0 to {classes - 1}."
                )
            return _start.for_classes(self, np.bincount(target, weight, classes) / weight.sum())
        target, weight = target[weight > 0], weight[weight > 0]
        if target.ndim == 1:
            return np.float64(_start.for_column(self, target, weight, None))
        return np.array([_start.for_column(self, target, weight, i) for i in range(len(target.T))])

    def origin(self, y: Array, weight: Array | None, scores: int) -> Array:
        """`start`, for a booster that keeps this many `scores` for each sample."""
        if self.over_classes and scores < 2:
            return np.diff(self.start(y, weight, 2))
        return np.atleast_1d(self.start(y, weight, scores))

    def derivatives(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        """The gradient and the positive Hessian by each raw score, times the sample's weight."""
        scores, target, weight = _batch(self, y_true, y_pred, sample_weight)
        if not self.over_classes:
            return _newton.derivatives(self, scores, target, weight, self._least_gain)
        if scores.ndim == 1:
            pairs = np.column_stack([np.zeros_like(scores), scores])
            return tuple(x[:, 1].copy() for x in _newton.derivatives(self, pairs, target, weight))
        gradient, hessian = _newton.derivatives(self, np.ascontiguousarray(scores), target, weight)
        return gradient, hessian * self._damping(scores.shape[1])

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        """`derivatives`, with a warning if boosting starts in a way that needs one."""
        scores = np.asarray(y_true if native(y_pred) else y_pred)
        if (scores[0] == scores[-1]).all() and (scores == scores[0]).all():
            scores, target, weight = _batch(self, y_true, y_pred, sample_weight)
            if caution := self._caution(scores[:1], target, weight):
                warnings.warn(f"{self.definition.name}: {caution}", stacklevel=2)
        return self.derivatives(y_true, y_pred, sample_weight)

    def _damping(self, classes: int) -> float:
        """The booster's own factor on a softmax's Hessian, as all classes step at once."""
        raise NotImplementedError

    def _caution(self, first: Array, target: Array, weight: Array | None) -> str:
        """What is wrong with a start from the row `first`, or ""."""
        raise NotImplementedError

    def check_params(self, params: Mapping[str, Any]) -> None:
        for name, neutral in _BALANCING.items():
            if params.get(name) not in (None, neutral):
                raise ValueError(
                    f"{self.definition.name}: {name} is {params[name]}, but only built-in "
                    "objectives read it. Pass sample weights, or the loss's pos_weight or alpha."
                )

    def check_estimator(self, estimator: Any, classes: int) -> None:
        """A regressor has 0 `classes`."""
        self.check_params(estimator.get_params())
        if classes and self.link not in (LOGIT, SOFTMAX):
            advice = "Pass a loss for classes, such as sigmoid_cross_entropy, or use the regressor."
        elif classes > 2 and not self.over_classes:
            advice = f"For {classes} classes, pass a softmax loss, such as softmax_cross_entropy."
        elif not classes and self.over_classes:
            advice = "Pass an element-wise loss, or use the classifier."
        else:
            return
        raise ValueError(
            f"{type(estimator).__name__}: objective is {self.definition.name}. {advice}"
        )

    def warn_if_raw(self) -> None:
        if not self.link.is_plain:
            warnings.warn(
                f"train: a model cannot hold the link of {self.definition.name}, so predict will "
                "return raw scores. Pass them to Objective.inverse_link, or use the regressor.",
                stacklevel=3,
            )
