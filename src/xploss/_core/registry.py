"""The list of losses and scores, which drives the contract tests and the benchmarks."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from xploss._core.call import Definition
from xploss._core.types import Array

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


class Entry(NamedTuple):
    function: Callable[..., Any]
    definition: Definition
    examples: Sequence[Mapping[str, Any]]
    """Sets of the function's own options to test it with. The first is the defaults."""


REGISTRY: dict[str, Entry] = {}
DEFINITIONS: dict[str, Definition] = {}
"""Those of the registry, of variants and of users' losses, by ``torch.compile``'s key for each."""


def spell_out(definition: Definition) -> Callable[[FunctionT], FunctionT]:
    """Give a function its `definition`, and its shared keywords. It stays unwrapped."""

    def decorate(function: FunctionT) -> FunctionT:
        signature = inspect.signature(function)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        shared = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in definition.keywords.items()
            if name not in signature.parameters
        ]
        signature = signature.replace(parameters=own + shared)
        vars(function).update(definition=definition, __signature__=signature)
        return function

    return decorate


def register(
    definition: Definition, *, examples: Sequence[Mapping[str, Any]] = ()
) -> Callable[[FunctionT], FunctionT]:
    """List a function of a prediction and a target, and spell out its keywords."""

    def decorate(function: FunctionT) -> FunctionT:
        REGISTRY[definition.name] = Entry(function, definition, ({}, *examples))
        DEFINITIONS[definition.name], definition.registered = definition, definition.name
        return spell_out(definition)(function)

    return decorate


def variant(pattern: Any) -> Callable[..., Array]:
    """The function of any `pattern` that only a drop-in layer calls. It is not in `REGISTRY`."""
    pattern.registered = f"{pattern.name}-variant"
    DEFINITIONS[pattern.registered] = pattern

    def function(prediction: Array, target: Array, **keywords: Any) -> Array:
        return pattern(prediction, target, keywords)

    return function
