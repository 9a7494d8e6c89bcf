"""The functions of ``optax.losses`` that cost nothing beyond a margin."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from xploss._core.types import Array
from xploss._patterns.shapes import same_shape
from xploss.losses._class_margins import multiclass_hinge
from xploss.losses._fenchel_young import fenchel_young
from xploss.losses._sparsemax import multiclass_sparsemax, sparsemax
from xploss.losses._variants import sloped_perceptron, sloped_ranking
from xploss.optax._conventions import broadcast, drop_in, float_type, labelled, unreduced


def _hinge(scores: Array, signs: Array, margin: float) -> Array:
    zeros = jnp.zeros(scores.shape, float_type(scores, signs))
    return unreduced(sloped_ranking, scores, zeros, order=signs, margin=margin, kink=0.5)


@drop_in()
def hinge_loss(predictor_outputs: Array, targets: Array) -> Array:
    """`xploss.hinge` of each element, for targets of 1 and -1. The kink has half the slope."""
    scores, signs = broadcast(predictor_outputs, targets)
    return _hinge(scores, signs, 1.0)


@drop_in()
def perceptron_loss(predictor_outputs: Array, targets: Array) -> Array:
    """`hinge_loss` with no margin."""
    scores, signs = jnp.asarray(predictor_outputs), jnp.asarray(targets)
    same_shape("perceptron_loss", scores.shape, signs.shape)
    return _hinge(scores, signs, 0.0)


@drop_in()
def sparsemax_loss(logits: Array, labels: Array) -> Array:
    """`xploss.sparsemax` of each element. Any label but 0 means yes."""
    logits, labels = broadcast(logits, labels)
    return unreduced(sparsemax, logits, labels != 0)


def _multiclass(loss: Callable[..., Array], scores: Array, labels: Array) -> Array:
    """These take labels of any dtype, and give at least JAX's default float."""
    dtype = jnp.promote_types(float_type(scores), jnp.result_type(float))
    return labelled(loss, jnp.asarray(scores, dtype), jnp.asarray(labels).astype(int))


@drop_in()
def multiclass_hinge_loss(scores: Array, labels: Array) -> Array:
    """`xploss.multiclass_hinge` of each row."""
    return _multiclass(multiclass_hinge, scores, labels)


@drop_in()
def multiclass_perceptron_loss(scores: Array, labels: Array) -> Array:
    """`multiclass_hinge_loss` with no margin. A label that ties for the lead shares the slope."""
    return _multiclass(sloped_perceptron, scores, labels)


@drop_in()
def multiclass_sparsemax_loss(scores: Array, labels: Array) -> Array:
    """`xploss.multiclass_sparsemax` of each row."""
    return _multiclass(multiclass_sparsemax, scores, labels)


def make_fenchel_young_loss(max_fun: Callable[..., Array]) -> Callable[..., Array]:
    """`xploss.fenchel_young` of each row, for a `max_fun` that takes one row to a scalar."""

    # Not compiled, because `max_fun` may read values that change between calls.
    def fenchel_young_loss(scores: Array, targets: Array, *args: Any, **kwargs: Any) -> Array:
        maximum = jnp.vectorize(lambda row: max_fun(row, *args, **kwargs), signature="(n)->()")
        return unreduced(fenchel_young, *broadcast(scores, targets), max_function=maximum)

    return fenchel_young_loss
