"""XGBoost's `train` and estimators, taking a loss wherever they take an objective or a metric.

The result is an ordinary XGBoost model, with the best constant and the link inside.
"""

from collections.abc import Mapping
from functools import wraps
from typing import Any

import numpy as np
import xgboost

from xploss._core.types import Array
from xploss.boosting import _objective

__all__ = ["Metric", "Objective", "XGBClassifier", "XGBRegressor", "train"]

_CARRIERS = {
    "identity": "reg:squarederror",
    "log": "reg:tweedie",  # count:poisson would also cap the steps
    "logit": "binary:logistic",
    "softmax": "multi:softprob",
}
"""Built-in objectives, which lend a model their link and nothing else."""


class Metric(_objective.Metric):
    """``Metric(loss, **options)``: the mean loss, as `custom_metric` or `eval_metric`.

    It reads the predictions of a built-in objective. Beside an `Objective`, use its `metric`.
    """

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        value = self.value(y_true, y_pred, sample_weight)
        return (self.__name__, value) if _objective.native(y_pred) else value


class Objective(_objective.Objective):
    """``Objective(loss, **options)``: a loss as `obj` or as an estimator's `objective`."""

    _metric = Metric
    _least_gain = 1e-5  # XGBoost makes no split that gains less than 1e-6, whatever the units

    def _damping(self, classes: int) -> float:
        return 2.0

    def _caution(self, first: Array, target: Array, weight: Array | None) -> str:
        best = self.origin(target, weight, first.size).reshape(first.shape)
        if np.allclose(self.inverse_link(first), self.inverse_link(best), rtol=1e-3, atol=0):
            return ""
        return (
            f"XGBoost starts from the raw score {first[0]}, but the best constant is {best[0]}. "
            "Import train or the estimator from xploss.boosting.xgboost, which start there."
        )

    def params(self, y: Array, sample_weight: Array | None = None, num_class: int = 0) -> Any:
        """The parameters that give a booster this objective's start and link."""
        start = self.origin(y, sample_weight, num_class)
        carrier = self._carrier(num_class)
        if carrier in (_CARRIERS["log"], _CARRIERS["logit"]):
            start = self.inverse_link(start)
        return self._link_params(num_class) | {"base_score": start.tolist()}

    def _carrier(self, num_class: int) -> str:
        name = "logit" if self.over_classes and num_class < 2 else self.link.name
        return _CARRIERS[name if self.link.is_plain else "identity"]

    def _link_params(self, num_class: int) -> dict[str, Any]:
        return {"objective": self._carrier(num_class), "disable_default_eval_metric": True}


def train(params: Mapping[str, Any], dtrain: Any, *args: Any, **kwargs: Any) -> Any:
    """``xgboost.train``, where the objective and `custom_metric` may be xploss losses.

    Pass the loss as `obj` or as ``params["objective"]``. It is also the default metric.
    """
    params = dict(params)
    objective = Objective.of(kwargs.get("obj") or params.get("objective"))
    metric = kwargs.get("custom_metric")
    if objective:
        objective.check_params(params)
        objective.warn_if_raw()
        fresh = kwargs.get("xgb_model") is None and params.get("base_score") is None
        classes = int(params.get("num_class", 0))
        if fresh and not dtrain.get_base_margin().size:
            labels = dtrain.get_label().reshape(dtrain.num_row(), -1)
            params |= objective.params(labels, dtrain.get_weight(), classes)
        else:
            params |= objective._link_params(classes)
        kwargs["obj"] = objective.derivatives
        metric = objective if metric is None and "eval_metric" not in params else metric
    kwargs["custom_metric"] = Objective.measuring(objective, metric)
    return xgboost.train(params, dtrain, *args, **kwargs)


class _SetParams(xgboost.callback.TrainingCallback):  # type: ignore[misc]
    """Comes after the estimator has put its own objective in place of a callable one."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        super().__init__()
        self.params = params

    def before_training(self, model: Any) -> Any:
        model.set_param(self.params)
        return model


def _fit(parent: Any, is_classifier: bool) -> Any:
    @wraps(parent.fit, assigned=("__name__", "__doc__"))
    def fit(self: Any, X: Any, y: Any, **kwargs: Any) -> Any:
        objective = Objective.of(self.objective)
        metric = objective if self.eval_metric is None else self.eval_metric
        during = {"eval_metric": Objective.measuring(objective, metric)}
        if objective:
            classes = len(np.unique(y)) if is_classifier else 0
            objective.check_estimator(self, classes)
            num_class = classes if classes > 2 else 0
            given = self.base_score, kwargs.get("base_margin"), kwargs.get("xgb_model")
            if all(x is None for x in given):
                params = objective.params(y, kwargs.get("sample_weight"), num_class)
            else:
                params = objective._link_params(num_class)
            callbacks = [_SetParams(params), *(self.callbacks or ())]
            during |= {"objective": objective.derivatives, "callbacks": callbacks}
        before = {name: getattr(self, name) for name in during}
        vars(self).update(during)
        try:
            return parent.fit(self, X, y, **kwargs)
        finally:
            vars(self).update(before)

    return fit


class XGBClassifier(xgboost.XGBClassifier):  # type: ignore[misc]
    """``xgboost.XGBClassifier``, where `objective` and `eval_metric` may be xploss losses."""

    fit = _fit(xgboost.XGBClassifier, is_classifier=True)


class XGBRegressor(xgboost.XGBRegressor):  # type: ignore[misc]
    """``xgboost.XGBRegressor``, where `objective` and `eval_metric` may be xploss losses."""

    fit = _fit(xgboost.XGBRegressor, is_classifier=False)

    def predict(self, X: Any, *, output_margin: bool = False, **kwargs: Any) -> Any:
        result = super().predict(X, output_margin=output_margin, **kwargs)
        objective = None if output_margin else Objective.of(self.objective)
        return (
            objective.inverse_link(result) if objective and not objective.link.is_plain else result
        )
