"""Kernels under torch's autograd.

A scalar loss knows its gradient during the forward sweep, up to the factor that the backward
pass brings. So the forward kernel writes it, and backward hands it over.
"""

from collections.abc import Collection, Sequence
from typing import Any

import torch

from xploss._backends import kernels
from xploss._backends.base import Backend
from xploss._backends.torch import gate
from xploss._core.call import Call, Values, Wanted
from xploss._core.types import Array
from xploss._kernels.plan import Run, getter

_SMALL = 1 << 18
"""Elements below which multiplying a CUDA gradient costs less than a kernel that may skip it."""


class Runner:
    """Runs one call on kernels, and later calls whose tensors have the same layout."""

    def __init__(self, backend: Backend, call: Call, operands: Values) -> None:
        self.backend, self.call = backend, call
        frame, first = call.frame, operands[call.frame.slots[0].name]
        self.tensors = [slot.name for slot in frame.slots if slot.shape is not None]
        self.numbers = [slot.name for slot in frame.slots if slot.shape is None]
        self.slopes = differentiated(operands)
        self.get_tensors, self.get_numbers = getter(self.tensors), getter(self.numbers)
        self.get_slopes = getter(self.slopes)
        self.on_cpu = kernels.DEVICES[first.device.type][0] == "numba"
        self.is_scalar = not frame.extent(frame.result)
        self.backwards: dict[Any, Run] = {}
        self._forwards: list[Run | None] = [None, None]

    def forward(self, operands: Values, with_slopes: bool) -> Sequence[Array]:
        if (run := self._forwards[with_slopes]) is None:
            link = kernels.checking if self.on_cpu else kernels.linked
            wanted = Wanted(slopes=self.slopes if with_slopes else ())
            run = self._forwards[with_slopes] = link(self.backend, self.call, wanted, operands)
        return run(operands)

    def __call__(self, operands: Values) -> Array:
        if not self.slopes:
            return self.forward(operands, False)[0]
        return _apply((self, operands), *self.get_slopes(operands))


def differentiated(operands: Values) -> tuple[str, ...]:
    """The operands that autograd wants a gradient for."""
    if not torch.is_grad_enabled():
        return ()
    return tuple(k for k, x in operands.items() if isinstance(x, torch.Tensor) and x.requires_grad)


def unserved(operands: Values, differentiable: Collection[str]) -> str:
    """Why a kernel that gives only these gradients will not do, or "" if it will."""
    others = [name for name in differentiated(operands) if name not in differentiable]
    return f"{others[0]} requires a gradient" if others else ""


def scaled(slopes: Any, upstream: Array, on_cpu: bool) -> list[Array] | None:
    """The forward sweep's gradients times `upstream`, or None if a kernel has to find them."""
    if not slopes or (on_cpu and upstream.item() == 1):
        return slopes  # type: ignore[no-any-return]
    # A 16-bit gradient must be rounded once, after the factor: it may be a loss scale.
    if all(x.itemsize > 2 for x in slopes) and (on_cpu or slopes[0].numel() < _SMALL):
        return [slope.mul_(upstream) for slope in slopes]
    return None


class XplossKernel(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, job: tuple[Runner, Values], *_: Array) -> Array:
        runner, operands = job
        # A gradient kept here would outlive a checkpoint, so leave it to backward under one.
        value, *slopes = runner.forward(operands, runner.is_scalar and not gate.saving_is_hooked())
        ctx.save_for_backward(*runner.get_tensors(operands))
        ctx.state = runner, runner.get_numbers(operands), slopes
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Array) -> tuple[Array, ...]:
        saved = ctx.saved_tensors
        runner, numbers, slopes = ctx.state
        ctx.state = runner, numbers, None  # autograd takes the buffers over: never give them twice
        plain = gate.is_plain_backward(upstream)
        if plain and (found := scaled(slopes, upstream, runner.on_cpu)):
            return None, *found

        call, wanted = runner.call, Wanted(False, runner.slopes, upstream=True)
        operands = dict(zip(runner.tensors + runner.numbers, (*saved, *numbers), strict=True))
        operands["upstream"] = upstream
        if not plain or upstream._is_zerotensor():
            return None, *runner.backend.derived(call, operands, wanted)
        operands["upstream"] = upstream.resolve_neg()
        guarded = bool(slopes) and not runner.on_cpu
        # A hook may have given the saved tensors other strides.
        key = guarded, *[(x.stride(), x.dtype) for x in (*saved, upstream)]
        if (run := runner.backwards.get(key)) is None:
            run = kernels.linked(runner.backend, call, wanted, operands, guarded)
            runner.backwards[key] = run
        return None, *run(operands, slopes)


# `Function.apply` only adds support for torch.func, which the gate has ruled out.
_apply = super(torch.autograd.Function, XplossKernel).apply
