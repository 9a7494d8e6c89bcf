"""Loss functions and regression scores for NumPy, PyTorch and JAX.

Every loss is called as ``loss(prediction, target)`` and takes these keywords:

weight
    A factor for each entry: a scalar, or an array with the unreduced loss's rank.
mask
    Keeps entries where it is true. A dropped entry reaches neither value nor gradient.
reduction
    ``"mean"``, the default, is the weighted mean over kept entries. Or ``"sum"``, ``"none"``.
axis
    The axes of the unreduced loss to reduce. The default is all.
denominator
    Replaces the mean's divisor. `total_weight` computes it ahead of time.

Losses over classes add `class_axis`, `ignore_index`, `class_weight` and `label_smoothing`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from xploss._core.engine import engine
from xploss._tools import explain, hessian_diagonal, total_weight, value_and_grad
from xploss.losses._binary import binary_cross_entropy, sigmoid_cross_entropy, sigmoid_focal
from xploss.losses._counts import log_poisson, poisson
from xploss.losses._linear import (
    TokenStats,
    linear_cross_entropy,
    linear_kl_divergence,
    linear_token_stats,
)
from xploss.losses._multiclass import (
    categorical_cross_entropy,
    softmax_cross_entropy,
    softmax_focal,
    softmax_kl_divergence,
)
from xploss.losses._regression import huber, log_cosh, mae, mse, msle
from xploss.losses._vectors import cosine_distance
from xploss.scores._errors import residual, rmse, sse
from xploss.scores._report import RegressionReport, regression_report
from xploss.scores._variance import r2, sst

__all__ = [
    "RegressionReport",
    "TokenStats",
    "binary_cross_entropy",
    "categorical_cross_entropy",
    "cosine_distance",
    "engine",
    "explain",
    "hessian_diagonal",
    "huber",
    "linear_cross_entropy",
    "linear_kl_divergence",
    "linear_token_stats",
    "log_cosh",
    "log_poisson",
    "mae",
    "mse",
    "msle",
    "poisson",
    "r2",
    "regression_report",
    "residual",
    "rmse",
    "sigmoid_cross_entropy",
    "sigmoid_focal",
    "softmax_cross_entropy",
    "softmax_focal",
    "softmax_kl_divergence",
    "sse",
    "sst",
    "total_weight",
    "value_and_grad",
]

if TYPE_CHECKING:
    from xploss import keras as keras
    from xploss import transformers as transformers
else:  # hidden from type checkers, which would accept any misspelt name

    def __getattr__(name: str) -> object:
        """Load a drop-in layer on first use, because it imports its peer."""
        if name in ("keras", "transformers"):
            return import_module(f"xploss.{name}")
        raise AttributeError(f"module 'xploss' has no attribute {name!r}")
