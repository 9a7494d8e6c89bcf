"""torch tensors."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import array_api_compat.torch
import numpy as np
import torch
from torch.compiler import is_compiling
from torch.utils.checkpoint import checkpoint

from xploss._backends import kernels
from xploss._backends.base import KERNEL_DTYPES
from xploss._backends.linear import portable
from xploss._backends.linear.sweep import Products
from xploss._backends.per_shard import Sharding, Work
from xploss._backends.prepare import prepare
from xploss._backends.recall import recall, remember, signature
from xploss._backends.torch import gate
from xploss._backends.torch import linear as chunked
from xploss._backends.torch.compiled import emit
from xploss._backends.torch.fused import Runner, differentiated, unserved
from xploss._backends.torch.memory import Memory, unavailable
from xploss._core.call import Call, Definition, Values, Wanted
from xploss._core.engine import STATE, note
from xploss._core.linear import HEAD_OPERANDS, Job
from xploss._core.types import Array, Value
from xploss._kernels.plan import View


class Torch(Sharding):
    sorts_between_kernels = True

    def owns(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def layout(self, x: Any) -> tuple[Any, ...] | None:
        if type(x) not in gate.PLAIN:
            return None
        try:
            return x.shape, x.stride(), x.dtype, x.device, x.requires_grad, x.is_neg()
        except RuntimeError:  # sparse or nested
            return None

    def default_float(self) -> str:
        return "float64" if torch.get_default_dtype() == torch.float64 else "float32"

    def device(self, array: Array) -> Any:
        return array.device

    def adopt(self, array: Array, anchor: Array) -> Array:
        if array.dtype.kind in "iu":
            array = array.astype("int64")
        return torch.from_numpy(array.copy()).to(anchor.device, non_blocking=True)

    def settle(self, function: str, name: str, array: Array, anchor: Array) -> Array:
        if array.layout != torch.strided or array.is_nested:
            raise TypeError(
                f"{function}: {name} is a sparse or nested tensor. Pass a dense one, "
                "from to_dense() or to_padded_tensor()."
            )
        if array.device == anchor.device:
            return array
        if array.ndim == 0 and array.device.type == "cpu":
            return array.to(anchor.device, non_blocking=True)
        raise ValueError(
            f"{function}: {name} is on {array.device}, but the first tensor is on "
            f"{anchor.device}. Pass {name}.to({str(anchor.device)!r})."
        )

    def readable(self, array: Array) -> bool:
        return bool(not gate.transformation() and array.is_cpu and type(array) in gate.PLAIN)

    def detach(self, x: Array) -> Array:
        return x.detach()

    def erf(self, xp: Any, x: Array) -> Array:
        return x.erf()

    def where(self, condition: Array, a: Value, b: Value) -> Array:
        return torch.where(condition, a, b)

    def sum(self, x: Array, axes: tuple[int, ...], keepdims: bool = False) -> Array:
        return x.sum(axes, keepdim=keepdims)

    def binade(self, size: Array) -> Array:
        return size.log2().floor().exp2()

    def aside(self, function: Callable[..., Array], arrays: list[Array]) -> Array:
        if not all(map(self.readable, arrays)):
            return super().aside(function, arrays)
        with np.errstate(all="ignore"):  # NumPy sorts several times faster
            return torch.from_numpy(function(np, *map(np.from_dlpack, arrays)).copy())

    def gathers(self, x: Array) -> bool:
        return not is_compiling()  # a comparison fuses, and a scatter does not

    def quiet(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def view(self, array: Array) -> View:
        return View(self.dtype_name(array), tuple(array.shape), array.stride())

    def memory(self, device: Any) -> Memory:
        return Memory(device)

    def _obstacle(self, call: Call, operands: Values) -> str:
        """Why a kernel may not read these tensors, or "" if it may."""
        if reason := gate.transformation() or self.obstacle(call):
            return reason
        for name, x in operands.items():
            if not isinstance(x, torch.Tensor):
                continue
            if type(x) not in gate.PLAIN:
                return f"{name} is a {type(x).__name__}"
            if self.dtype_name(x) not in KERNEL_DTYPES or x.is_neg() or x._is_zerotensor():
                return f"the kernels do not read {name}'s format"
        return unavailable(operands[call.frame.slots[0].name].device.type)

    def _route(self, call: Call, operands: Values, differentiable: Collection[str]) -> bool:
        """Whether a kernel runs the call, given the operands that it can give gradients for."""
        if reason := self._obstacle(call, operands) or unserved(operands, differentiable):
            note(call.definition.name, "portable", reason)
            return False
        kind = operands[call.frame.slots[0].name].device.type
        note(
            call.definition.name, kernels.DEVICES[kind][0], f"the tensors are plain {kind} tensors"
        )
        return True

    def evaluate(self, definition: Definition, arguments: Values) -> Array:
        if is_compiling():
            key, result = None, emit(definition, arguments)
            if result is not None:
                return result
        else:
            key = _key(definition, arguments)
            if runner := recall(key, definition, arguments):
                return runner(arguments)

        call, operands = prepare(self, definition, arguments)
        if gate.is_sharded(operands):
            return _sharded().evaluate(call, operands)
        if is_compiling():
            return self.formula(call, operands)
        if not self._route(call, operands, call.frame.dense()):
            return self.checked(call, operands, self.formula(call, operands))
        runner = Runner(self, call, operands)
        remember(key, runner, operands, arguments)
        return runner(operands)

    def outputs(self, call: Call, operands: Values, wanted: Wanted) -> list[Array]:
        if gate.is_sharded(operands):
            return list(_sharded().outputs(call, operands, wanted))
        broadcast = set(wanted.slopes) - call.frame.dense()
        if is_compiling() or broadcast or not self._route(call, operands, ()):
            return self.derived(call, operands, wanted)
        return list(kernels.linked(self, call, wanted, operands)(operands))

    def value_and_grad(
        self, function: Callable[..., Array], arrays: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        if not all(self.owns(x) and x.is_floating_point() for x in arrays):
            return super().value_and_grad(function, arrays)
        if gate.transformation():
            value, pull_back = torch.func.vjp(function, *arrays)
            return value, pull_back(torch.ones_like(value))
        if torch.is_inference_mode_enabled():
            return super().value_and_grad(function, arrays)
        with torch.enable_grad():
            arrays = [x.detach().requires_grad_() for x in arrays]
            value = function(*arrays)
            return value.detach(), torch.autograd.grad(value, arrays, torch.ones_like(value))

    def per_shard(self, work: Work, operands: Values) -> list[Array]:
        if gate.is_sharded(operands):
            return list(_sharded().per_shard(self, work, operands))
        return work.run(self, operands, None)

    def on_cpu(self, array: Array) -> bool:
        return bool(array.is_cpu)

    def product_dtype(self, arrays: Sequence[Array], working: str) -> str:
        kind, names = arrays[0].device.type, {self.dtype_name(x) for x in arrays}
        if working == "float32" and kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind):
            return str(torch.get_autocast_dtype(kind)).removeprefix("torch.")
        return names.pop() if names in ({"float16"}, {"bfloat16"}) else working

    def recomputed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if gate.transformation() or not torch.is_grad_enabled():
            return function
        return partial(checkpoint, function, use_reentrant=False, preserve_rng_state=False)

    def linear(self, job: Job, operands: Values) -> list[Array]:
        by, tensors = differentiated(operands), [x for x in operands.values() if self.owns(x)]
        reason = unserved(operands, HEAD_OPERANDS)
        if not reason and any(type(x) not in gate.PLAIN or x.is_meta for x in tensors):
            reason = "the tensors are not plain ones"
        if is_compiling():
            run = chunked.compiled if not reason and gate.compiles_plainly() else None
            return run(job, operands, by) if run else portable.run(self, job, operands)
        if reason := reason or gate.transformation() or self.refusal():
            note(job.name, "portable", reason)
            return portable.run(self, job, operands)
        return chunked.eager(self, job, operands, by)

    def products(self) -> Products:
        return chunked.Products(eager=True)


TORCH = Torch(array_api_compat.torch)


def _sharded() -> Any:
    from xploss._backends.torch import sharded  # slow to import, and built on this module

    return sharded


def _key(definition: Definition, arguments: Values) -> Any:
    engine, routes = STATE.get()
    if routes is not None or gate.transformation():
        return None
    modes = [definition, engine, torch.is_grad_enabled(), torch.get_default_dtype()]
    return signature(TORCH, arguments, modes)
