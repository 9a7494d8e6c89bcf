"""LightGBM's `train` and estimators, taking a loss wherever they take an objective or a metric.

The result is an ordinary LightGBM model, with the best constant and the link inside.
"""

import inspect
import re
import warnings
from collections.abc import Mapping
from functools import wraps
from typing import Any

import lightgbm
import numpy as np

from xploss._core.types import Array
from xploss._patterns.links import IDENTITY
from xploss.boosting import _objective

__all__ = ["LGBMClassifier", "LGBMRegressor", "Metric", "Objective", "train"]

_CARRIERS = {"identity": "regression", "log": "poisson", "logit": "cross_entropy"}
"""Built-in objectives, which lend a model their link and nothing else."""
_METRIC = ("metric", "metrics", "metric_types")
_BY_ORDER = {"auc", "average_precision", "multi_error", "None", "none", "null", "na", "custom"}
"""Built-in metrics that are the same for raw scores as for predictions."""


class Metric(_objective.Metric):
    """``Metric(loss, **options)``: the mean loss, as `feval` or `eval_metric`.

    It reads the predictions of a built-in objective. Beside an `Objective`, use its `metric`.
    """

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        return self.__name__, self.value(y_true, y_pred, sample_weight), False


class Objective(_objective.Objective):
    """``Objective(loss, **options)``: a loss as the parameter `objective`."""

    _metric = Metric

    def _damping(self, classes: int) -> float:
        return classes / (classes - 1)

    def _caution(self, first: Array, target: Array, weight: Array | None) -> str:
        fault = "leaves init_score out of predict" if first.any() else "starts from 0"
        return (
            f"LightGBM {fault}, and returns raw scores. Import train or the estimator from "
            "xploss.boosting.lightgbm, which put the best constant and the link in the model."
        )

    def _carrier(self, scores: int) -> str:
        if self.over_classes:
            return f"multiclass num_class:{scores}" if scores > 1 else _CARRIERS["logit"]
        return _CARRIERS[self.link.name if self.link.is_plain else "identity"]

    def _finish(self, booster: Any, start: Array) -> None:
        """Add `start` to the first trees, as built-in objectives do, and name the link."""
        header, *trees = re.split(r"(?m)^(?=Tree=\d)", booster.model_to_string(num_iteration=-1))
        header = re.sub(r"(?m)^(objective|tree_sizes)=.*\n", "", header)
        line = f"objective={self._carrier(booster.num_model_per_iteration())}"
        header = re.sub(r"(?m)^(?=feature_names=)", f"{line}\n", header)
        for i, bias in enumerate(start):
            trees[i] = _raised(trees[i], float(bias))
        booster.model_from_string("".join([header, *trees]))

    def _check_metrics(self, *given: Any) -> None:
        listed = [x for each in given for x in _listed(each) if isinstance(x, str)]
        wrong = {name.strip() for x in listed for name in x.split(",")} - _BY_ORDER
        if wrong and self.link != IDENTITY:
            warnings.warn(
                f"{self.definition.name}: LightGBM will compute {', '.join(sorted(wrong))} on raw "
                "scores, not on predictions. Pass an xploss loss as feval or eval_metric instead.",
                stacklevel=3,
            )


def _raised(tree: str, bias: float) -> str:
    def add(line: re.Match[str]) -> str:
        return line[1] + " ".join(repr(float(x) + bias) for x in line[2].split())

    return re.sub(r"(?m)^((?:leaf_value|leaf_const|internal_value)=)(.*)", add, tree)


def _listed(given: Any) -> list[Any]:
    return (
        [] if given is None else list(given) if isinstance(given, list | tuple | set) else [given]
    )


def _rows(start: Array, samples: int) -> Array:
    return np.tile(start, (samples, 1)) if len(start) > 1 else np.full(samples, start[0])


