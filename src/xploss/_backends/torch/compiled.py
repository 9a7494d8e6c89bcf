"""Calls inside ``torch.compile``.

Dynamo sees one operator, which spares it tracing and guarding all of xploss. That operator
expands to the formula, which Inductor fuses with its neighbours. On large CPU tensors it
expands to a pair of opaque operators instead, whose kernels are several times faster.
"""

import ast
import math
from collections.abc import Sequence
from operator import index
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, float64, ones
from torch.autograd.function import once_differentiable

from xploss._backends import find, kernels
from xploss._backends.base import KERNEL_DTYPES
from xploss._backends.prepare import check_number, is_setting, prepare
from xploss._backends.torch.fused import scaled
from xploss._backends.torch.gate import compiles_plainly
from xploss._compiler.cache import digest
from xploss._core.call import Call, Definition, Values, Wanted
from xploss._core.registry import DEFINITIONS

_LARGE = 1 << 16
"""Elements from which a kernel makes up for its operator. With a gradient, a 16th as many do."""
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


def _prepared(text: str, tensors: Sequence[Tensor]) -> tuple[Call, Values, list[str]]:
    """The call, its operands, and the name of each tensor."""
    _, key, names, settings = ast.literal_eval(text)
    arguments = dict(zip(names, tensors, strict=True)) | settings
    return *prepare(find(tensors), DEFINITIONS[key], arguments), names


def _expand(text: str, tensors: list[Tensor]) -> Tensor:
    tensors = [x.resolve_neg() for x in tensors]
    backend, (call, operands, _) = find(tensors), _prepared(text, tensors)
    dense = call.frame.dense()
    readable = all(
        x.device.type == "cpu"
        and backend.dtype_name(x) in KERNEL_DTYPES
        and (name in dense or not x.requires_grad)
        for name, x in operands.items()
        if isinstance(x, Tensor)
    )
    by = [i for i, x in enumerate(tensors) if x.requires_grad and torch.is_grad_enabled()]
    if not readable or math.prod(call.frame.shape) < (_LARGE // 16 if by else _LARGE):
        return backend.formula(call, operands)
    return _Swept.apply(text, by, *tensors) if by else _value(text, tensors, by)[0]


class _Swept(torch.autograd.Function):  # type: ignore[misc]
    """A scalar's forward sweep writes its gradient too, as in eager mode.

    An operator may not return its input, so the gradient passes the compiler by: it hangs on
    the storage of a *ticket*, and is computed again if the ticket has lost it.
    """

    @staticmethod
    def forward(ctx: Any, text: str, by: list[int], *tensors: Tensor) -> Tensor:
        value, ticket = _value(text, tensors, by)
        ctx.save_for_backward(ticket, *tensors)
        ctx.text, ctx.by = text, by
        return value

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        ticket, *tensors = ctx.saved_tensors
        found = _slopes(ctx.text, tensors, ctx.by, upstream.resolve_neg(), ticket)
        slopes = dict(zip(ctx.by, found, strict=True))
        return None, None, *[slopes.get(i) for i in range(len(tensors))]


def _blank_value(text: str, tensors: list[Tensor], by: list[int]) -> list[Tensor]:
    """The value, and a ticket if there is anything to differentiate `by`."""
    call, first = _prepared(text, tensors)[0], tensors[0]
    shape, dtype = call.frame.extent(call.frame.result), getattr(torch, call.dtype)
    like = len(shape) == first.ndim
    value = torch.empty_like(first, dtype=dtype) if like else first.new_empty(shape, dtype=dtype)
    return [value, first.new_empty(1)] if by else [value]


def _blank_slopes(text: str, tensors: list[Tensor], by: list[int], *_: Any) -> list[Tensor]:
    return [torch.empty_like(tensors[i]) for i in by]


def _link(text: str, tensors: list[Tensor], by: list[int], upstream: Tensor | None) -> Any:
    call, operands, names = _prepared(text, tensors)
    forward = upstream is None
    by = [] if forward and call.frame.extent(call.frame.result) else by
    wanted = Wanted(forward, tuple(names[i] for i in by), not forward)
    numbers = {name: x for name, x in operands.items() if name not in names}
    run = kernels.linked(find(tensors), call, wanted, operands | {"upstream": upstream})
    blanks = _blank_value(text, tensors, [])[:forward] + _blank_slopes(text, tensors, by)
    return run, names, numbers, [blank.stride() for blank in blanks]


def _sweep(text: str, tensors: list[Tensor], by: list[int], upstream: Any = None) -> list[Tensor]:
    """The slopes, after the value unless there is an `upstream`."""
    given = tensors if upstream is None else [*tensors, upstream]
    key = text, *by, torch.get_default_dtype(), *[(x.shape, x.stride(), x.dtype) for x in given]
    if (known := _LINKED.get(key)) is None:
        if len(_LINKED) >= 1024:
            _LINKED.clear()
        known = _LINKED[key] = _link(text, tensors, by, upstream)
    run, names, numbers, promised = known
    found = run(dict(zip(names, tensors, strict=True), upstream=upstream, **numbers))
    return [
        x if x.stride() == strides else x.new_empty_strided(x.shape, strides).copy_(x)
        for x, strides in zip(found, promised, strict=True)
    ]


def _compute_value(text: str, tensors: list[Tensor], by: list[int]) -> list[Tensor]:
    value, *slopes = _sweep(text, tensors, by)
    if not by:
        return [value]
    ticket = tensors[0].new_empty(1)
    ticket.untyped_storage().slopes = slopes
    return [value, ticket]


def _compute_slopes(
    text: str, tensors: list[Tensor], by: list[int], upstream: Tensor, ticket: Tensor
) -> list[Tensor]:
    slopes = vars(ticket.untyped_storage()).pop("slopes", None)
    return scaled(slopes, upstream, True) or _sweep(text, tensors, by, upstream)


_LINKED: dict[Any, Any] = {}


def _operator(name: str, more: str, compute: Any, blank: Any) -> Any:
    schema = f"(str text, Tensor[] tensors, int[] by{more}) -> Tensor[]"
    torch.library.define(f"xploss::{name}", schema)
    torch.library.impl(f"xploss::{name}", "cpu", compute)
    torch.library.register_fake(f"xploss::{name}", blank)
    return getattr(torch.ops.xploss, name).default


_value = _operator("value", "", _compute_value, _blank_value)
_slopes = _operator("slopes", ", Tensor upstream, Tensor ticket", _compute_slopes, _blank_slopes)
torch.library.define("xploss::call", "(str text, Tensor[] tensors) -> Tensor")
torch.library.impl("xploss::call", "CompositeImplicitAutograd", _expand)
_call = torch.ops.xploss.call.default
