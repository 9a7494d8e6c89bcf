"""The metrics on probabilities and on decision values."""

import copy
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from xploss._core.domains import UNIT
from xploss._core.types import Array
from xploss.losses._binary import binary_cross_entropy
from xploss.losses._class_margins import multiclass_hinge
from xploss.losses._margins import hinge
from xploss.losses._probabilities import brier, categorical_cross_entropy
from xploss.losses._regression import mse
from xploss.scores._classes import d2_brier, d2_cross_entropy
from xploss.scores._variance import r2
from xploss.sklearn._batch import Batch, numbers
from xploss.sklearn._labels import classes_of, distinct, encoded, glimpse

_ROWS: dict[str, Any] = {"rows": True, "ignore_index": None}


def _on_probabilities(function: Any) -> Callable[..., Array]:
    """`function`, checking in its own sweep that both arguments lie from 0 to 1."""
    definition = copy.copy(function.definition)
    definition.registered = ""
    definition.domains = {**definition.domains, "prediction": UNIT, "target": UNIT}
    return lambda prediction, target, **shared: definition(prediction, target, shared)


_BINARY_BRIER, _BINARY_D2_BRIER = _on_probabilities(mse), _on_probabilities(r2)


def _classes(batch: Batch, labels: Any, count: int) -> Array:
    if labels is None:
        classes = classes_of(batch.metric, batch.target, count)
    else:
        classes = distinct(batch.metric, np.asarray(labels))
    if len(classes) != count:
        source = "y_true" if labels is None else "labels"
        raise ValueError(
            f"{batch.metric}: {source} has the classes {classes.tolist()}, but {batch.name} has "
            f"shape {batch.prediction.shape}, for {count}. Pass every class as labels."
        )
    return classes


def _by_column(batch: Batch, labels: Any) -> Batch:
    """With class numbers as the target. The columns are the classes, in sorted order."""
    metric, name, prediction, target, _ = batch
    if prediction.ndim == 2:
        tolerance = math.sqrt(_epsilon(batch))
        if not (abs(glimpse(prediction, 16).sum(1) - 1) <= tolerance).all():
            warnings.warn(f"{metric}: the rows of {name} do not sum to one.", stacklevel=3)
    if target.ndim == 2:
        target = numbers(metric, "y_true", target)
        if prediction.ndim == 1:
            prediction = np.column_stack([1 - prediction, prediction])
        if target.shape != prediction.shape or not ((target == 0) | (target == 1)).all():
            raise ValueError(
                f"{metric}: y_true has shape {target.shape}. Pass a label for each sample, "
                f"or zeros and ones of shape {prediction.shape}."
            )
        return batch._replace(prediction=prediction, target=target)
    classes = _classes(batch, labels, prediction.shape[1] if prediction.ndim == 2 else 2)
    if labels is not None and classes.tolist() != list(labels):
        message = f"{metric}: labels is not sorted, but the columns are read as {classes.tolist()}."
        warnings.warn(message, stacklevel=3)
    return batch._replace(target=encoded(metric, target, classes))


def _by_side(batch: Batch, pos_label: Any) -> Batch:
    """With a target of 1 where the label is `pos_label`, and 0 elsewhere."""
    metric, target = batch.metric, batch.target
    classes = classes_of(metric, target, 2)
    if len(classes) > 2 or target.ndim > 1:
        raise ValueError(
            f"{metric}: y_true has shape {target.shape} and {len(classes)} classes, but "
            f"{batch.name} has one column. Pass a column for each class."
        )
    found = classes.tolist()
    if pos_label is None:
        if isinstance(found[-1], str | bytes):
            raise ValueError(f"{metric}: y_true holds {found}. Pass one of them as pos_label.")
        pos_label = 1 if found in ([0], [-1]) else found[-1]
    if len(found) < 2 or pos_label not in found:
        return batch._replace(target=target == pos_label)
    order = classes if pos_label == found[1] else classes[::-1]
    return batch._replace(target=encoded(metric, target, order))


def _with_labels(batch: Batch) -> Batch:
    """With a column for each class, and no indicator matrix."""
    _, _, prediction, target, _ = batch
    if prediction.ndim == 1:
        prediction = np.column_stack([1 - prediction, prediction])
    if target.ndim == 2:
        if (target.sum(1) != 1).any():
            raise ValueError(f"{batch.metric}: y_true is not one-hot. Pass one class a sample.")
        target = target.argmax(1)
    return batch._replace(prediction=prediction, target=target)


