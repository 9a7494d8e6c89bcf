"""The functions of ``torch.nn.functional`` on logits, probabilities and their logarithms."""

import math
from typing import Any

import torch
from torch import Tensor

from xploss.losses import _linear
from xploss.losses._binary import sigmoid_cross_entropy
from xploss.losses._divergences import log_kl_divergence
from xploss.losses._multiclass import softmax_cross_entropy
from xploss.losses._probabilities import nll
from xploss.losses._variants import floored_cross_entropy
from xploss.torch._conventions import chosen, run, warn, weighted

_ONE_CHUNK = 1 << 18
"""Logits up to which holding them all costs less than arranging chunks."""


def _over_classes(
    name: str, loss: Any, input: Tensor, target: Tensor, weight: Tensor | None, own: dict[str, Any]
) -> Tensor:
    """Classes lie on axis 1, or on the only one. Against probabilities, the mean counts rows."""
    rank = input.ndim
    if rank > 2:
        own["class_axis"] = 1
    elif rank == 1 and target.shape == (1,) and not target.is_floating_point():
        target = target[0]
    if weight is not None:
        own["class_weight"] = weight
        if own["reduction"] == "mean" and target.ndim == rank:
            own["denominator"] = math.prod(input.shape[:1] + input.shape[2:]) if rank > 1 else 1
    return run(name, loss, input, target, **own)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`xploss.softmax_cross_entropy`, with the classes on axis 1 and a `weight` for each."""
    own = {"reduction": chosen(reduction, size_average, reduce), "ignore_index": ignore_index}
    if label_smoothing:
        own["label_smoothing"] = label_smoothing
    return _over_classes("cross_entropy", softmax_cross_entropy, input, target, weight, own)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`xploss.nll`, with the classes on axis 1 and a `weight` for each."""
    own = {"reduction": chosen(reduction, size_average, reduce), "ignore_index": ignore_index}
    return _over_classes("nll_loss", nll, input, target, weight, own)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
) -> Tensor:
    """`xploss.linear_cross_entropy`. Of `options` it reads only ``batch_chunk_size``.

    Against probabilities, or with several outputs for each row, it holds all the logits.
    """
    name, outputs = "linear_cross_entropy", linear_weight.shape[:-1]
    if not outputs or input.shape[-1:] != linear_weight.shape[-1:]:
        raise ValueError(
            f"{name}: input has shape {tuple(input.shape)} and linear_weight has shape "
            f"{tuple(linear_weight.shape)}. Pass (rows, features) and (classes, ..., features)."
        )
    if linear_bias is not None and linear_bias.shape != outputs:
        raise ValueError(
            f"{name}: linear_bias has shape {tuple(linear_bias.shape)}. "
            f"Pass shape {tuple(outputs)}, as linear_weight has before its last axis."
        )
    own = {
        "reduction": chosen(reduction),
        "ignore_index": -100 if ignore_index is None else ignore_index,
        "label_smoothing": label_smoothing,
    }
    if len(outputs) > 1:
        if input.ndim != 2:
            raise ValueError(
                f"{name}: input has shape {tuple(input.shape)}, but linear_weight has several "
                "outputs for each row. Pass shape (rows, features)."
            )
        bias = None if linear_bias is None else linear_bias.flatten()
        logits = torch.nn.functional.linear(input, linear_weight.flatten(0, -2), bias)
        return _over_classes(
            name, softmax_cross_entropy, logits.unflatten(1, outputs), target, weight, own
        )
    if target.is_floating_point() or target.numel() * outputs[0] <= _ONE_CHUNK:
        logits = torch.nn.functional.linear(input, linear_weight, linear_bias)
        if logits.ndim > 2:
            logits = logits.movedim(-1, 1)
            target = target.movedim(-1, 1) if target.ndim == logits.ndim else target
        return _over_classes(name, softmax_cross_entropy, logits, target, weight, own)
    if options is not None and options.batch_chunk_size:
        own["memory_budget"] = options.batch_chunk_size * outputs[0] * max(input.itemsize, 4)
    own |= {"bias": linear_bias, "class_weight": weight}
    return run(name, _linear.linear_cross_entropy, input, linear_weight, target, **own)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """`xploss.log_kl_divergence` of each element. ``"batchmean"`` divides by the first axis."""
    if reduction == "mean" and size_average is None and reduce is None:
        warn(
            "kl_div: reduction='mean' divides by every element, classes included. "
            "For the mean divergence of the rows, pass reduction='batchmean'.",
            stacklevel=2,
        )
    reduction, rows = chosen(reduction, size_average, reduce), input.shape[0] if input.ndim else 1
    if input.shape != target.shape:
        input, target = torch.broadcast_tensors(input, target)
    own: dict[str, Any] = {"reduction": reduction, "log_target": bool(log_target)}
    if reduction in ("mean", "batchmean"):
        own |= {"reduction": "mean", "denominator": input.numel() if reduction == "mean" else rows}
    if reduction == "none" or not input.ndim:
        input, target = input.unsqueeze(-1), target.unsqueeze(-1)
    return run("kl_div", log_kl_divergence, input, target, **own)


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`xploss.binary_cross_entropy`, with logarithms of at least -100 and a finite slope."""
    reduction = chosen(reduction, size_average, reduce)
    own = weighted(weight, input, reduction)
    return run(
        "binary_cross_entropy", floored_cross_entropy, input, target, reduction=reduction, **own
    )


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`xploss.sigmoid_cross_entropy`. The mean divides by the number of elements."""
    name, reduction = "binary_cross_entropy_with_logits", chosen(reduction, size_average, reduce)
    own = weighted(weight, input, reduction)
    own["reduction"], own["pos_weight"] = reduction, pos_weight
    return run(name, sigmoid_cross_entropy, input, target, **own)


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`xploss.sigmoid_cross_entropy`, averaged over the last axis before any reduction."""
    reduction = chosen(reduction, size_average, reduce)
    if input.shape != target.shape:
        input, target = torch.broadcast_tensors(input, target)
    own = weighted(weight, input, reduction)
    if reduction in ("sum", "none"):
        own |= {"denominator": input.shape[-1], "axis": -1 if reduction == "none" else None}
    else:
        own["reduction"] = reduction
    return run("multilabel_soft_margin_loss", sigmoid_cross_entropy, input, target, **own)
