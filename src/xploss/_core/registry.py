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


def spell_out(definition: Definition) -> Callable[[FunctionT], FunctionT]:
    """Show a function's shared keywords in its signature. It stays unwrapped."""

    def decorate(function: FunctionT) -> FunctionT:
        signature = inspect.signature(function)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        shared = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in definition.keywords.items()
            if name not in signature.parameters
        ]
        function.__signature__ = signature.replace(parameters=own + shared)  # type: ignore[attr-defined]
        return function

    return decorate


def register(
    definition: Definition, *, examples: Sequence[Mapping[str, Any]] = ()
) -> Callable[[FunctionT], FunctionT]:
    """List a function of a prediction and a target, and spell out its keywords."""

    def decorate(function: FunctionT) -> FunctionT:
        REGISTRY[definition.name] = Entry(function, definition, ({}, *examples))
        definition.registered = True
        return spell_out(definition)(function)

    return decorate
