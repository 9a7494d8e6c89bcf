"""Calls inside ``torch.compile``.

Dynamo sees one operator, which spares it tracing and guarding all of xploss. That operator
expands to the formula, which Inductor fuses with its neighbours. On large CPU tensors it
expands to an opaque operator instead, whose kernels are several times faster.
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
    if not readable or math.prod(call.frame.shape) < _LARGE:
        return backend.formula(call, operands)
    by = [i for i, x in enumerate(tensors) if x.requires_grad and torch.is_grad_enabled()]
    # A 16-bit gradient must be rounded once, after its factor is known.
    early = not call.frame.extent(call.frame.result) and all(tensors[i].itemsize > 2 for i in by)
    return _Swept.apply(text, by, early, *tensors)


class _Swept(torch.autograd.Function):  # type: ignore[misc]
    """With `early`, the forward sweep writes the gradient, as in eager mode."""

    @staticmethod
    def forward(ctx: Any, text: str, by: list[int], early: bool, *tensors: Tensor) -> Tensor:
        value, *slopes = _sweep(text, tensors, by if early else [], None)
        ctx.save_for_backward(*(slopes if early else tensors))
        ctx.state = text, by, early, len(tensors)
        return value

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (text, by, early, count), saved = ctx.state, ctx.saved_tensors
        found = [x * upstream for x in saved] if early else _sweep(text, saved, by, upstream)
        slopes = dict(zip(by, found, strict=True))
        return None, None, None, *[slopes.get(i) for i in range(count)]


def _blanks(
    text: str, tensors: list[Tensor], by: list[int], upstream: Tensor | None, device: Any = None
) -> list[Tensor]:
    """The value unless there is an `upstream`, then the slopes."""
    slopes = [torch.empty_like(tensors[i], device=device) for i in by]
    if upstream is not None:
        return slopes
    call = _prepared(text, tensors)[0]
    shape, options = call.frame.extent(call.frame.result), {"dtype": getattr(torch, call.dtype)}
    if len(shape) == tensors[0].ndim:
        return [torch.empty_like(tensors[0], device=device, **options), *slopes]
    return [tensors[0].new_empty(shape, device=device, **options), *slopes]


def _link(text: str, tensors: list[Tensor], by: list[int], upstream: Tensor | None) -> Any:
    call, operands, names = _prepared(text, tensors)
    wanted = Wanted(upstream is None, tuple(names[i] for i in by), upstream is not None)
    numbers = {name: x for name, x in operands.items() if name not in names}
    run = kernels.linked(find(tensors), call, wanted, operands | {"upstream": upstream})
    return run, names, numbers, _blanks(text, tensors, by, upstream, "meta")


def _compute(
    text: str, tensors: list[Tensor], by: list[int], upstream: Tensor | None
) -> list[Tensor]:
    given = tensors if upstream is None else [*tensors, upstream]
    key = text, *by, torch.get_default_dtype(), *[(x.shape, x.stride(), x.dtype) for x in given]
    if (known := _LINKED.get(key)) is None:
        if len(_LINKED) >= 1024:
            _LINKED.clear()
        known = _LINKED[key] = _link(text, tensors, by, upstream)
    run, names, numbers, blanks = known
    found = run(dict(zip(names, tensors, strict=True), upstream=upstream, **numbers))
    return [  # with the strides that the compiler was told
        x if x.stride() == blank.stride() else torch.empty_like(blank, device="cpu").copy_(x)
        for x, blank in zip(found, blanks, strict=True)
    ]


_LINKED: dict[Any, Any] = {}
_SCHEMA = "(str text, Tensor[] tensors, int[] by, Tensor? upstream) -> Tensor[]"
torch.library.define("xploss::sweep", _SCHEMA)
torch.library.impl("xploss::sweep", "cpu", _compute)
torch.library.register_fake("xploss::sweep", _blanks)
torch.library.define("xploss::call", "(str text, Tensor[] tensors) -> Tensor")
torch.library.impl("xploss::call", "CompositeImplicitAutograd", _expand)
_sweep, _call = torch.ops.xploss.sweep.default, torch.ops.xploss.call.default