def _epsilon(batch: Batch) -> float:
    dtype = batch.prediction.dtype
    return float(np.finfo(dtype if dtype.kind == "f" else np.float64).eps)


def _renamed(metric: str, y_proba: Array, y_pred: Array) -> Array:
    """scikit-learn before 1.9 says `y_pred`."""
    if (y_proba is None) == isinstance(y_pred, str):
        raise ValueError(f"{metric}: y_pred is another name for y_proba. Pass exactly one of them.")
    return y_pred if y_proba is None else y_proba


def log_loss(
    y_true: Array,
    y_proba: Array = None,
    *,
    normalize: bool = True,
    sample_weight: Array = None,
    labels: Array = None,
    y_pred: Array = "deprecated",
) -> float:
    """`xploss.categorical_cross_entropy` or its binary form, clipped at the dtype's epsilon."""
    y_proba = _renamed("log_loss", y_proba, y_pred)
    batch = _by_column(Batch.of("log_loss", "y_proba", y_true, y_proba, sample_weight), labels)
    options: Any = {"epsilon": _epsilon(batch), "reduction": "mean" if normalize else "sum"}
    if batch.prediction.ndim == 1:
        return float(batch.run(binary_cross_entropy, **options))
    return float(batch.run(categorical_cross_entropy, **options, **_ROWS))


def d2_log_loss_score(
    y_true: Array,
    y_proba: Array = None,
    *,
    sample_weight: Array = None,
    labels: Array = None,
    y_pred: Array = "deprecated",
) -> float:
    """`xploss.d2_cross_entropy`, clipped as `log_loss` is."""
    y_proba = _renamed("d2_log_loss_score", y_proba, y_pred)
    batch = Batch.of("d2_log_loss_score", "y_proba", y_true, y_proba, sample_weight)
    if batch.lone():
        return math.nan
    batch = _with_labels(_by_column(batch, labels))
    return float(batch.run(d2_cross_entropy, epsilon=_epsilon(batch), **_ROWS))


def brier_score_loss(
    y_true: Array,
    y_proba: Array,
    *,
    sample_weight: Array = None,
    pos_label: Any = None,
    labels: Array = None,
    scale_by_half: bool | str = "auto",
) -> float:
    """`xploss.brier`. By default it is halved for two classes."""
    if scale_by_half not in (True, False, "auto"):
        raise ValueError(
            f'brier_score_loss: scale_by_half is {scale_by_half!r}. Pass True, False or "auto".'
        )
    batch = Batch.of("brier_score_loss", "y_proba", y_true, y_proba, sample_weight)
    if batch.prediction.ndim == 1:
        score = 2 * float(_by_side(batch, pos_label).run(_BINARY_BRIER))
    else:
        score = float(_by_column(batch, labels).run(brier, **_ROWS))
    binary = batch.prediction.shape[1:] in ((), (2,))
    return score / 2 if (binary if scale_by_half == "auto" else scale_by_half) else score


def d2_brier_score(
    y_true: Array,
    y_proba: Array,
    *,
    sample_weight: Array = None,
    pos_label: Any = None,
    labels: Array = None,
) -> float:
    """`xploss.d2_brier`."""
    batch = Batch.of("d2_brier_score", "y_proba", y_true, y_proba, sample_weight)
    if batch.lone():
        return math.nan
    if batch.prediction.ndim == 1:
        return float(_by_side(batch, pos_label).run(_BINARY_D2_BRIER))
    return float(_with_labels(_by_column(batch, labels)).run(d2_brier, **_ROWS))


def hinge_loss(
    y_true: Array, pred_decision: Array, *, labels: Array = None, sample_weight: Array = None
) -> float:
    """`xploss.hinge` for two classes, and `xploss.multiclass_hinge` for more."""
    batch = Batch.of("hinge_loss", "pred_decision", y_true, pred_decision, sample_weight)
    metric, _, prediction, target, _ = batch
    if target.ndim > 1:
        raise ValueError(
            f"{metric}: y_true has shape {target.shape}. Pass a label for each sample."
        )
    if labels is None and prediction.ndim == 1:
        found = classes_of(metric, target, 2).tolist()
        if found in ([0], [1], [-1], [-1, 1]) and target.dtype.kind != "O":  # as `hinge` reads them
            return float(batch.run(hinge))
    classes = _classes(batch, labels, prediction.shape[1] if prediction.ndim == 2 else 2)
    batch = batch._replace(target=encoded(metric, target, classes))
    return float(batch.run(hinge) if prediction.ndim == 1 else batch.run(multiclass_hinge, **_ROWS))
