"""The functions of ``optax.losses`` that compare numbers and vectors."""

import jax.numpy as jnp

from xploss._core.types import Array
from xploss.losses import _regression
from xploss.losses._variants import floored_cosine
from xploss.losses._vectors import triplet_margin
from xploss.optax._conventions import Axis, broadcast, drop_in, rows, selected, unreduced


def _or_zeros(predictions: Array, targets: Array | None) -> tuple[Array, Array]:
    return predictions, jnp.zeros_like(jnp.asarray(predictions)) if targets is None else targets


@drop_in()
def squared_error(predictions: Array, targets: Array | None = None) -> Array:
    """`xploss.mse` of each element. The default target is 0."""
    return unreduced(_regression.mse, *_or_zeros(predictions, targets))


@drop_in()
def l2_loss(predictions: Array, targets: Array | None = None) -> Array:
    """Half of `squared_error`."""
    return unreduced(_regression.mse, *_or_zeros(predictions, targets), weight=0.5)


@drop_in()
def huber_loss(predictions: Array, targets: Array | None = None, *, delta: Array = 1.0) -> Array:
    """`xploss.huber` of each element. The default target is 0."""
    return unreduced(_regression.huber, *broadcast(*_or_zeros(predictions, targets)), delta=delta)


@drop_in()
def log_cosh(predictions: Array, targets: Array | None = None) -> Array:
    """`xploss.log_cosh` of each element. The default target is 0."""
    return unreduced(_regression.log_cosh, *broadcast(*_or_zeros(predictions, targets)))


def _cosine(a: Array, b: Array, epsilon: Array, axis: Axis, where: Array, distance: bool) -> Array:
    a, b, axis, _ = selected(a, b, axis, where, (0, 0))
    return unreduced(floored_cosine, a, b, feature_axis=axis, epsilon=epsilon, distance=distance)


@drop_in("axis")
def cosine_similarity(
    predictions: Array,
    targets: Array,
    *,
    epsilon: Array = 0.0,
    axis: Axis = -1,
    where: Array | None = None,
) -> Array:
    """One minus `cosine_distance`."""
    return _cosine(predictions, targets, epsilon, axis, where, distance=False)


@drop_in("axis")
def cosine_distance(
    predictions: Array,
    targets: Array,
    *,
    epsilon: Array = 0.0,
    axis: Axis = -1,
    where: Array | None = None,
) -> Array:
    """`xploss.cosine_distance` of each pair, with squared lengths lifted to `epsilon`."""
    return _cosine(predictions, targets, epsilon, axis, where, distance=True)


@drop_in("axis", norm="norm_degree", epsilon="eps")
def triplet_margin_loss(
    anchors: Array,
    positives: Array,
    negatives: Array,
    axis: int = -1,
    norm_degree: Array = 2,
    margin: Array = 1.0,
    eps: Array = 1e-6,
) -> Array:
    """`xploss.triplet_margin` of each triplet, with `eps` under the root."""
    axis, (anchors, positives, negatives) = rows(axis, *broadcast(anchors, positives, negatives))
    own = {"negative": negatives, "norm": norm_degree, "margin": margin, "epsilon": eps}
    return unreduced(triplet_margin, anchors, positives, feature_axis=axis, **own)
