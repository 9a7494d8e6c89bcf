"""A metric's arguments as NumPy arrays, with the checks that cost no pass over valid ones."""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xploss._core.rewording import reworded
from xploss._core.types import Array

_WORDS = {"^target": "y_true", "^weight": "sample_weight", "^level": "alpha"}


def numbers(metric: str, name: str, given: Any) -> Array:
    array = np.asarray(given)
    if array.dtype.kind in "fiub":
        return array
    try:
        return array.astype(np.float64, casting="safe" if array.dtype.kind in "cmM" else "unsafe")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{metric}: {name} has dtype {array.dtype}. Pass real numbers.") from error


def samples(metric: str, name: str, array: Array) -> Array:
    """`array` as rows, or as a vector if it has one column."""
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(
            f"{metric}: {name} has shape {array.shape}. Pass one or two axes, neither empty."
        )
    return array[:, 0] if array.shape[1:] == (1,) else array


class Batch(NamedTuple):
    metric: str
    name: str
    """What the metric calls the prediction."""
    prediction: Array
    target: Array
    weight: Array | None

    @classmethod
    def of(cls, metric: str, name: str, y_true: Any, y_pred: Any, sample_weight: Any) -> "Batch":
        """The target stays as it is, because it may hold labels."""
        prediction = samples(metric, name, numbers(metric, name, y_pred))
        if prediction.dtype.kind != "f" and prediction.itemsize < 4:  # xploss would use float32
            prediction = prediction.astype(np.float64)
        target, weight = samples(metric, "y_true", np.asarray(y_true)), sample_weight
        if len(target) != len(prediction):
            raise ValueError(
                f"{metric}: y_true has {len(target)} samples, but {name} has {len(prediction)}. "
                "Pass as many of each."
            )
        if weight is not None:
            weight = numbers(metric, "sample_weight", weight)
            if weight.shape != (len(target),):
                raise ValueError(
                    f"{metric}: sample_weight has shape {weight.shape}. "
                    f"Pass one weight for each of the {len(target)} samples."
                )
        return cls(metric, name, prediction, target, weight)

    def lone(self) -> bool:
        """Whether there is one sample, too few for a score against a constant. If so, it warns."""
        if len(self.target) > 1:
            return False
        from sklearn.exceptions import UndefinedMetricWarning

        message = f"{self.metric}: the score of a single sample is not defined, so it is NaN."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=3)
        return True

    def run(self, function: Callable[..., Array], rows: bool = False, **options: Any) -> Array:
        """`function` of the batch. With `rows`, it has one entry for each row.

        Bad input shows in the result, as 0 or as no finite number. Only then is it looked for.
        """
        metric, name, prediction, target, weight = self
        if weight is not None:
            options["weight"] = weight if rows or prediction.ndim == 1 else weight[:, None]
        try:
            result = function(prediction, target=target, **options)
        except ValueError as error:
            self._require_finite()
            raise reworded(error, metric, {"^prediction": name, **_WORDS}) from None
        total = float(np.abs(result).max() if result.ndim else result)
        if total and math.isfinite(total):
            return result
        if weight is not None and not weight.any():
            raise ValueError(f"{metric}: sample_weight is all 0. Give some sample a weight.")
        if not total:
            return result
        self._require_finite()
        if result.dtype == np.float64:
            return result
        return function(prediction.astype(np.float64), target=target, **options)  # it overflowed

    def _require_finite(self) -> None:
        arrays = {"y_true": self.target, self.name: self.prediction, "sample_weight": self.weight}
        for name, array in arrays.items():
            if array is not None and not np.isfinite(array).all():
                found = "NaN" if np.isnan(array).any() else "infinity"
                raise ValueError(
                    f"{self.metric}: {name} contains {found}. Drop those samples, or call "
                    "xploss's own function with a mask."
                ) from None
