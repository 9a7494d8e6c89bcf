"""Any loss or score, as the `scoring` of scikit-learn's model selection."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from xploss._core.types import Array
from xploss._patterns import Score
from xploss._patterns.links import IDENTITY, link_of
from xploss._patterns.pattern import Pattern
from xploss.sklearn._batch import Batch, numbers
from xploss.sklearn._labels import encoded

_SURE = 20.0
"""A lead that meets any usual margin, but that no likelihood takes for certainty."""


class Scorer:
    """What `scorer` returns. Call it as ``(estimator, X, y_true, sample_weight=None)``."""

    def __init__(self, loss: Any, options: dict[str, Any]) -> None:
        definition: Any = getattr(loss, "definition", None)
        if (
            not isinstance(definition, Pattern)
            or definition.extra
            or getattr(definition, "reduction", None) == "none"
            or "prediction" not in inspect.signature(loss).parameters
        ):
            raise TypeError(
                f"scorer: loss is {getattr(loss, '__name__', repr(loss))}. Pass an xploss loss or "
                "score of a prediction and a target, such as xploss.huber. A metric that takes "
                "the target first goes to sklearn.metrics.make_scorer."
            )
        for name in options:
            if name not in definition.keywords or name in ("weight", "mask", "axis", "class_axis"):
                raise TypeError(
                    f"scorer: {name} is not an option for scoring with {definition.name}. "
                    "Leave it out. Weights arrive with each fold, as sample_weight."
                )
        self.loss, self.options, self._weight_request = loss, options, None
        self._over_classes = definition.row_keyword == "class_axis"
        own = {name: x for name, x in options.items() if name in definition.options}
        if self._over_classes:
            self._link, self._bounded = IDENTITY, "prediction" in definition.domains
        elif definition.row_keyword:
            self._link, self._bounded = IDENTITY, False
        else:
            self._link, self._bounded = link_of(loss, own)
        self.method = self._method(own)
        """What it asks of a classifier. A regressor is asked to predict."""
        self.sign = (
            1 if isinstance(definition, Score) and self._try(0.875) > self._try(0.25) else -1
        )

    def _try(self, right: float, wrong: float | None = None, **options: Any) -> float:
        """The loss of a model that gives `right` to each true class, and `wrong` to the other."""
        labels = np.array([0, 1])
        rows = np.where(np.eye(2), right, 1 - right if wrong is None else wrong)
        if not self._over_classes:
            return float(self.loss(rows[1], target=labels, **options))
        return float(self.loss(rows, target=self._columns(labels, 2), **options))

    def _columns(self, labels: Array, classes: int) -> Array:
        if self.loss.definition.takes_labels:
            return labels
        return 1.0 * (labels[:, None] == np.arange(classes))

    def _method(self, own: dict[str, Any]) -> str:
        if not self._over_classes and (self._link.name != "logit" or not self._link.is_plain):
            return "predict"
        scalars = {name: x for name, x in own.items() if not np.ndim(x)}
        is_margin = not self._bounded and self._try(_SURE, -_SURE, **scalars) == 0
        return "decision_function" if is_margin else "predict_proba"

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        return f"scorer({self.loss.__name__}{options})"

    def _classified(self, estimator: Any, X: Any, y_true: Array) -> tuple[Array, Array]:
        """The prediction on the loss's scale, and the target in the order of its columns."""
        if not hasattr(estimator, self.method):
            raise AttributeError(
                f"{self!r}: {type(estimator).__name__} has no {self.method}. "
                "Choose a loss on what it predicts, or wrap it in CalibratedClassifierCV."
            )
        x, target = getattr(estimator, self.method)(X), np.asarray(y_true)
        if isinstance(x, list):  # a column of labels for each
            x = np.column_stack([each[:, -1] for each in x])
        if target.ndim == 1 or target.shape[1] == 1:
            classes = np.asarray(estimator.classes_)
            target = encoded(repr(self), target.ravel(), classes)
            if self._over_classes:
                x = np.column_stack([np.zeros_like(x), x]) if x.ndim == 1 else x
                target = self._columns(target, len(classes))
            elif len(classes) == 2:
                x = x[:, 1] if x.ndim == 2 else x
            else:
                target = target[:, None] == np.arange(len(classes))
        if self.method == "predict_proba" and not self._bounded:
            x = np.clip(x, epsilon := np.finfo(x.dtype).eps, 1 - epsilon)  # as log_loss does
            x = np.log(x) if self._over_classes else np.log(x) - np.log1p(-x)
        return x, target

    def __call__(self, estimator: Any, X: Any, y_true: Array, sample_weight: Array = None) -> float:
        from sklearn.base import is_classifier

        if self.method != "predict" and is_classifier(estimator):
            x, target = self._classified(estimator, X, y_true)
        else:
            x, target = estimator.predict(X), numbers(repr(self), "y_true", y_true)
            if not self._bounded and self.method != "decision_function":
                x = self._link.scores(np.asarray(x))
        batch = Batch.of(repr(self), "the prediction", target, x, sample_weight)
        result = batch.run(self.loss, bool(self.loss.definition.row_keyword), **self.options)
        if result.ndim:
            raise ValueError(
                f"{self!r}: the result has shape {result.shape}. Pass options that give one number."
            )
        return self.sign * float(result)

    def set_score_request(self, *, sample_weight: Any) -> Self:
        """Ask metadata routing for the weights: True, False, or the name that they go by."""
        self._weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> Any:
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=self._weight_request)
        return request

    def _accept_sample_weight(self) -> bool:
        """A search without metadata routing asks this of each of several scorers."""
        return True


def scorer(loss: Callable[..., Array], /, **options: Any) -> Scorer:
    """A `scoring` for ``cross_val_score`` and ``GridSearchCV``, from any loss or score.

    Greater is better, so losses and errors are negated. A classifier is asked for what the loss
    reads: probabilities, their logits, or decision values for a margin. Labels may be of any
    type, and a fold may lack some classes.

    Parameters
    ----------
    **options
        The loss's own, such as ``delta=2.0``.
    """
    if isinstance(loss, partial):
        options, loss = {**loss.keywords, **options}, loss.func
    return Scorer(loss, options)
