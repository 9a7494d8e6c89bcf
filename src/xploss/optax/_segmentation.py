"""The Dice losses of ``optax.losses``. Classes lie on the last axis, and samples on the first."""

import jax
import jax.numpy as jnp

from xploss._core.types import Array
from xploss.optax._conventions import drop_in, float_type
from xploss.scores._lenient import foreground_dice_loss
from xploss.scores._overlap import dice, generalized_dice

_REDUCTIONS = {"mean": lambda x: x.mean(-1), "sum": lambda x: x.sum(-1), "none": lambda x: x}


def _probabilities(predictions: Array, targets: Array, from_logits: bool) -> tuple[Array, Array]:
    """Both arguments with a class axis. A single class has a sigmoid."""
    x, targets = jnp.asarray(predictions), jnp.asarray(targets)
    x = x[..., None] if x.ndim == targets.ndim - 1 else x
    targets = targets[..., None] if targets.ndim == x.ndim - 1 else targets
    if not from_logits:
        return x, targets
    x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    return jax.nn.sigmoid(x) if x.shape[-1] == 1 else jax.nn.softmax(x), targets


def _pixels(x: Array) -> tuple[int, ...]:
    return tuple(range(1, x.ndim - 1))


@drop_in("apply_softmax", "reduction", "ignore_background", "axis")
def dice_loss(
    predictions: Array,
    targets: Array,
    *,
    class_weights: Array | None = None,
    smooth: Array = 1.0,
    alpha: Array = 0.5,
    beta: Array = 0.5,
    apply_softmax: bool = True,
    reduction: str = "mean",
    ignore_background: bool = False,
    axis: Array | None = None,
) -> Array:
    """One minus `xploss.dice` of each sample and class. `reduction` is over the classes."""
    if reduction not in _REDUCTIONS:
        raise ValueError(f'dice_loss: reduction is {reduction!r}. Pass "mean", "sum" or "none".')
    dtype = float_type(predictions, targets, 1 if class_weights is None else class_weights)
    x, targets = _probabilities(predictions, targets, apply_softmax)
    axis = _pixels(x) if axis is None else axis
    losses = 1 - dice(x, target=targets, alpha=alpha, beta=beta, smooth=smooth, axis=axis)
    if class_weights is not None:
        class_weights = jnp.asarray(class_weights)
        if class_weights.shape not in ((1,), x.shape[-1:]):
            raise ValueError(
                f"dice_loss: class_weights has shape {class_weights.shape}, but there are "
                f"{x.shape[-1]} classes. Pass one weight for each class."
            )
        losses = losses * class_weights
    if ignore_background and x.shape[-1] > 1:
        losses = losses[..., 1:]
    return _REDUCTIONS[reduction](losses).astype(dtype)


@drop_in("apply_softmax", "ignore_background")
def multiclass_generalized_dice_loss(
    predictions: Array,
    targets: Array,
    *,
    smooth: Array = 1.0,
    apply_softmax: bool = True,
    ignore_background: bool = False,
) -> Array:
    """One minus `xploss.generalized_dice`, with a score for each class."""
    dtype = float_type(predictions, targets)
    x, targets = _probabilities(predictions, targets, apply_softmax)
    own = {"smooth": smooth, "epsilon": 1e-7, "per_class": True, "axis": _pixels(x)}
    if ignore_background:
        return foreground_dice_loss(x, targets, **own).astype(dtype)
    return (1 - generalized_dice(x, target=targets, **own)).astype(dtype)


@drop_in("apply_sigmoid")
def binary_dice_loss(
    predictions: Array, targets: Array, *, smooth: Array = 1.0, apply_sigmoid: bool = True
) -> Array:
    """`dice_loss` of one class, whose axis may be left out."""
    predictions, targets = jnp.asarray(predictions), jnp.asarray(targets)
    if predictions.ndim == targets.ndim and predictions.shape[-1] != 1:
        predictions, targets = predictions[..., None], targets[..., None]
    return dice_loss(predictions, targets, smooth=smooth, apply_softmax=apply_sigmoid)
