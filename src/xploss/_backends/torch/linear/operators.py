"""Linear losses inside ``torch.compile``.

A loop over chunks would save every chunk's logits there. These operators hide it.
"""

import ast
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from xploss._backends import find
from xploss._backends.torch.compiled import VERSION, as_tensor
from xploss._backends.torch.linear.function import swept
from xploss._core.call import Values
from xploss._core.linear import Job
from xploss._core.types import Array


def compiled(job: Job, operands: Values, by: tuple[str, ...]) -> list[Array]:
    tensors = [x if isinstance(x, Tensor) else as_tensor(x) for x in operands.values()]
    fields = f"{job.name!r}, {job.dtype!r}, {job.product!r}, {job.total!r}, {job.budget!r}"
    outputs = _forward(f"{VERSION!r}, ({fields}), {list(operands)!r}, {by!r}", tensors)
    return list(outputs[:1] if job.total else outputs)


def _decoded(text: str, tensors: Sequence[Tensor]) -> tuple[Job, Values, tuple[str, ...]]:
    _, fields, names, by = ast.literal_eval(text)
    return Job(*fields), dict(zip(names, tensors, strict=True)), by


def _on_host(operands: Values) -> Values:
    """Numbers again, which a kernel takes by value, with no copy to the device."""
    return {name: x.item() if x.is_cpu and not x.ndim else x for name, x in operands.items()}


def _compute_forward(text: str, tensors: list[Tensor]) -> list[Tensor]:
    """The outputs. A total is followed by its gradients."""
    job, operands, by = _decoded(text, tensors)
    sweep = swept(
        find(tensors), job, _on_host(operands), None, by if job.total else (), eager=False
    )
    return [*sweep.outputs, *(x.to(getattr(torch, job.dtype)) for x in sweep.gradients.values())]


def _blank_forward(text: str, tensors: list[Tensor]) -> list[Tensor]:
    job, operands, by = _decoded(text, tensors)
    hidden, dtype = operands["hidden"], getattr(torch, job.dtype)
    if job.total:
        return [hidden.new_empty(s, dtype=dtype) for s in [(), *(operands[n].shape for n in by)]]
    dtypes = [dtype] * len(job.row.factors) + [torch.int64] * job.row.predicts
    return [hidden.new_empty(hidden.shape[:1], dtype=each) for each in dtypes]


def _compute_backward(text: str, tensors: list[Tensor], upstream: list[Tensor]) -> list[Tensor]:
    job, operands, by = _decoded(text, tensors)
    gradients = swept(find(tensors), job, _on_host(operands), upstream, by, eager=False).gradients
    return [gradients[name].to(operands[name].dtype) for name in by]


def _blank_backward(text: str, tensors: list[Tensor], upstream: list[Tensor]) -> list[Tensor]:
    _, operands, by = _decoded(text, tensors)
    return [operands[name].new_empty(operands[name].shape) for name in by]


def _save(ctx: Any, inputs: tuple[str, list[Tensor]], output: list[Tensor]) -> None:
    ctx.text, tensors = inputs
    job, operands, ctx.by = _decoded(*inputs)
    ctx.job, ctx.dtypes = job, {name: x.dtype for name, x in operands.items()}
    ctx.mark_non_differentiable(*output[len(job.row.factors) :])
    ctx.save_for_backward(*(output[1:] if job.total else tensors))


def _differentiate(ctx: Any, upstream: list[Tensor]) -> tuple[None, list[Tensor | None]]:
    saved = list(ctx.saved_tensors)
    if ctx.job.total:
        found = [(x * upstream[0]).to(ctx.dtypes[n]) for n, x in zip(ctx.by, saved, strict=True)]
    else:
        found = _backward(ctx.text, saved, upstream[: len(ctx.job.row.factors)])
    gradients = dict(zip(ctx.by, found, strict=True))
    return None, [gradients.get(name) for name in ctx.dtypes]


_forward = torch.library.custom_op("xploss::linear", _compute_forward, mutates_args=())
_backward = torch.library.custom_op("xploss::linear_slopes", _compute_backward, mutates_args=())
_forward.register_fake(_blank_forward)
_backward.register_fake(_blank_backward)
_forward.register_autograd(_differentiate, setup_context=_save)
