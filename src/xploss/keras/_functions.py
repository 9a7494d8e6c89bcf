"""The functions of ``keras.losses``. `function` puts `y_true` and `y_pred` in place of `given`."""

from functools import partial
from typing import Any

import xploss
from xploss._core.types import Array, Axis
from xploss.keras._arguments import Arguments
from xploss.keras._host import epsilon
from xploss.keras._loss import function
from xploss.keras._reduce import Terms
from xploss.keras._terms import (
    Core,
    anchors,
    balanced,
    distributions,
    elements,
    labels,
    overlaps,
    rows,
    sequences,
)
from xploss.losses import _lenient as lenient
from xploss.losses._variants import floored_cosine
from xploss.scores._lenient import dice_loss


@function
def mean_squared_error(given: Arguments) -> Terms:
    """`xploss.mse` over the last axis."""
    return elements(given, xploss.mse)


@function
def mean_absolute_error(given: Arguments) -> Terms:
    """`xploss.mae` over the last axis."""
    return elements(given, xploss.mae)


@function
def mean_absolute_percentage_error(given: Arguments) -> Terms:
    """`xploss.mape` over the last axis, in percent. It divides by at least Keras's epsilon."""
    return elements(given, xploss.mape, epsilon=epsilon())._replace(factor=100.0)


@function
def mean_squared_logarithmic_error(given: Arguments) -> Terms:
    """`xploss.msle` over the last axis, with both arguments lifted to Keras's epsilon."""
    return elements(given, lenient.msle, epsilon=epsilon())


@function
def huber(given: Arguments, delta: float = 1.0) -> Terms:
    """`xploss.huber` over the last axis."""
    return elements(given, xploss.huber, delta=delta)


@function
def log_cosh(given: Arguments) -> Terms:
    """`xploss.log_cosh` over the last axis."""
    return elements(given, xploss.log_cosh)


@function
def poisson(given: Arguments) -> Terms:
    """`xploss.poisson` over the last axis, with Keras's epsilon inside the logarithm."""
    return elements(given, xploss.poisson, epsilon=epsilon())


@function
def hinge(given: Arguments) -> Terms:
    """`xploss.hinge` over the last axis. Labels are 1 for yes, and 0 or -1 for no."""
    return elements(given, lenient.hinge, margin=1.0)


@function
def squared_hinge(given: Arguments) -> Terms:
    """`hinge`, with each term squared."""
    return elements(given, lenient.hinge, margin=1.0, squared=True)


@function
def categorical_hinge(given: Arguments) -> Terms:
    """`xploss.categorical_hinge` along the last axis."""
    return rows(given, lenient.categorical_hinge)


@function
def kl_divergence(given: Arguments) -> Terms:
    """`xploss.kl_divergence` along the last axis, with both arguments clipped to [epsilon, 1]."""
    return rows(given, lenient.kl_divergence, epsilon=epsilon())


@function
def cosine_similarity(given: Arguments, axis: Axis = -1) -> Terms:
    """Minus the cosine between the vectors along `axis`, of lengths at least Keras's epsilon."""
    return rows(given, floored_cosine, axis, epsilon=epsilon() ** 2)._replace(factor=-1.0)


def _either(from_logits: bool, on_logits: Core, on_probabilities: Core, **own: Any) -> Core:
    """Probabilities are clipped. Any logits that an activation attached to them go unused."""
    return on_logits if from_logits else partial(on_probabilities, epsilon=epsilon(), **own)


@function
def binary_crossentropy(
    given: Arguments, from_logits: bool = False, label_smoothing: float = 0.0, axis: Axis = -1
) -> Terms:
    """`xploss.binary_cross_entropy` or `xploss.sigmoid_cross_entropy`, averaged over `axis`."""
    core = _either(from_logits, lenient.sigmoid_cross_entropy, lenient.binary_cross_entropy)
    return elements(given, core, axis, broadcast=False, label_smoothing=label_smoothing)


