"""Gradients, with Hessians from which a tree's Newton steps can learn."""

from functools import partial

import numpy as np

from xploss._core.types import Array
from xploss._patterns.links import IDENTITY
from xploss.boosting._loss import RawLoss

_FLOOR = 1e-16
_SAMPLE = 1 << 14
_LONGEST_LOG_STEP = 4.0
_MOST_CAUTION = 10.0


def _typical(sizes: Array, weight: Array | None) -> Array:
    """For each output, the median of the errors' distinct sizes, so that ties cannot make it 0."""
    counted = sizes if weight is None else sizes[weight.ravel() > 0]
    counted = counted[:: 1 + len(counted) // _SAMPLE]
    columns = (np.unique(column[column > 0]) for column in counted.reshape(len(counted), -1).T)
    return np.array([np.median(column) if column.size else 1.0 for column in columns])


def _secants(
    loss: RawLoss, scores: Array, target: Array, weight: Array | None, gradient: Array
) -> tuple[Array, Array]:
    """For scores in the target's units: the curvature whose step would reach the target.

    That is the slope over the error, as in reweighted least squares. Small errors are read at
    the typical one's distance, or a kink would pin a whole leaf to the sample that sits on it.
    """
    error = scores - target
    sizes = np.abs(error)
    reach = np.maximum(sizes, _typical(sizes, weight))
    away = np.copysign(reach, error)
    steepness, across = (np.abs(loss.slopes(target + x, target)[1]) for x in (away, -away))
    # A convex loss is never steeper nearer the target. Cauchy's is, and while its bowl is
    # narrower than the typical error, the few samples inside would drown out the rest.
    steeper = (gradient * error > 0) & (np.abs(gradient) > steepness) & (steepness > 0)
    gradient = np.where(steeper, np.copysign(steepness, gradient), gradient)
    # On the shallow side of a lopsided loss, such as a far quantile's, overshooting is dear.
    wary = np.clip(np.sqrt(steepness) * np.sqrt(across), steepness, _MOST_CAUTION * steepness)
    secant = np.maximum(wary, np.abs(gradient)) / reach
    return gradient, np.maximum(loss.curvatures(target + away, target), secant)


def derivatives(
    loss: RawLoss, scores: Array, target: Array, weight: Array | None, least_gain: float = 0.0
) -> tuple[Array, Array]:
    """Each sample's gradient and positive Hessian, times its weight.

    Outside classification both are scaled, so that the mean Hessian is 1, or else the mean
    squared gradient over it is `least_gain`.
    """
    _, gradient = loss.slopes(scores, target)
    if not np.isfinite(gradient).all():
        where = tuple(np.argwhere(~np.isfinite(gradient))[0])
        raise ValueError(
            f"{loss.definition.name}: the gradient is {gradient[where]} for sample {where[0]}, "
            f"with label {target[where[: target.ndim]]} and score {scores[where]}. "
            "Drop the sample, or choose options that keep the loss finite."
        )
    if weight is not None and scores.ndim == 2:
        weight = weight[:, None]
    if loss.link == IDENTITY:
        gradient, hessian = _secants(loss, scores, target, weight, gradient)
    else:
        hessian, size = loss.curvatures(scores, target), np.abs(gradient)
        if loss.link.name == "log":
            hessian = np.maximum(hessian, size / _LONGEST_LOG_STEP)
        else:  # samples on a flat stretch must count too, or a leaf would ignore them
            hessian = np.where(hessian > 0, hessian, size.max())
    if loss.link.name in ("identity", "log"):
        # The boosters' penalties are sized for a Hessian of 1, whatever the target's units.
        mean = partial(np.average, axis=0, weights=None if weight is None else weight.ravel())
        unit = mean(hessian)
        if least_gain:
            unit = np.minimum(unit, mean(gradient**2) / np.maximum(unit * least_gain, 1e-300))
        unit = np.where(unit > 0, unit, 1.0)
        gradient, hessian = gradient / unit, hessian / unit
    hessian = np.maximum(hessian, _FLOOR)
    return (gradient, hessian) if weight is None else (gradient * weight, hessian * weight)
