"""Calls inside ``torch.compile``.

Dynamo sees one operator, which spares it tracing and guarding all of xploss. That operator
expands to the formula, which Inductor fuses with its neighbours. On large CPU tensors it
expands to a pair of opaque operators instead, whose kernels are several times faster.
"""

import ast
import math
from operator import index
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, float64, ones

from xploss._backends import find
from xploss._backends.base import KERNEL_DTYPES
from xploss._backends.prepare import check_number, is_setting, prepare
from xploss._backends.torch import memory
from xploss._backends.torch.gate import compiles_plainly
from xploss._compiler.cache import digest
from xploss._core.call import Call, Definition, Values, Wanted
from xploss._core.registry import DEFINITIONS

_LARGE = 1 << 16
# torch caches compiled graphs by the operators' arguments, and cannot see their code.
VERSION = digest(Path(__file__).parents[2])


def as_tensor(number: float) -> Tensor:
    """A number for an operator. As a tensor, a new value needs no new graph."""
    return ones((), dtype=float64, device="cpu") * number


def emit(definition: Definition, arguments: Values) -> Tensor | None:
    """The operator's result, or None if Dynamo has to trace this call."""
    # Dynamo checks in Python, on every call, any object that it reached by two names. Hence no
    # module's attributes here, and no comparison of types.
    if not definition.registered or not compiles_plainly():
        return None
    names, tensors, settings = [], [], ""
    for name, x in arguments.items():
        if x is None or is_setting(definition, name, x) or name == "ignore_index":
            if not isinstance(x, str | int | tuple | None):
                return None
            if isinstance(x, int | tuple) and not isinstance(x, bool):
                # `index` pins a number that Dynamo made a symbol.
                x = index(x) if isinstance(x, int) else tuple(index(axis) for axis in x)
            settings += f"{name!r}: {x!r}, "
            continue
        if isinstance(x, int | float) and name != "mask" and name not in definition.data:
            check_number(definition, name, x)
            domain = definition.domains.get(name)
            if same := [n for n in (domain.special if domain else ()) if x == n]:
                settings += f"{name!r}: {same[0]}, "
                continue
            x = as_tensor(x)
        elif type(x).__name__ not in ("Tensor", "Parameter"):
            return None
        names.append(name)
        tensors.append(x)
    text = f"{VERSION!r}, {definition.registered!r}, {names!r}, {{{settings}}}"
    return _call(text, tensors)


def _prepared(text: str, tensors: list[Tensor]) -> tuple[Call, Values]:
    _, key, names, settings = ast.literal_eval(text)
    arguments = dict(zip(names, (x.resolve_neg() for x in tensors), strict=True)) | settings
    return prepare(find(tensors), DEFINITIONS[key], arguments)


def _expand(text: str, tensors: list[Tensor]) -> Tensor:
    backend, (call, operands) = find(tensors), _prepared(text, tensors)
    dense = call.frame.dense()
    readable = call.frame.fusable and all(
        x.device.type == "cpu"
        and backend.dtype_name(x) in KERNEL_DTYPES
        and (name in dense or not x.requires_grad)
        for name, x in operands.items()
        if isinstance(x, Tensor)
    )
    if readable and math.prod(call.frame.shape) >= _LARGE:
        return _value(text, tensors)
    return backend.formula(call, operands)


def _blank_value(text: str, tensors: list[Tensor], device: Any = None) -> Tensor:
    call, _ = _prepared(text, tensors)
    shape, options = call.frame.extent(call.frame.result), {"dtype": getattr(torch, call.dtype)}
    if len(shape) == tensors[0].ndim:
        return torch.empty_like(tensors[0], device=device, **options)
    return tensors[0].new_empty(shape, device=device, **options)


def _as_promised(x: Tensor, blank: Tensor) -> Tensor:
    """`x` with the strides that the compiler was told."""
    return x if x.stride() == blank.stride() else torch.empty_like(blank, device="cpu").copy_(x)


def _compute_value(text: str, tensors: list[Tensor]) -> Tensor:
    call, operands = _prepared(text, tensors)
    (value,) = memory.plan(call, Wanted(), operands).run(operands)
    return _as_promised(value, _blank_value(text, tensors, "meta")) if value.ndim else value


def _blank_slopes(text: str, tensors: list[Tensor], by: list[int], _: Tensor) -> list[Tensor]:
    return [torch.empty_like(tensors[i]) for i in by]


def _compute_slopes(
    text: str, tensors: list[Tensor], by: list[int], upstream: Tensor
) -> list[Tensor]:
    call, operands = _prepared(text, tensors)
    names = ast.literal_eval(text)[2]
    wanted = Wanted(False, tuple(names[i] for i in by), upstream=True)
    operands["upstream"] = upstream.resolve_neg()
    slopes = memory.plan(call, wanted, operands).run(operands)
    blanks = (torch.empty_like(tensors[i], device="meta") for i in by)
    return [_as_promised(x, blank) for x, blank in zip(slopes, blanks, strict=True)]


def _save(ctx: Any, inputs: tuple[str, list[Tensor]], output: Tensor) -> None:
    ctx.text, tensors = inputs
    ctx.by = [i for i, x in enumerate(tensors) if x.requires_grad]
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, upstream: Tensor) -> tuple[None, list[Tensor | None]]:
    tensors = list(ctx.saved_tensors)
    slopes = dict(zip(ctx.by, _slopes(ctx.text, tensors, ctx.by, upstream), strict=True))
    return None, [slopes.get(i) for i in range(len(tensors))]


_value = torch.library.custom_op("xploss::value", _compute_value, mutates_args=())
_slopes = torch.library.custom_op("xploss::slopes", _compute_slopes, mutates_args=())
_value.register_fake(_blank_value)
_slopes.register_fake(_blank_slopes)
_value.register_autograd(_backward, setup_context=_save)
torch.library.define("xploss::call", "(str text, Tensor[] tensors) -> Tensor")
torch.library.impl("xploss::call", "CompositeImplicitAutograd", _expand)
_call = torch.ops.xploss.call.default
