"""Linear losses in eager torch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from xploss._backends.base import Backend
from xploss._backends.linear import portable
from xploss._backends.linear.sweep import Sweep
from xploss._backends.torch import gate
from xploss._backends.torch.memory import Memory
from xploss._core.call import Values
from xploss._core.linear import Job
from xploss._core.types import Array, Shape
from xploss._kernels.layout import dense_strides


class Products:
    """`xploss._backends.linear.sweep.Products`. Only eager calls may wait for a GPU."""

    def __init__(self, eager: bool) -> None:
        self.eager = eager

    def empty(self, shape: Shape, dtype: str, like: Array) -> Array:
        strides = dense_strides(shape, range(len(shape)))
        return Memory(like.device).allocator(tuple(shape), strides, dtype)()

    def project(self, x: Array, matrix: Array, bias: Array | None, out: Array) -> None:
        if bias is None:
            torch.mm(x, matrix.T, out=out)
        else:
            torch.addmm(bias, x, matrix.T, out=out)

    def add_product(self, total: Array, a: Array, b: Array, first: bool) -> None:
        beta = 0 if first else 1
        if a.dtype != total.dtype and total.is_cuda:
            torch.addmm(total, a, b, out_dtype=total.dtype, beta=beta, out=total)
        else:
            total.addmm_(a.to(total.dtype), b.to(total.dtype), beta=beta)

    def kept(self, mask: Array) -> Array | None:
        if mask.is_cpu or (self.eager and not torch.cuda.is_current_stream_capturing()):
            return mask.nonzero()[:, 0]
        return None


def swept(
    backend: Backend,
    job: Job,
    operands: Values,
    upstream: Sequence[Array] | None,
    by: Sequence[str],
    eager: bool,
) -> Sweep:
    """`upstream` has a scale for each token and output. A total needs none."""
    factors = None if upstream is None else dict(zip(job.row.factors, upstream, strict=False))
    hidden = operands["hidden"]
    with torch.no_grad(), torch.autocast(hidden.device.type, enabled=False):
        return Sweep(backend, Products(eager), job, operands, factors, by)


def _scaled(gradient: Array, scale: Array | None, dtype: Any) -> Array:
    """`gradient`, which is given up, times `scale`, rounded to `dtype` only after that."""
    if scale is None or (scale.is_cpu and scale.item() == 1):
        return gradient.to(dtype)
    if gradient.dtype == dtype:
        return gradient.mul_(scale)
    return torch.mul(gradient, scale, out=torch.empty_like(gradient, dtype=dtype))


class XplossLinear(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, backend: Backend, job: Job, operands: Values, by: tuple[str, ...], *_: Array
    ) -> Any:
        early = job.total and not gate.saving_is_hooked()
        sweep = swept(backend, job, operands, None, by if early else (), eager=True)
        ctx.tensors = [name for name, x in operands.items() if isinstance(x, Tensor)]
        ctx.save_for_backward(*(operands[name] for name in ctx.tensors))
        ctx.numbers = {name: x for name, x in operands.items() if name not in ctx.tensors}
        ctx.backend, ctx.job, ctx.by, ctx.gradients = backend, job, by, sweep.gradients
        ctx.mark_non_differentiable(*sweep.outputs[len(job.row.factors) :])
        return tuple(sweep.outputs)

    @staticmethod
    def backward(ctx: Any, *upstream: Array) -> tuple[Array, ...]:
        job, by, gradients, ctx.gradients = ctx.job, ctx.by, ctx.gradients, None
        operands = dict(zip(ctx.tensors, ctx.saved_tensors, strict=True)) | ctx.numbers
        upstream = upstream[: len(job.row.factors)]
        if not all(gate.is_plain_backward(x) for x in upstream):
            return *[None] * 4, *_by_autograd(ctx.backend, job, operands, by, upstream)
        gradients = (
            gradients or swept(ctx.backend, job, operands, upstream, by, eager=True).gradients
        )
        scale = upstream[0] if job.total else None
        return *[None] * 4, *(_scaled(gradients.pop(n), scale, operands[n].dtype) for n in by)


def _by_autograd(
    backend: Backend, job: Job, operands: Values, by: Sequence[str], upstream: Sequence[Array]
) -> Sequence[Array]:
    """Gradients that can be differentiated, batched or traced in their turn."""
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases keep apart two operands that are one tensor, or that depend on each other.
        inputs = {name: operands[name].view_as(operands[name]) for name in by}
        outputs = portable.run(backend, job, operands | inputs)[: len(upstream)]
        return tuple(torch.autograd.grad(outputs, [*inputs.values()], upstream, create_graph=again))


def eager(backend: Backend, job: Job, operands: Values, by: tuple[str, ...]) -> list[Array]:
    return list(XplossLinear.apply(backend, job, operands, by, *(operands[name] for name in by)))
