"""The functions of ``optax.losses`` on logits and log-probabilities."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from xploss._core.types import Array
from xploss.losses import _binary, _multiclass
from xploss.losses._divergences import log_kl_divergence
from xploss.optax._conventions import (
    Axis,
    broadcast,
    drop_in,
    float_type,
    labelled,
    rows,
    selected,
    unreduced,
)


@drop_in()
def sigmoid_binary_cross_entropy(logits: Array, labels: Array) -> Array:
    """`xploss.sigmoid_cross_entropy` of each element, in the dtype of `logits`."""
    losses = unreduced(_binary.sigmoid_cross_entropy, *broadcast(logits, labels))
    return losses.astype(float_type(logits))


@drop_in()
def sigmoid_focal_loss(
    logits: Array, labels: Array, *, alpha: Array | None = None, gamma: Array = 2.0
) -> Array:
    """`xploss.sigmoid_focal` of each element, in the dtype of `logits`."""
    losses = unreduced(_binary.sigmoid_focal, *broadcast(logits, labels), alpha=alpha, gamma=gamma)
    return losses.astype(float_type(logits))


def _over_classes(
    loss: Callable[..., Array], x: Array, target: Array, axis: Axis, where: Array, **own: Any
) -> Array:
    """`loss` of each row, in which a class outside `where` has no probability on either side."""
    fillers = -jnp.inf, -jnp.inf if own.get("log_target") else 0
    x, target, axis, kept = selected(x, target, axis, where, fillers)
    return unreduced(loss, x, target, class_axis=axis, mask=kept, **own)


def _at_full_rank(where: Array | None, logits: Array, axis: Axis) -> Array | None:
    """A softmax loss's `where` may lack `axis`, and then selects whole rows."""
    if where is None or jnp.asarray(where).ndim == jnp.asarray(logits).ndim:
        return where
    return where if axis is None else jnp.expand_dims(jnp.asarray(where), axis)


@drop_in("axis")
def softmax_cross_entropy(
    logits: Array, labels: Array, axis: Axis = -1, where: Array | None = None
) -> Array:
    """`xploss.softmax_cross_entropy` of each row, against a distribution."""
    where = _at_full_rank(where, logits, axis)
    return _over_classes(_multiclass.softmax_cross_entropy, logits, labels, axis, where)


@drop_in()
def safe_softmax_cross_entropy(logits: Array, labels: Array) -> Array:
    """`softmax_cross_entropy`, which allows a logit of ``-inf`` here too."""
    return _over_classes(_multiclass.softmax_cross_entropy, logits, labels, -1, None)


@drop_in("axis")
def softmax_cross_entropy_with_integer_labels(
    logits: Array, labels: Array, axis: int | tuple[int, ...] = -1, where: Array | None = None
) -> Array:
    """`xploss.softmax_cross_entropy` of each row. A label counts along all of `axis` in turn."""
    loss, logits = _multiclass.softmax_cross_entropy, jnp.asarray(logits)
    if where is None:
        axis, (logits,) = rows(axis, logits)
        return labelled(loss, logits, labels, axis)
    where = _at_full_rank(where, logits, axis)
    logits, _, axis, kept = selected(logits, logits, axis, where, (-jnp.inf, 0))
    return labelled(loss, logits, labels, axis, kept)


@drop_in("axis", coefficient="epsilon")
def poly_loss_cross_entropy(
    logits: Array,
    labels: Array,
    *,
    epsilon: Array = 2.0,
    axis: Axis = -1,
    where: Array | None = None,
) -> Array:
    """`xploss.poly_cross_entropy` of each row."""
    loss, where = _multiclass.poly_cross_entropy, _at_full_rank(where, logits, axis)
    return _over_classes(loss, logits, labels, axis, where, coefficient=epsilon)


@drop_in("axis")
def kl_divergence(
    log_predictions: Array, targets: Array, axis: Axis = -1, where: Array | None = None
) -> Array:
    """`xploss.log_kl_divergence` of each row."""
    return _over_classes(log_kl_divergence, log_predictions, targets, axis, where)


@drop_in("axis")
def kl_divergence_with_log_targets(
    log_predictions: Array, log_targets: Array, axis: Axis = -1, where: Array | None = None
) -> Array:
    """`kl_divergence`, against logarithms."""
    loss = log_kl_divergence
    return _over_classes(loss, log_predictions, log_targets, axis, where, log_target=True)


@drop_in("axis")
def generalized_kl_divergence(
    log_predictions: Array, targets: Array, axis: Axis = -1, where: Array | None = None
) -> Array:
    """`kl_divergence` between positive measures, which need not sum to 1."""
    return _over_classes(log_kl_divergence, log_predictions, targets, axis, where, generalized=True)


@drop_in("reduction", item_mask="where")
def _ranking_softmax_loss(
    logits: Array, labels: Array, where: Array | None, weights: Array | None, reduction: Any
) -> Array:
    logits, labels = broadcast(logits, labels)
    if where is not None:
        where = broadcast(logits, labels, where)[2].astype(bool)
    if weights is not None:
        weights = broadcast(logits, labels, weights)[2]
        labels = labels * weights if where is None else _kept(where, labels) * _kept(where, weights)
    losses = _multiclass.ranking_softmax(logits, labels, item_mask=where, reduction=reduction)
    return losses.astype(float_type(logits, 1 if weights is None else weights))


def _kept(where: Array, x: Array) -> Array:
    return jnp.where(where, x, 0)


def ranking_softmax_loss(
    logits: Array,
    labels: Array,
    *,
    where: Array | None = None,
    weights: Array | None = None,
    reduce_fn: Callable[..., Array] | None = jnp.mean,
) -> Array:
    """`xploss.ranking_softmax`. `reduce_fn` gets each list's loss, and which lists count."""
    reduction = "mean" if reduce_fn is jnp.mean else "sum" if reduce_fn is jnp.sum else "none"
    losses = _ranking_softmax_loss(logits, labels, where, weights, reduction)
    if reduce_fn is None or reduction != "none":
        return losses
    return reduce_fn(losses, where=None if where is None else jnp.any(where, axis=-1))
