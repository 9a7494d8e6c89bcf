"""Skips the checks for a call like an earlier one. They cost more than a small loss does."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from xploss._backends.prepare import check_number, prepare
from xploss._backends.scan import is_compiling
from xploss._core.call import Call, Definition, Values
from xploss._core.domains import SPECIAL

if TYPE_CHECKING:
    from xploss._backends.base import Backend

_PLAIN = frozenset({float, int, bool, str, tuple, type(None)})
_KNOWN: dict[Any, tuple[Any, dict[str, float]]] = {}


def signature(backend: Backend, arguments: Values, key: list[Any]) -> Any:
    """`key` and all that the checks and kernels depend on, or None if it is not that simple.

    It leaves out the value of a float, which may follow a schedule: see `recall`.
    """
    for name, x in arguments.items():
        if (kind := type(x)) not in _PLAIN:
            if not (layout := backend.layout(x)):
                return None
            key += name, layout
        elif kind is float or (kind is int and name == "denominator"):
            key += name, kind, x if x in SPECIAL else None
        elif kind is not tuple:
            key += name, kind, x
        elif name == "axis":
            key += name, repr(x)
        else:
            return None
    return tuple(key)


def recall(key: Any, definition: Definition, arguments: Values) -> Any:
    """What was remembered under a signature, once the floats are checked, or else None."""
    if (known := _KNOWN.get(key)) is None:
        return None
    found, floats = known
    for name, checked in floats.items():
        if (x := arguments[name]) != checked:
            check_number(definition, name, x)
    return found


def remember(key: Any, found: Any, operands: Values, given: Values) -> None:
    """Keep what was `found`, unless an argument had to be converted into its operand."""
    if key is not None and all(x is given[name] for name, x in operands.items()):
        if len(_KNOWN) >= 4096:
            _KNOWN.clear()
        _KNOWN[key] = found, {name: x for name, x in given.items() if type(x) is float}


def recalled(backend: Backend, definition: Definition, arguments: Values) -> tuple[Call, Values]:
    """What `prepare` returns."""
    if is_compiling(backend):
        return prepare(backend, definition, arguments)
    key = signature(backend, arguments, [backend, definition, backend.default_float()])
    if call := recall(key, definition, arguments):
        return call, {slot.name: arguments[slot.name] for slot in call.frame.slots}
    call, operands = prepare(backend, definition, arguments)
    remember(key, call, operands, arguments)
    return call, operands
