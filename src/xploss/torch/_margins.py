"""The functions of ``torch.nn.functional`` that ask for a margin."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from xploss.losses._class_margins import multiclass_hinge, multilabel_margin
from xploss.losses._margins import hinge_embedding, margin_ranking
from xploss.losses._variants import sloped_ranking, soft_margin
from xploss.losses._vectors import cosine_embedding, triplet_margin
from xploss.torch._conventions import chosen, run

Distance = Callable[[Tensor, Tensor], Tensor]


def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`xploss.sigmoid_cross_entropy` for labels of 1 and -1."""
    reduction = chosen(reduction, size_average, reduce)
    if input.shape != target.shape:
        target = target.expand_as(input)
    return run("soft_margin_loss", soft_margin, input, target, reduction=reduction)


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`xploss.hinge_embedding`."""
    own = {"margin": margin, "reduction": chosen(reduction, size_average, reduce)}
    if input.shape != target.shape:
        input, target = torch.broadcast_tensors(input, target)
    return run("hinge_embedding_loss", hinge_embedding, input, target, **own)


def _same_rank(name: str, **tensors: Tensor) -> tuple[Tensor, ...]:
    """`tensors`, broadcast along their axes of size 1."""
    if len({x.ndim for x in tensors.values()}) > 1:
        shapes = ", ".join(f"{key} has shape {tuple(x.shape)}" for key, x in tensors.items())
        raise ValueError(f"{name}: {shapes}. Give them the same number of axes.")
    return tuple(torch.broadcast_tensors(*tensors.values()))


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`xploss.margin_ranking`, except that a `target` of 0 is a tie."""
    name, reduction = "margin_ranking_loss", chosen(reduction, size_average, reduce)
    if not input1.shape == input2.shape == target.shape:
        input1, input2, target = _same_rank(name, input1=input1, input2=input2, target=target)
    own = {"order": target, "margin": margin, "kink": 1.0, "reduction": reduction}
    return run(name, sloped_ranking, input1, input2, **own)


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`xploss.cosine_embedding`."""
    name, reduction = "cosine_embedding_loss", chosen(reduction, size_average, reduce)
    if input1.shape != input2.shape or input1.shape[:-1] != target.shape:
        input1, input2, _ = _same_rank(
            name, input1=input1, input2=input2, **{"target[..., None]": target[..., None]}
        )
    own = {"similar": target, "margin": margin, "reduction": reduction}
    return run(name, cosine_embedding, input1, input2, **own)


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`xploss.multiclass_hinge` against all rivals. The mean divides by the number of rows."""
    reduction = chosen(reduction, size_average, reduce)
    if p not in (1, 2):
        raise ValueError(f"multi_margin_loss: p is {p!r}. Pass 1 or 2.")
    if input.ndim != target.ndim + 1 and target.numel() == 1 == math.prod(input.shape[:-1]):
        input = input.reshape(*target.shape, -1)
    own: dict[str, Any] = {"margin": margin, "squared": p == 2, "all_rivals": True}
    if weight is not None:
        own["class_weight"] = weight
        own["denominator"] = target.numel() if reduction == "mean" else None
    own["reduction"], own["ignore_index"] = reduction, None
    return run("multi_margin_loss", multiclass_hinge, input, target, **own)


def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`xploss.multilabel_margin`. Each row of `target` lists its classes, up to a negative one."""
    name, reduction = "multilabel_margin_loss", chosen(reduction, size_average, reduce)
    if input.shape != target.shape or target.dtype != torch.int64:
        raise ValueError(
            f"{name}: target has shape {tuple(target.shape)} and dtype {target.dtype}. Pass "
            f"int64 class numbers, padded with -1 to the input's shape, {tuple(input.shape)}."
        )
    if not input.ndim:
        input, target = input[None], target[None]
    ended = (target < 0).cumsum(-1, dtype=torch.int32) > 0
    present = torch.zeros_like(ended).scatter_add(-1, target.masked_fill(ended, 0), ~ended)
    return run(name, multilabel_margin, input, present, reduction=reduction)


def _triplets(
    name: str,
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    distance: Distance | tuple[float, float],
    margin: float,
    swap: bool,
    reduction: str,
) -> Tensor:
    """`distance` is a function, or the `p` and `eps` of torch's own."""
    if margin <= 0:
        raise ValueError(f"{name}: margin is {margin}. Pass a number above 0.")
    own = {"margin": margin, "reduction": reduction}
    if isinstance(distance, tuple):
        p, eps = distance
        if not anchor.shape == positive.shape == negative.shape:
            anchor, positive, negative = _same_rank(
                name, anchor=anchor, positive=positive, negative=negative
            )
        if 0 < p < math.inf:
            own |= {"negative": negative, "norm": p, "offset": eps, "swap": bool(swap)}
            return run(name, triplet_margin, anchor, positive, **own)
        distance = partial(torch.pairwise_distance, p=p, eps=eps)
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = torch.minimum(far, distance(positive, negative))
    if near.shape != far.shape:
        near, far = torch.broadcast_tensors(near, far)
    return run(name, margin_ranking, far, near, **own)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`xploss.triplet_margin`, with `eps` added to each element of a gap."""
    name, reduction = "triplet_margin_loss", chosen(reduction, size_average, reduce)
    return _triplets(name, anchor, positive, negative, (p, eps), margin, swap, reduction)


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Distance | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`xploss.margin_ranking` of two distances. With torch's own, `xploss.triplet_margin`."""
    name = "triplet_margin_with_distance_loss"
    distance: Any = (2, 1e-6) if distance_function is None else distance_function
    if type(distance) is torch.nn.PairwiseDistance and not distance.keepdim:
        distance = distance.norm, distance.eps
    return _triplets(name, anchor, positive, negative, distance, margin, swap, reduction)
