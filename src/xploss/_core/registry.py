"""The list of losses and scores, which drives the contract tests and the benchmarks."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from xploss._core.call import Definition

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


class Entry(NamedTuple):
    function: Callable[..., Any]
    definition: Definition
    examples: Sequence[Mapping[str, Any]]
    """Sets of the function's own options to test it with. The first is the defaults."""


REGISTRY: dict[str, Entry] = {}


def register(
    definition: Definition, *, examples: Sequence[Mapping[str, Any]] = ()
) -> Callable[[FunctionT], FunctionT]:
    """List a function, unwrapped, and spell out its shared keywords in its signature."""

    def decorate(function: FunctionT) -> FunctionT:
        signature = inspect.signature(function)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        shared = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in definition.keywords.items()
            if name not in signature.parameters
        ]
        function.__signature__ = signature.replace(parameters=own + shared)  # type: ignore[attr-defined]
        REGISTRY[definition.name] = Entry(function, definition, ({}, *examples))
        definition.registered = True
        return function

    return decorate
