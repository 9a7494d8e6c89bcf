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
from importlib.util import find_spec
from typing import TYPE_CHECKING

from xploss._core.engine import engine
from xploss._custom import elementwise_loss
from xploss._tally import Tally, tally
from xploss._tools import explain, hessian_diagonal, total_weight, value_and_grad
from xploss.checking import GradientReport, check_gradients
from xploss.losses._binary import (
    binary_cross_entropy,
    binary_focal,
    sigmoid_cross_entropy,
    sigmoid_focal,
)
from xploss.losses._class_margins import categorical_hinge, multiclass_hinge, multilabel_margin
from xploss.losses._contrastive import circle, ntxent
from xploss.losses._counts import log_poisson, negative_binomial_nll, poisson
from xploss.losses._ctc import ctc, ctc_forward
from xploss.losses._deviance import tweedie_deviance
from xploss.losses._divergences import kl_divergence, log_kl_divergence
from xploss.losses._fenchel_young import fenchel_young
from xploss.losses._forecasts import gaussian_crps, gaussian_nll, quantile
from xploss.losses._linear import (
    TokenStats,
    linear_cross_entropy,
    linear_kl_divergence,
    linear_token_stats,
)
from xploss.losses._margins import hinge, hinge_embedding, margin_ranking
from xploss.losses._multiclass import (
    poly_cross_entropy,
    ranking_softmax,
    softmax_cross_entropy,
    softmax_focal,
    softmax_kl_divergence,
)
from xploss.losses._probabilities import (
    brier,
    categorical_cross_entropy,
    categorical_focal,
    generalized_cross_entropy,
    nll,
)
from xploss.losses._regression import huber, log_cosh, mae, mape, mse, msle, smooth_l1
from xploss.losses._sparsemax import multiclass_sparsemax, sparsemax
from xploss.losses._vectors import cosine_distance, cosine_embedding, triplet_margin
from xploss.scores._classes import d2_brier, d2_cross_entropy
from xploss.scores._errors import max_error, residual, rmse, rmsle, sse
from xploss.scores._overlap import dice, generalized_dice
from xploss.scores._quantiles import d2_quantile, median_absolute_error
from xploss.scores._report import RegressionReport, regression_report
from xploss.scores._tweedie import d2_tweedie
from xploss.scores._variance import explained_variance, r2, sst

__all__ = [
    "GradientReport",
    "RegressionReport",
    "Tally",
    "TokenStats",
    "binary_cross_entropy",
    "binary_focal",
    "brier",
    "categorical_cross_entropy",
    "categorical_focal",
    "categorical_hinge",
    "check_gradients",
    "circle",
    "cosine_distance",
    "cosine_embedding",
    "ctc",
    "ctc_forward",
    "d2_brier",
    "d2_cross_entropy",
    "d2_quantile",
    "d2_tweedie",
    "dice",
    "elementwise_loss",
    "engine",
    "explain",
    "explained_variance",
    "fenchel_young",
    "gaussian_crps",
    "gaussian_nll",
    "generalized_cross_entropy",
    "generalized_dice",
    "hessian_diagonal",
    "hinge",
    "hinge_embedding",
    "huber",
    "kl_divergence",
    "linear_cross_entropy",
    "linear_kl_divergence",
    "linear_token_stats",
    "log_cosh",
    "log_kl_divergence",
    "log_poisson",
    "mae",
    "mape",
    "margin_ranking",
    "max_error",
    "median_absolute_error",
    "mse",
    "msle",
    "multiclass_hinge",
    "multiclass_sparsemax",
    "multilabel_margin",
    "negative_binomial_nll",
    "nll",
    "ntxent",
    "poisson",
    "poly_cross_entropy",
    "quantile",
    "r2",
    "ranking_softmax",
    "regression_report",
    "residual",
    "rmse",
    "rmsle",
    "sigmoid_cross_entropy",
    "sigmoid_focal",
    "smooth_l1",
    "softmax_cross_entropy",
    "softmax_focal",
    "softmax_kl_divergence",
    "sparsemax",
    "sse",
    "sst",
    "tally",
    "total_weight",
    "triplet_margin",
    "tweedie_deviance",
    "value_and_grad",
]

if TYPE_CHECKING:
    from xploss import boosting as boosting
    from xploss import distributed as distributed
    from xploss import keras as keras
    from xploss import optax as optax
    from xploss import plot as plot
    from xploss import sklearn as sklearn
    from xploss import testing as testing
    from xploss import torch as torch
    from xploss import transformers as transformers
else:  # hidden from type checkers, which would accept any misspelt name

    def __getattr__(name: str) -> object:
        """Load a submodule on first use, because it may import a framework."""
        if name.isidentifier() and not name.startswith("_") and find_spec(f"xploss.{name}"):
            return import_module(f"xploss.{name}")
        raise AttributeError(f"module 'xploss' has no attribute {name!r}")