def train(params: Mapping[str, Any], train_set: Any, *args: Any, **kwargs: Any) -> Any:
    """``lightgbm.train``, where ``params["objective"]`` and `feval` may be xploss losses.

    The objective is also the default metric.
    """
    call = inspect.signature(lightgbm.train).bind(dict(params), train_set, *args, **kwargs)
    given, objective = call.arguments, Objective.of(params.get("objective"))
    metrics = [params[name] for name in _METRIC if name in params]
    default = [objective] if objective and not metrics else []
    given["feval"] = Objective.measuring(objective, default + _listed(given.get("feval")))
    if not objective:
        return lightgbm.train(**given)
    if given.get("keep_training_booster"):
        raise ValueError(
            "train: keep_training_booster is True, but the start and the link enter the model "
            "only when training ends. Leave it out, and go on with init_model."
        )
    objective.check_params(params)
    objective.warn_if_raw()
    objective._check_metrics(*metrics)
    given["params"]["objective"] = objective.derivatives
    start, datasets = np.empty(0), []
    if given.get("init_model") is None and params.get("boost_from_average", True):
        # Only a constructed dataset knows its labels. These are the steps that train would take.
        settings = {**params, "objective": "none"}
        if train_set._update_params(settings).construct().get_init_score() is None:
            scores = int(params.get("num_class", params.get("num_classes", 1)))
            start = objective.origin(train_set.get_label(), train_set.get_weight(), scores)
            others = [x for x in _listed(given.get("valid_sets")) if x is not train_set]
            datasets = [x._update_params(settings).set_reference(train_set) for x in others]
            datasets = [x for x in (train_set, *datasets) if x.construct().get_init_score() is None]
    try:
        for data in datasets:
            data.set_init_score(_rows(start, data.num_data()))
        booster = lightgbm.train(**given)
    finally:
        for data in datasets:
            data.set_field("init_score", None).set_init_score(None)
    objective._finish(booster, start)
    return booster


def _origin(estimator: Any, objective: Objective, given: dict[str, Any], classes: int) -> Array:
    """Find the start, and add it to the arguments of `fit`."""
    from sklearn.utils.class_weight import compute_sample_weight

    y, weight = given["y"], given.get("sample_weight")
    if estimator.class_weight is not None:
        by_class = compute_sample_weight(estimator.class_weight, y)
        weight = by_class if weight is None else by_class * np.asarray(weight)
    target = np.unique(y, return_inverse=True)[1] if classes else y
    start = objective.origin(target, weight, classes if classes > 2 else 1)
    given["init_score"] = _rows(start, len(y))
    if given.get("eval_init_score") is None:
        pairs, labels = given.get("eval_set") or [], given.get("eval_y")
        if labels is None:
            labels = tuple(pair[1] for pair in ([pairs] if isinstance(pairs, tuple) else pairs))
        labels = labels if isinstance(labels, tuple) else (labels,)
        given["eval_init_score"] = [_rows(start, len(each)) for each in labels]
    return start


def _fit(parent: Any, is_classifier: bool) -> Any:
    @wraps(parent.fit, assigned=("__name__", "__doc__"))
    def fit(self: Any, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(parent.fit).bind(self, *args, **kwargs).arguments
        objective, params = Objective.of(self.objective), self.get_params()
        metrics = _listed(given.get("eval_metric"))
        if not objective:
            return parent.fit(**given | {"eval_metric": Objective.measuring(None, metrics)})
        classes = len(np.unique(given["y"])) if is_classifier else 0
        objective.check_estimator(self, classes)
        named = [params[name] for name in _METRIC if name in params]
        objective._check_metrics(metrics, *named)
        given["eval_metric"] = Objective.measuring(objective, metrics + [objective] * (not named))
        fresh = given.get("init_score") is None and given.get("init_model") is None
        start = np.empty(0)
        if fresh and params.get("boost_from_average", True):
            start = _origin(self, objective, given, classes)
        # The default metric would read raw scores. With a callable objective, so would predict.
        others, self._objective = self._other_params, objective.derivatives
        self._other_params = others if named else {**others, "metric": "None"}
        try:
            parent.fit(**given)
        finally:
            self._other_params = others
        objective._finish(self.booster_, start)
        self._objective = objective._carrier(self.booster_.num_model_per_iteration()).split()[0]
        return self

    return fit


class LGBMClassifier(lightgbm.LGBMClassifier):  # type: ignore[misc]
    """``lightgbm.LGBMClassifier``, where `objective` and `eval_metric` may be xploss losses."""

    fit = _fit(lightgbm.LGBMClassifier, is_classifier=True)


class LGBMRegressor(lightgbm.LGBMRegressor):  # type: ignore[misc]
    """``lightgbm.LGBMRegressor``, where `objective` and `eval_metric` may be xploss losses."""

    fit = _fit(lightgbm.LGBMRegressor, is_classifier=False)

    @wraps(lightgbm.LGBMRegressor.predict, assigned=("__name__", "__doc__"))
    def predict(self, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(super().predict).bind(*args, **kwargs).arguments
        result = super().predict(*args, **kwargs)
        raw = any(given.get(name) for name in ("raw_score", "pred_leaf", "pred_contrib"))
        objective = None if raw else Objective.of(self.objective)
        return (
            objective.inverse_link(result) if objective and not objective.link.is_plain else result
        )
