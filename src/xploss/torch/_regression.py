"""The functions of ``torch.nn.functional`` that compare numbers."""

import torch
from torch import Tensor

from xploss.losses._counts import log_poisson, poisson
from xploss.losses._regression import huber, mae, mse, smooth_l1
from xploss.losses._variants import floored_gaussian_nll
from xploss.torch._conventions import chosen, paired, run, weighted


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """`xploss.mae`. The mean divides by the sum of `weight`."""
    reduction = chosen(reduction, size_average, reduce)
    if input.shape != target.shape:
        input, target = paired("l1_loss", input, target)
    if weight is None:
        return run("l1_loss", mae, input, target, reduction=reduction)
    return run("l1_loss", mae, input, target, reduction=reduction, weight=weight)


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """`xploss.mse`. The mean divides by the sum of `weight`."""
    reduction = chosen(reduction, size_average, reduce)
    if input.shape != target.shape:
        input, target = paired("mse_loss", input, target)
    if weight is None:
        return run("mse_loss", mse, input, target, reduction=reduction)
    return run("mse_loss", mse, input, target, reduction=reduction, weight=weight)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """`xploss.huber`. The mean divides by the number of elements, whatever `weight` is."""
    reduction = chosen(reduction)
    if input.shape != target.shape:
        input, target = paired("huber_loss", input, target)
    own = weighted(weight, input, reduction)
    return run("huber_loss", huber, input, target, reduction=reduction, delta=delta, **own)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """`xploss.smooth_l1`."""
    reduction = chosen(reduction, size_average, reduce)
    if input.shape != target.shape:
        input, target = paired("smooth_l1_loss", input, target)
    return run("smooth_l1_loss", smooth_l1, input, target, reduction=reduction, beta=beta)


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`xploss.log_poisson`, or `xploss.poisson` without `log_input`."""
    own = {"reduction": chosen(reduction, size_average, reduce), "stirling": bool(full)}
    if input.shape != target.shape:
        input, target = torch.broadcast_tensors(input, target)
    if log_input:
        return run("poisson_nll_loss", log_poisson, input, target, **own)
    return run("poisson_nll_loss", poisson, input, target, epsilon=eps, **own)


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """`xploss.gaussian_nll`, with `var` lifted to `eps`. `var` may lack the last axis."""
    variance = var
    if isinstance(var, Tensor) and not input.shape == target.shape == var.shape:
        variance = var.unsqueeze(-1) if var.shape == input.shape[:-1] else var
        if variance.ndim not in (0, input.ndim) or any(
            n != 1 and n != m for n, m in zip(variance.shape, input.shape, strict=False)
        ):
            raise ValueError(
                f"gaussian_nll_loss: var has shape {tuple(var.shape)} but input has shape "
                f"{tuple(input.shape)}. Pass that shape, without its last axis or with 1 on "
                "the axes that share a variance."
            )
        # A kernel gives the gradient only of an operand that has the full shape.
        input, target, variance = torch.broadcast_tensors(input, target, variance)
    elif input.shape != target.shape:
        input, target = torch.broadcast_tensors(input, target)
    own = {"variance": variance, "epsilon": eps, "full": bool(full), "reduction": reduction}
    return run("gaussian_nll_loss", floored_gaussian_nll, input, target, **own)
