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
DEFINITIONS: dict[str, Definition] = {}
"""Those of the registry and of users' losses, which ``torch.compile`` refers to by a key."""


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
