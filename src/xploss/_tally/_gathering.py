"""From a call of a loss or score to its label and summary."""

import inspect
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from xploss._backends import evaluate, find, summaries
from xploss._backends.base import Backend
from xploss._core.call import Values, streams
from xploss._core.statistics import Mean, Shrunk, Sum, Total, leaves
from xploss._core.types import Array
from xploss._patterns import Score
from xploss._tally._label import ARRAY, LOSSES, Label
from xploss.scores._report import REPORT, regression_report

_PER_CALL = ("weight", "mask", "denominator", "memory_budget", "class_axis", "feature_axis")
"""Keywords that may differ between the parts of one tally."""
_KINDS: dict[Any, str] = {state: kind for kind, state in LOSSES.items()}
_signature = lru_cache(maxsize=1024)(inspect.signature)


def together(*arrays: Array) -> tuple[Backend, list[Array]]:
    """`arrays` in one library, on one device, and in the wider of their precisions."""
    backend = find(arrays)
    anchor = next((x for x in arrays if backend.owns(x)), None)
    moved = []
    for x in arrays:
        if isinstance(x, np.ndarray | np.generic):
            moved.append(backend.adopt(np.asarray(x), anchor))
        elif backend.owns(x):
            moved.append(backend.settle("tally", "a tally", x, anchor))
        else:
            raise TypeError(
                f"tally: one holds {backend.name} arrays, and another {find([x]).name} arrays. "
                "Convert one with Tally.from_arrays(other.to_arrays())."
            )
    dtype = backend.xp.result_type(*(x.dtype for x in moved))
    return backend, [x if x.dtype == dtype else backend.xp.astype(x, dtype) for x in moved]


def _options(definition: Any, signature: inspect.Signature, arguments: Values) -> Values:
    options = {}
    for name, x in sorted(arguments.items()):
        if name in _PER_CALL or name in definition.data or name not in signature.parameters:
            continue
        default = signature.parameters[name].default
        if name == "axis" and x is not None:
            x = tuple(sorted(np.ravel(x).tolist()))
        elif not isinstance(
            x := x.item() if isinstance(x, np.generic) else x, int | float | str | None
        ):
            x = default if default is None or callable(x) else ARRAY
        if x != default:
            options[name] = x
    return options


def _in_sweeps(
    definition: Any, function: Callable[..., Array], arguments: Values
) -> tuple[Any, Array]:
    """The statistic's type and summary, for a loss that has no graph to gather with."""
    if arguments["reduction"] != "mean" or arguments["denominator"] is not None:
        backend, (total,) = together(function(**arguments))
        return Total, summaries.joined(backend, Total(Sum(total[..., None])), total[..., None])
    total, counter = function(**arguments | {"reduction": "sum"}), definition.divisor
    target = arguments["target"] if "target" in arguments else arguments["hidden"][..., 0]
    keywords = {name: x for name, x in arguments.items() if name in counter.keywords}
    backend, found = together(total, evaluate(counter, {"target": target, **keywords}))
    dtype = getattr(backend.xp, backend.dtype_name(total))
    total, divisor = (backend.xp.astype(x, dtype)[..., None] for x in found)
    return Mean, summaries.joined(
        backend, Mean(Shrunk(Sum(total)), Sum(divisor), Sum(divisor)), total
    )


def _definition(function: Any) -> Any:
    definition = REPORT if function is regression_report else getattr(function, "definition", None)
    if definition is None:
        found = getattr(function, "__name__", f"a {type(function).__name__}")
        raise TypeError(
            f"tally: the first argument is {found}. "
            "Pass an xploss loss or score, as in tally(xploss.mse, prediction, target)."
        )
    if isinstance(definition, Score) and not definition.streams:
        raise TypeError(
            f"tally: {definition.name} cannot stream, because a quantile needs all its samples at "
            "once. Call it on the whole arrays, or tally mae or quantile instead."
        )
    keywords = definition.keywords
    if "reduction" not in keywords and getattr(definition, "reduction", None) not in (
        None,
        *LOSSES,
    ):
        raise TypeError(
            f"tally: {definition.name} has a result for each entry, so there is nothing to merge. "
            "Pass a loss or score that reduces them."
        )
    return definition


def gathered(function: Any, args: tuple[Any, ...], kwargs: Values) -> tuple[Label, Array]:
    if isinstance(function, partial):
        return gathered(function.func, (*function.args, *args), function.keywords | kwargs)
    definition = _definition(function)
    signature = _signature(function)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(
            f"tally: {error}. After {definition.name}, pass the arguments that it takes."
        ) from None
    bound.apply_defaults()
    given = {k: x for k, x in bound.arguments.items() if k != "options"} | kwargs
    if given.get("reduction") == "none":
        raise ValueError('tally: reduction="none" leaves nothing to merge. Pass "mean" or "sum".')
    backend = find(given.values())
    arguments = {name: backend.detach(x) if backend.owns(x) else x for name, x in given.items()}

    if streams(definition):
        form, summary = backend.summarise(definition, arguments)
        state, combined, widths = form.state, form.combined, form.widths
    else:
        state, summary = _in_sweeps(definition, function, arguments)
        combined, widths = False, tuple(1 for _ in leaves(state()))
    options = tuple(_options(definition, signature, given).items())
    return Label(definition.name, options, _KINDS.get(state, "score"), combined, widths), summary
