"""The loss of the whole batch, when several devices each have a part of it.

DTensors, and sharded JAX arrays under ``jit``, need nothing from here: pass them to any loss.
This is for code that sees only its own part: under DDP or FSDP2, and inside ``shard_map``.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from inspect import isfunction
from typing import Any, TypeVar, cast

from xploss._backends.seeds import Seed
from xploss._core.types import Array
from xploss._tools import total_weight
from xploss.scores._report import regression_report

__all__ = ["across", "denominator"]

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def denominator(
    loss: Callable[..., Array],
    targets: Array | Sequence[Array],
    *,
    group: Any = None,
    averaged: bool = True,
    device: Any = None,
    **keywords: Any,
) -> Array:
    """The `denominator` that gives one optimiser step the gradient of the global mean.

    Every rank calls this once a step, and passes the result to the loss of each micro-batch.
    It takes one all-reduce of one number, and never waits for the device. Without a process
    group it is the total over the micro-batches.

    Parameters
    ----------
    loss
        An xploss loss.
    targets
        A list with the target tensor of each of this rank's micro-batches, or one tensor.
    group
        The process group that averages the gradients. The default is all ranks, which is also
        right when tensor parallelism gives several of them the same batch.
    averaged
        Whether the gradients are averaged over `group`, as DDP and FSDP2 do. Pass False if
        they are summed.
    device
        Where to put the result and run the all-reduce. The default is the targets' device.
    **keywords
        As for `xploss.total_weight`. A list of tensors has one for each micro-batch.
    """
    import torch
    import torch.distributed as dist

    from xploss._backends.torch.gate import is_sharded

    def are_tensors(value: Any) -> bool:
        return isinstance(value, list | tuple) and all(isinstance(x, torch.Tensor) for x in value)

    targets = [targets] if isinstance(targets, torch.Tensor) else targets
    if not are_tensors(targets) or not targets:
        raise TypeError(
            f"denominator: targets is {targets!r:.60}. "
            "Pass a list with one torch tensor for each micro-batch."
        )
    each = {name: x for name, x in keywords.items() if are_tensors(x) and x}
    for name, x in each.items():
        if len(x) != len(targets):
            raise ValueError(
                f"denominator: {name} has {len(x)} tensors, but targets has {len(targets)}. "
                "Pass one for each micro-batch."
            )
    parts = [
        total_weight(loss, target, **keywords | {name: x[i] for name, x in each.items()}).detach()
        for i, target in enumerate(targets)
    ]
    if is_sharded({"total": parts[0]}):
        raise TypeError(
            "denominator: a DTensor holds every rank's part already. "
            "Add up xploss.total_weight of each micro-batch instead."
        )
    total = torch.stack(parts).to(device, non_blocking=device is not None and parts[0].is_cpu)
    if dist.is_available() and dist.is_initialized():
        total = total.sum(0, dtype=torch.float64)  # float32 stops counting at 2**24
        dist.all_reduce(total, group=group)
        return (total / (dist.get_world_size(group) if averaged else 1)).to(parts[0].dtype)
    return total.sum(0)


def across(function: FunctionT, spec: Any) -> FunctionT:
    """Make an xploss function take shards inside ``jax.shard_map``, and give the global result.

    What it reduces is then the same on every device, and can be differentiated inside the
    ``shard_map`` or outside. Labels are global class numbers. Every other array is the shard that
    lines up with the prediction's, `class_weight` included.

    Parameters
    ----------
    function
        A loss, a score, or `xploss.total_weight`.
    spec
        The ``PartitionSpec`` of the prediction, as in `in_specs`. For a linear loss it is that of
        the logits: ``P("data", "model")`` has `hidden` divided by tokens and `projection` by
        classes. For `total_weight` it is that of the target.
    """
    import jax

    from xploss._backends.jax import JAX, shards

    if not isinstance(spec, jax.sharding.PartitionSpec):
        raise TypeError(f'across: spec is {spec!r}. Pass a PartitionSpec, such as jax.P("data").')
    name, definition = (
        getattr(function, "__name__", type(function).__name__),
        getattr(function, "definition", None),
    )
    # A jitted loss has a definition too, but may answer from a trace that knew of no shards.
    if not (definition and isfunction(function)) and function not in (
        total_weight,
        regression_report,
    ):
        raise TypeError(
            f"across: function is {name}. Pass an xploss loss or score itself, and give its "
            "options to the result."
        )
    divisions = shards.normalised(spec)

    @wraps(function, updated=())
    def on_shards(*args: Any, **kwargs: Any) -> Any:
        given = (x.array if type(x) is Seed else x for x in (*args, *kwargs.values()))
        arrays = [x for x in given if JAX.owns(x)]
        found = frozenset().union(*map(shards.varying, arrays))
        if missing := [axis for axes in divisions for axis in axes if axis not in found]:
            raise ValueError(
                f"across: spec is {spec}, but no argument of {name} varies along "
                f"{missing[0]!r}. Call it inside a shard_map that divides the arrays so, and "
                "leave check_vma on."
            )
        if arrays and len(spec) > (rank := max(x.ndim for x in arrays)):
            raise ValueError(
                f"across: spec is {spec}, but the arrays have at most {rank} axes. "
                "Pass the prediction's spec."
            )
        with shards.dividing(divisions):
            return function(*args, **kwargs)

    return cast(FunctionT, on_shards)
