"""Turns what the caller passed into one backend's arrays and a checked `Call`."""

from __future__ import annotations

import difflib
from typing import TYPE_CHECKING, Any

import numpy as np
from array_api_compat import is_array_api_obj

from xploss._core.call import SETTINGS, Call, Definition, Kind, Values
from xploss._core.types import Array

if TYPE_CHECKING:
    from xploss._backends.base import Backend


def prepare(backend: Backend, definition: Definition, arguments: Values) -> tuple[Call, Values]:
    """The call, and its operands in the order of its slots."""
    function, data = definition.name, definition.data
    settings: Values = {}
    operands: Values = {}
    for name, value in arguments.items():
        if name not in data and name not in definition.keywords:
            raise _unknown(definition, name)
        if is_setting(definition, name, value):
            settings[name] = value
        elif name in data or (name == "mask" and value is not None):
            operands[name] = value
        elif isinstance(value, int | float | np.integer | np.floating):
            operands[name] = value.item() if isinstance(value, np.generic) else value
            check_number(definition, name, operands[name])
        elif value is not None:
            operands[name] = value
        elif definition.keywords[name] is not None and name != "ignore_index":
            raise TypeError(f"{function}: {name} is None. Pass a number, or leave it out.")

    anchor = next((value for value in operands.values() if backend.owns(value)), None)
    kinds: dict[str, Kind] = {}
    dtype, counts_labels = "", False
    for name, value in operands.items():
        if name not in data and name != "mask" and isinstance(value, int | float):
            kinds[name] = "real" if isinstance(value, float) else "index"
            continue
        native = backend.owns(value)
        array = value if native else to_numpy(function, name, value, backend)
        own = backend.dtype_name(array) if native else array.dtype.name
        kinds[name] = kind_of(function, name, own)
        if not dtype:
            counts_labels = name == "target" and kinds[name] != "real"  # then the weights decide
            weak = not native and not hasattr(value, "dtype")
            wide = weak or own in ("int32", "int64", "uint32", "uint64")
            dtype = backend.default_float() if wide else backend.precision(own)
        elif native and own == "float64" and (name in data or counts_labels):
            dtype = own
        if native:
            operands[name] = backend.settle(function, name, array, anchor)
        else:
            keeps_dtype = kinds[name] != "real" or (anchor is None and hasattr(value, "dtype"))
            operands[name] = backend.adopt(array if keeps_dtype else array.astype(dtype), anchor)

    frame = definition.arrange(operands, kinds, settings)
    return Call(definition, frame, dtype), {s.name: operands[s.name] for s in frame.slots}


def is_setting(definition: Definition, name: str, value: Any) -> bool:
    if name == "multioutput":
        return isinstance(value, str)
    return name in SETTINGS or isinstance(definition.keywords.get(name), bool | str)


def check_number(definition: Definition, name: str, value: float) -> None:
    domain = definition.domains.get(name)
    if domain is not None and (domain.excludes(value) or value != value):
        raise ValueError(
            f"{definition.name}: {name} is {value}, but must be {domain.text}. {domain.advice}"
        )


def _unknown(definition: Definition, name: str) -> TypeError:
    close = difflib.get_close_matches(name, definition.keywords, 1)
    advice = f"Did you mean {close[0]}?" if close else f"It takes {', '.join(definition.keywords)}."
    return TypeError(f"{definition.name}: there is no keyword {name!r}. {advice}")


def to_numpy(function: str, name: str, value: Any, backend: Backend) -> Array:
    if isinstance(value, np.ndarray) and hasattr(value, "filled"):
        raise TypeError(
            f"{function}: {name} is a NumPy masked array, whose mask would be lost. "
            f"Pass {name}.data, with mask=~np.ma.getmaskarray({name})."
        )
    if not isinstance(value, np.ndarray | np.generic | list | tuple) and is_array_api_obj(value):
        library = type(value).__module__.partition(".")[0].removesuffix("lib")
        raise TypeError(
            f"{function}: {name} comes from {library}, but another argument comes from "
            f"{backend.name}. Convert one of them, so that both come from one library."
        )
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(
            f"{function}: {name} is a ragged {type(value).__name__}. "
            "Pad it to one shape, and pass mask= to drop the padding."
        ) from error


def kind_of(function: str, name: str, dtype: str) -> Kind:
    if dtype == "bool":
        return "flag"
    if dtype.startswith(("int", "uint")):
        return "index"
    if dtype.startswith(("float", "bfloat")):
        return "real"
    raise TypeError(
        f"{function}: {name} has dtype {dtype}. Pass real numbers: floats, integers or booleans."
    )
