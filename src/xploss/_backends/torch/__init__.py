"""torch tensors."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import array_api_compat.torch
import torch

from xploss._backends.base import Backend, Pair
from xploss._backends.prepare import prepare
from xploss._backends.torch import gate
from xploss._core.call import Definition, Values
from xploss._core.engine import note
from xploss._core.types import Array, Value


class Torch(Backend):
    def owns(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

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

    def where(self, condition: Array, a: Value, b: Value) -> Array:
        return torch.where(condition, a, b)

    def sum(self, x: Array, axes: tuple[int, ...], keepdims: bool = False) -> Array:
        return x.sum(axes, keepdim=keepdims)

    def power_of_two(self, exponent: Array) -> Array:
        return torch.exp2(exponent)

    def gathers(self) -> bool:
        return not torch.compiler.is_compiling()  # a comparison fuses, and a scatter does not

    def quiet(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def evaluate(self, definition: Definition, arguments: Values) -> Array:
        call, operands = prepare(self, definition, arguments)
        if torch.compiler.is_compiling():
            return self.formula(call, operands)
        note(definition.name, "portable", "there are no kernels for torch")
        return self.checked(call, operands, self.formula(call, operands))

    def value_and_grad(self, function: Callable[[Array], Array], x: Array) -> Pair:
        if not self.owns(x) or not x.is_floating_point() or torch.is_inference_mode_enabled():
            return super().value_and_grad(function, x)
        if gate.transformation():
            value, pull_back = torch.func.vjp(function, x)
            return Pair(value, pull_back(torch.ones_like(value))[0])
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            value = function(x)
            return Pair(value.detach(), torch.autograd.grad(value, x, torch.ones_like(value))[0])


TORCH = Torch(array_api_compat.torch)
