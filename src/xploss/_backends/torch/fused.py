"""Kernels under torch's autograd.

A scalar loss knows its gradient during the forward sweep, up to the factor that the backward
pass brings. So the forward kernel writes it, and backward hands it over.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

import torch

from xploss._backends.base import Backend
from xploss._backends.prepare import check_number
from xploss._backends.torch import gate, memory
from xploss._core.call import Call, Values, Wanted
from xploss._core.types import Array
from xploss._kernels.plan import Plan, getter

_SMALL = 1 << 18
"""Elements below which multiplying a CUDA gradient costs less than a kernel that may skip it."""


class Runner:
    """Runs one call on kernels, and later calls whose tensors have the same layout."""

    def __init__(self, backend: Backend, call: Call, operands: Values) -> None:
        self.backend, self.call = backend, call
        frame, first = call.frame, operands[call.frame.slots[0].name]
        self.names = list(operands)
        self.tensors = [slot.name for slot in frame.slots if slot.shape is not None]
        self.numbers = [slot.name for slot in frame.slots if slot.shape is None]
        self.bounded = [name for name in self.numbers if name in call.definition.domains]
        self.slopes = differentiated(operands)
        self.get_tensors, self.get_numbers = getter(self.tensors), getter(self.numbers)
        self.get_slopes = getter(self.slopes)
        self.on_cpu = memory.KERNELS[first.device.type][0] == "numba"
        self.is_scalar = not frame.extent(frame.result)
        bounded_tensors = call.definition.domains.keys() & self.tensors
        self.may_be_invalid = self.on_cpu and bool(bounded_tensors)
        # A 16-bit gradient must be rounded once, after the factor: it may be a loss scale.
        self.rescales = all(operands[name].dtype.itemsize > 2 for name in self.slopes) and (
            self.on_cpu or first.numel() < _SMALL
        )
        self.backward_plans: dict[Any, Plan] = {}
        self._plans: list[Plan | None] = [None, None]

    def forward(self, operands: Values, with_slopes: bool) -> Sequence[Array]:
        plan = self._plans[with_slopes]
        if plan is None:
            wanted = Wanted(slopes=self.slopes if with_slopes else ())
            own = {name: operands[name] for name in self.names}
            plan = self._plans[with_slopes] = memory.plan(self.call, wanted, own)
        results = plan.run(operands)
        if self.may_be_invalid:
            value = results[0] if self.is_scalar else results[0].sum()
            if math.isnan(value.item()):
                self.backend.diagnose(self.call, operands)
        return results

    def __call__(self, operands: Values) -> Array:
        for name in self.bounded:
            check_number(self.call.definition, name, operands[name])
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
        if plain and slopes:
            if runner.on_cpu and upstream.item() == 1:
                return None, *slopes
            if runner.rescales:
                return None, *[slope.mul_(upstream) for slope in slopes]

        call, wanted = runner.call, Wanted(False, runner.slopes, upstream=True)
        found = dict(zip(runner.tensors + runner.numbers, (*saved, *numbers), strict=True))
        operands = {name: found[name] for name in runner.names} | {"upstream": upstream}
        if not plain or upstream._is_zerotensor():
            return None, *runner.backend.derived(call, operands, wanted)
        operands["upstream"] = upstream.resolve_neg()
        guarded = bool(slopes) and not runner.on_cpu
        # A hook may have given the saved tensors other strides.
        key = guarded, *[(x.stride(), x.dtype) for x in (*saved, upstream)]
        if (plan := runner.backward_plans.get(key)) is None:
            plan = runner.backward_plans[key] = memory.plan(call, wanted, operands, guarded)
        return None, *plan.run(operands, into=slopes)


# `Function.apply` only adds support for torch.func, which the gate has ruled out.
_apply = super(torch.autograd.Function, XplossKernel).apply
