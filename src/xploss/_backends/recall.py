"""`prepare`, skipped for a call like an earlier one. It costs more than a small loss does."""

from typing import Any

from xploss._backends.base import Backend
from xploss._backends.prepare import prepare
from xploss._backends.scan import is_compiling
from xploss._core.call import Call, Definition, Values

_CALLS: dict[Any, Call] = {}


def recalled(backend: Backend, definition: Definition, arguments: Values) -> tuple[Call, Values]:
    key = None if is_compiling(backend) else _signature(backend, definition, arguments)
    if key is not None and (call := _CALLS.get(key)) is not None:
        return call, {slot.name: arguments[slot.name] for slot in call.frame.slots}
    call, operands = prepare(backend, definition, arguments)
    if key is not None and all(x is arguments[name] for name, x in operands.items()):
        if len(_CALLS) >= 1024:
            _CALLS.clear()
        _CALLS[key] = call
    return call, operands


def _signature(backend: Backend, definition: Definition, arguments: Values) -> Any:
    """All that the checks depend on, or None if it is not that simple."""
    if backend.name not in ("numpy", "torch"):
        return None
    key = [backend, definition, backend.default_float()]
    for name, x in arguments.items():
        kind = type(x)
        if x is None or kind in (str, int, float, bool):
            key += name, kind, x
        elif not backend.owns(x):
            return None
        elif backend.name == "numpy":
            key += name, x.shape, x.dtype
        elif kind.__name__ not in ("Tensor", "Parameter") or x.is_nested:
            return None
        else:
            key += name, x.shape, x.dtype, x.device, x.layout
    return tuple(key)