@function
def binary_focal_crossentropy(
    given: Arguments,
    apply_class_balancing: bool = False,
    alpha: float = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: Axis = -1,
) -> Terms:
    """`xploss.binary_focal` or `xploss.sigmoid_focal`, averaged over `axis`."""
    core = _either(from_logits, lenient.sigmoid_focal, lenient.binary_focal)
    core = partial(core, gamma=gamma, alpha=alpha if apply_class_balancing else None)
    return elements(given, core, axis, broadcast=False, label_smoothing=label_smoothing)


def _cross_entropy(from_logits: bool) -> Core:
    cores = xploss.softmax_cross_entropy, xploss.categorical_cross_entropy
    return _either(from_logits, *cores, normalize=True)


def _focal(from_logits: bool) -> Core:
    return _either(from_logits, xploss.softmax_focal, xploss.categorical_focal, normalize=True)


@function
def categorical_crossentropy(
    given: Arguments, from_logits: bool = False, label_smoothing: float = 0.0, axis: int = -1
) -> Terms:
    """`xploss.categorical_cross_entropy` or `xploss.softmax_cross_entropy`, on one-hot targets."""
    return distributions(given, _cross_entropy(from_logits), axis, label_smoothing=label_smoothing)


@function
def sparse_categorical_crossentropy(
    given: Arguments,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
    label_smoothing: float = 0.0,
) -> Terms:
    """`categorical_crossentropy` on class numbers. Samples of `ignore_class` do not count."""
    core = _cross_entropy(from_logits)
    return labels(given, core, axis, ignore_class, label_smoothing=label_smoothing)


@function
def categorical_focal_crossentropy(
    given: Arguments,
    alpha: Array | float = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Terms:
    """`xploss.categorical_focal` or `xploss.softmax_focal`, times `alpha`: one, or one a class."""
    core = partial(_focal(from_logits), gamma=gamma, label_smoothing=label_smoothing)
    return balanced(given, distributions(given, core, axis), alpha)


@function
def sparse_categorical_focal_crossentropy(
    given: Arguments,
    alpha: Array | float = 0.25,
    gamma: float = 2.0,
    from_logits: bool = False,
    ignore_class: int | None = None,
    axis: int = -1,
) -> Terms:
    """`categorical_focal_crossentropy` on class numbers. Samples of `ignore_class` do not count."""
    terms = labels(given, _focal(from_logits), axis, ignore_class, gamma=gamma)
    return balanced(given, terms, alpha)


@function
def categorical_generalized_cross_entropy(given: Arguments, q: float) -> Terms:
    """`xploss.generalized_cross_entropy`, on class numbers and probabilities."""
    return labels(given, xploss.generalized_cross_entropy, -1, None, q=q)


@function
def ctc(given: Arguments) -> Terms:
    """`xploss.ctc` on logits of shape (batch, time, classes). Label 0 is blank and padding."""
    return sequences(given, xploss.ctc)


@function
def dice(given: Arguments, axis: Axis = None) -> Terms:
    """One minus `xploss.dice` over `axis`. The default is one loss for the whole batch."""
    return overlaps(given, dice_loss, axis, alpha=0.5, beta=0.5, epsilon=epsilon() / 2)


@function
def tversky(given: Arguments, alpha: float = 0.5, beta: float = 0.5, axis: Axis = None) -> Terms:
    """`dice`, in which `alpha` weights the false positives and `beta` the false negatives."""
    return overlaps(given, dice_loss, axis, alpha=alpha, beta=beta, epsilon=epsilon())


@function
def circle(
    given: Arguments,
    ref_labels: Array | None = None,
    ref_embeddings: Array | None = None,
    remove_diagonal: bool = True,
    gamma: float = 80,
    margin: float = 0.4,
) -> Terms:
    """`xploss.circle` on unit vectors. Samples without a positive and a negative do not count."""
    core = partial(xploss.circle, gamma=gamma, margin=margin)
    return anchors(given, core, ref_labels, ref_embeddings, bool(remove_diagonal))
