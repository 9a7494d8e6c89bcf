"""Users' own losses, on the pattern that the built-in ones use."""

import hashlib
import inspect
import secrets
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, overload

from xploss._backends.numpy import NUMPY
from xploss._backends.prepare import prepare
from xploss._compiler.graph import Node, listing
from xploss._compiler.record import record
from xploss._core.call import SETTINGS, Values, Wanted
from xploss._core.domains import ANYTHING, Domain
from xploss._core.registry import DEFINITIONS, spell_out
from xploss._core.standard import Standard
from xploss._core.types import Array, Namespace, Value
from xploss._patterns import Elementwise
from xploss._patterns.pattern import DATA

Function = Callable[..., Any]
Ranges = Mapping[str, tuple[float, float]]


def _options(formula: Function) -> Values:
    """The formula's own options, with their defaults."""
    name, parameters = formula.__name__, list(inspect.signature(formula).parameters.values())
    named = all(p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters)
    if not named or len(parameters) < 3 or parameters[2].default is not parameters[2].empty:
        raise TypeError(
            f"elementwise_loss: {name} takes {inspect.signature(formula)}. Write it as "
            f"{name}(xp, prediction, target), followed by any options, each with its name."
        )
    for option in parameters[3:]:
        if option.name in (*DATA, *Elementwise.shared, *SETTINGS, "upstream"):
            raise TypeError(
                f"elementwise_loss: {name} has an option named {option.name}, which xploss "
                "keeps for itself. Leave it out, or rename it."
            )
    return {p.name: p.default for p in parameters[3:]}


def _domains(name: str, ranges: Ranges, options: Values) -> dict[str, Domain]:
    for argument, (low, high) in ranges.items():
        if argument not in (*DATA, *options) or not low < high:
            raise ValueError(
                f"elementwise_loss: domains has {argument!r}: {(low, high)}. Give a rising pair "
                f"for any of {name}'s arguments: {', '.join((*DATA, *options))}."
            )
    return {key: Domain(f"from {low} to {high}", low, high) for key, (low, high) in ranges.items()}


def _run(formula: Function, xp: Namespace, *data: Value, **options: Value) -> Value:
    result = formula(Standard(xp), *data, **options)
    if isinstance(data[0], Node) and getattr(result, "kind", None) != "real":
        found = "a comparison" if isinstance(result, Node) else repr(result)
        raise TypeError(f"It returned {found}. Return the loss of each element.")
    return result


def _fingerprint(definition: Elementwise) -> str:
    """Records the formula, which finds at once what no kernel could follow."""
    arguments = {
        name: definition.domains.get(name, ANYTHING).harmless
        for name in (*DATA, *definition.options)
        if not isinstance(definition.options.get(name), bool | str)
    }
    call, _ = prepare(NUMPY, definition, arguments)
    try:
        outputs = record(call, Wanted(slopes=("prediction",))).outputs
    except (TypeError, AttributeError) as error:
        raise TypeError(
            f"elementwise_loss: xploss cannot follow {definition.name}. {error} A formula uses "
            "Python's operators and the functions of xp, not those of math, NumPy or a framework."
        ) from error
    text = listing([output.node for output in outputs])
    if any(isinstance(default, bool | str | None) for default in definition.options.values()):
        text += (
            secrets.token_hex()
        )  # the graph shows only one branch, so no other process may match
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@overload
def elementwise_loss(formula: Function, /) -> Function: ...
@overload
def elementwise_loss(*, domains: Ranges) -> Callable[[Function], Function]: ...
def elementwise_loss(
    formula: Function | None = None, /, *, domains: Ranges | None = None
) -> Function:
    """Turn ``formula(xp, prediction, target, **options)`` into a loss like the built-in ones.

    The formula gives the loss of each element, with Python's operators and the element-wise
    functions of the array API on `xp`. The loss gains every shared keyword, backend, kernel
    and derivative, and serves `tally` and `xploss.boosting`.

    Numeric options arrive as arrays, so they may vary by entry or be learnt. The formula may
    use ``if`` on an option that is None, or whose default is a boolean or a string.

    Parameters
    ----------
    domains
        For any argument, its lowest and highest valid value, such as ``(0, math.inf)``.

    Examples
    --------
    >>> import numpy as np
    >>> @elementwise_loss
    ... def cauchy(xp, prediction, target, scale=1.0):
    ...     return xp.log1p(((prediction - target) / scale) ** 2)
    >>> cauchy(np.array([0.0, 2.0]), np.zeros(2), scale=2.0, reduction="none")
    array([0.        , 0.69314718])
    """
    if formula is None:
        return partial(elementwise_loss, domains=domains)
    if not inspect.isfunction(formula):
        raise TypeError(f"elementwise_loss: formula is {formula!r}. Pass a def or a lambda.")
    name, options = formula.__name__, _options(formula)
    definition = Elementwise(name, partial(_run, formula), options)
    definition.domains = _domains(name, domains or {}, options)
    # torch keeps compiled graphs on disk by this key, so it has to change with the formula.
    definition.registered = f"{name}-{_fingerprint(definition)}"
    while DEFINITIONS.setdefault(definition.registered, definition) is not definition:
        definition.registered += "+"
    empty = inspect.Parameter.empty
    defaults = {key: default for key, default in options.items() if default is not empty}
    required = tuple(key for key in options if key not in defaults)

    def loss(prediction: Array, target: Array, **keywords: Any) -> Array:
        for key in required:
            if key not in keywords:
                raise TypeError(f"{name}: {key} has no default. Pass {key}= by keyword.")
        return definition(prediction, target, {**defaults, **keywords})

    for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(loss, attribute, getattr(formula, attribute))
    return spell_out(definition)(loss)
