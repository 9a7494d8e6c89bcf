"""What a tally is of, and its saved form."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from xploss._backends import find
from xploss._backends.summaries import Form
from xploss._core.call import Values
from xploss._core.registry import REGISTRY
from xploss._core.statistics import Mean, Total, leaves
from xploss._core.types import Array
from xploss.scores._report import REPORT

FORMAT = 1
"""The saved form's version. Every later release reads every earlier version."""
ARRAY = "<array>"
"""Stands for an option that is an array, whose values may be on a device or differ by entry."""
LOSSES = {"mean": Mean, "sum": Total}


class Label(NamedTuple):
    """All of a tally but its numbers. Two tallies merge only if these are equal."""

    function: str
    options: tuple[tuple[str, Any], ...]
    """Those that differ from their defaults, in alphabetical order."""
    kind: str
    """A key of `LOSSES`, or "score"."""
    combined: bool
    widths: tuple[int, ...]

    def __str__(self) -> str:
        options = (f"{name}={x if x == ARRAY else repr(x)}" for name, x in self.options)
        return f"{self.function}({', '.join(options)})"


def _score(function: str) -> Any:
    return REPORT if function == REPORT.name else REGISTRY[function].definition


@lru_cache(maxsize=1024)
def form_of(label: Label) -> Form:
    if label.kind in LOSSES:
        return Form(LOSSES[label.kind], label.widths, label.combined, label.kind, ())
    score = _score(label.function)
    options = {**score.options, **dict(label.options)}
    mode = options.get("multioutput", "uniform_average")
    choices = tuple((name, x) for name, x in options.items() if isinstance(x, bool))
    return Form(score.state, label.widths, label.combined, mode.replace(ARRAY, "weighted"), choices)


def saved(label: Label | None, summary: Array) -> Values:
    header, arrays = {}, {}
    if label is not None:
        header = {"function": label.function, "options": dict(label.options)}
        header |= {"kind": label.kind, "combined": label.combined}  # type: ignore[dict-item]
        copy = find([summary]).xp.asarray
        arrays = {name: copy(x, copy=True) for name, x in form_of(label).split(summary).items()}
    text = np.frombuffer(json.dumps(header).encode(), np.uint8).copy()
    return {"format": np.array(FORMAT, np.int32), "header": text, **arrays}


def _refuse(problem: str, advice: str = "Pass all that Tally.to_arrays returned.") -> ValueError:
    return ValueError(f"Tally.from_arrays: {problem}. {advice}")


def _require(arrays: Mapping[str, Array], *names: str) -> None:
    if missing := [name for name in names if name not in arrays]:
        raise _refuse(f"arrays has no {missing[0]!r}")


def loaded(arrays: Mapping[str, Array]) -> tuple[Label | None, Array]:
    if not isinstance(arrays, Mapping):
        raise TypeError(
            f"Tally.from_arrays: arrays is a {type(arrays).__name__}. Pass the dict that "
            "Tally.to_arrays returned, or what np.load gives for it."
        )
    _require(arrays, "format", "header")
    if not 1 <= (version := int(arrays["format"])) <= FORMAT:
        problem = f"the format is version {version}, but this release reads up to {FORMAT}"
        raise _refuse(problem, "Upgrade xploss.")
    try:
        header = json.loads(bytes(arrays["header"].tolist()))
        if not header:
            return None, None
        function, kind, combined = header["function"], header["kind"], header["combined"]
        options = {k: tuple(x) if isinstance(x, list) else x for k, x in header["options"].items()}
    except (ValueError, TypeError, KeyError) as error:
        raise _refuse("the header is damaged", "Store it unchanged, as uint8.") from error
    if kind not in LOSSES and function not in (*REGISTRY, REPORT.name):
        raise _refuse(f"this release has no score named {function}", "Upgrade xploss.")
    names = list(dict(leaves((LOSSES.get(kind) or _score(function).state)())))
    _require(arrays, *names)
    parts = [arrays[name] for name in names]
    backend = find(parts)
    found = {(tuple(x.shape[:-1]), backend.dtype_name(x), x.ndim > 0) for x in parts}
    if len(found) > 1 or found.pop()[1:] not in (("float32", True), ("float64", True)):
        raise _refuse("the arrays' shapes or dtypes have changed", "Store them unchanged.")
    widths = tuple(x.shape[-1] for x in parts)
    label = Label(function, tuple(sorted(options.items())), kind, combined, widths)
    return label, backend.xp.concat(parts, axis=-1)
