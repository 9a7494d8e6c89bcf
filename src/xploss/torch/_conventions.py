"""What torch's losses share: reductions, broadcasting, result dtypes and argument names."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from xploss._core.rewording import reworded

_WORDS = {
    r"For classes on axis \d+, pass class_axis=\d+": "Move the classes to axis 1",
    r"class\. Weights for the entries go in weight": "class",
    "ignore_index, or pass a mask": "ignore_index",
    "use log_poisson": "pass log_input=True",
    "class_axis=": "axis ",
    "prediction": "input",
    "class_weight": "weight",
    "epsilon": "eps",
    "variance": "var",
}
_PAIR = {"prediction": "input1", "target": "input2", "order|similar": "target"}
_TRIPLET = {"prediction": "anchor", "target": "positive", "norm": "p", "offset": "eps"}
_OWN_WORDS = {
    "cosine_embedding_loss": _PAIR,
    "margin_ranking_loss": _PAIR,
    "triplet_margin_loss": _TRIPLET,
    "triplet_margin_with_distance_loss": _TRIPLET,
    "kl_div": {'Pass "mean"': 'Pass "batchmean", "mean"'},
    "multi_margin_loss": {"To drop such entries.*": "Correct the value."},
    "linear_cross_entropy": {
        "hidden": "input",
        "projection": "linear_weight",
        "bias": "linear_bias",
    },
    "AdaptiveLogSoftmaxWithLoss": {r"below \d+.*": "below n_classes. Correct the value."},
    "ctc_loss": {"prediction": "log_probs", "target": "targets", "lengths": "input_lengths"},
}


def run(name: str, loss: Callable[..., Tensor], input: Tensor, /, *rest: Any, **own: Any) -> Tensor:
    """``loss(input, *rest, **own)``, with the errors and the dtype of torch's function `name`."""
    try:
        result = loss(input, *rest, **own)
    except (TypeError, ValueError) as error:
        raise reworded(error, name, _WORDS | _OWN_WORDS.get(name, {})) from None
    if result.dtype is input.dtype:
        return result
    # A 16-bit loss is found in float32, and rounded unless autocast is on.
    dtypes = {x.dtype for x in (input, *rest) if isinstance(x, Tensor) and x.is_floating_point()}
    if len(dtypes) != 1 or (not input.is_meta and torch.is_autocast_enabled(input.device.type)):
        return result
    return result.to(dtypes.pop())


def warn(message: str, stacklevel: int = 3) -> None:
    if not is_compiling():  # it would break the graph
        warnings.warn(message, stacklevel=stacklevel + 1)


def chosen(reduction: str, size_average: bool | None = None, reduce: bool | None = None) -> str:
    """The reduction, after its deprecated spellings."""
    if size_average is None and reduce is None:
        if reduction != "elementwise_mean":
            return reduction
        warn("reduction='elementwise_mean' is deprecated. Pass reduction='mean'.")
        return "mean"
    reduction = "mean" if size_average is None or size_average else "sum"
    reduction = reduction if reduce is None or reduce else "none"
    warn(f"size_average and reduce args are deprecated. Pass reduction={reduction!r}.")
    return reduction


def paired(name: str, input: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    """Two tensors of different shapes, broadcast with a warning."""
    warn(
        f"{name}: Using a target size {tuple(target.shape)} that is not the input's, "
        f"{tuple(input.shape)}. Broadcasting may pair the wrong entries. Reshape one of them."
    )
    return tuple(torch.broadcast_tensors(input, target))


def weighted(weight: Tensor | None, input: Tensor, reduction: str) -> dict[str, Any]:
    """The keywords for a weight that lines up with the last axes, and is not in the divisor."""
    if weight is None:
        return {}
    if 0 < weight.ndim < input.ndim:
        weight = weight[(None,) * (input.ndim - weight.ndim)]
    return {"weight": weight, "denominator": input.numel() if reduction == "mean" else None}
