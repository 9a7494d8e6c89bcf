"""Turns a function and its arguments into a problem over a flat list of arrays."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from array_api_compat import is_jax_array, is_torch_array

from xploss._core.types import Array
from xploss._tools import explain, value_and_grad
from xploss.checking._formats import FORMATS
from xploss.checking._frameworks import Flat, Framework, Jax, Pull, Torch
from xploss.checking._subject import Leaf, Problem
from xploss.checking._trees import leaves, walk

Place = int | str


class Arguments:
    """A call's arguments, by position or keyword."""

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        self.function = function
        self.given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        names = _positional_names(function)
        self.names = {
            p: p if isinstance(p, str) else names[p] if p < len(names) else f"args[{p}]"
            for p in self.given
        }
        self.everything = [
            (place, path, item)
            for place, tree in self.given.items()
            for path, item in leaves(tree, self.names[place])
        ]

    def call(self, function: Callable[..., Any], swap: Callable[[str, Any], Any]) -> Any:
        """`function` on the arguments, with ``swap(path, item)`` for each item in them."""
        now = {p: walk(swap, tree, self.names[p]) for p, tree in self.given.items()}
        keywords = {p: value for p, value in now.items() if isinstance(p, str)}
        return function(*(value for p, value in now.items() if isinstance(p, int)), **keywords)

    def framework(self, has_gradient: bool) -> Framework:
        items = [item for _, _, item in self.everything]
        if any(map(is_torch_array, items)):
            return Torch()
        if any(map(is_jax_array, items)):
            return Jax()
        numpy, results = Framework(), []
        if has_gradient or not any(map(numpy.owns, items)):
            return numpy

        ran = explain(
            lambda: results.append(self.call(self.function, lambda _, x: numpy.fresh(x)))
        ).routes
        if any(is_jax_array(item) for _, item in leaves(results)):
            return Jax()
        if not ran:
            raise TypeError(
                "check_gradients: the arguments are NumPy arrays, which have no autodiff. Pass "
                "the function that computes the gradient as gradient=, or pass torch or JAX arrays."
            )
        return numpy

    def places(self, only: Place | Sequence[Place] | None) -> list[Place]:
        if only is None:
            return list(self.given)
        known = {key: p for p, name in self.names.items() for key in (name, p)}
        wanted = [only] if isinstance(only, int | str) else list(only)
        for place in wanted:
            if place not in known:
                raise ValueError(
                    f"check_gradients: check_only has {place!r}, but the call's arguments are "
                    f"{', '.join(self.names.values())}. Pass their names or positions."
                )
        return [known[place] for place in wanted]


def _positional_names(function: Callable[..., Any]) -> list[str]:
    owner = getattr(function, "__self__", None)  # the class of a torch Function's `apply`
    is_apply = isinstance(owner, type) and hasattr(owner, "backward")
    try:
        signature = inspect.signature(getattr(owner if is_apply else function, "forward", function))
    except (TypeError, ValueError):  # a built-in
        return []
    names = [p.name for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [name for name in names if name != "ctx"]


def pose(
    arguments: Arguments,
    framework: Framework,
    gradient: Callable[..., Any] | None,
    only: Place | Sequence[Place] | None,
    rewind: Callable[[], None],
) -> Problem:
    places, found, homes = arguments.places(only), [], []
    for place, path, item in arguments.everything:
        if framework.owns(item):
            dtype = framework.natural(item)
            values = np.zeros(0) if "complex" in dtype else framework.read(item).flatten()
            kind = FORMATS.get(dtype)
            values = kind.round(values) if kind else values
            found.append(Leaf(path, arguments.names[place], item, values, kind, place in places))
            homes.append(place)
    floats = [i for i, leaf in enumerate(found) if leaf.format]
    chosen = [i for i in floats if found[i].watched and found[i].values.size]
    if not chosen:
        raise TypeError(
            "check_gradients: no argument to check is an array with real floats in it. Pass the "
            "function, then its arguments, as in check_gradients(loss, prediction, target)."
        )

    def bound(function: Callable[..., Any], dtype: str | None) -> Callable[[Sequence[Array]], Any]:
        function = framework.adopt(function, dtype)
        others = {path: framework.adopt(item, dtype) for _, path, item in arguments.everything}

        def call(arrays: Sequence[Array]) -> Any:
            now = {leaf.name: x for leaf, x in zip(found, arrays, strict=True)}
            return arguments.call(
                function,
                lambda path, _: now[path] if path in now else framework.fresh(others[path]),
            )

        return call

    def flat(dtype: str | None) -> Flat:
        call = bound(arguments.function, dtype)
        return lambda arrays: _float_outputs(framework, call(arrays))

    def supplied(wanted: Sequence[int]) -> Pull:
        call = bound(gradient or _derived(arguments.function, [homes[i] for i in wanted]), None)

        def pull(arrays: Sequence[Array], _: Sequence[Array]) -> list[Array | None]:
            slopes = [_as_array(item) for _, item in leaves(call(arrays))]
            # A user's are for the chosen arrays if they are as many, or else for all in order.
            order = wanted if not gradient else chosen if len(slopes) == len(chosen) else floats
            if len(slopes) > len(order):
                raise ValueError(f"gradient returned {len(slopes)} items for {len(order)} arrays")
            by_leaf = dict(zip(order, slopes, strict=False))
            return [by_leaf.get(i) for i in wanted]

        return pull

    manual = gradient is not None or type(framework) is Framework
    return Problem(framework, found, chosen, flat, supplied if manual else None, rewind)


def _derived(function: Callable[..., Any], places: Sequence[Place]) -> Callable[..., Any]:
    """The gradient of an xploss function on NumPy arrays."""
    return lambda *args, **kwargs: value_and_grad(function, tuple(places))(*args, **kwargs)[1]


def _as_array(item: Any) -> Any:
    return np.asarray(item) if isinstance(item, float | int) else item


def _float_outputs(framework: Framework, result: Any) -> list[Array]:
    outputs = []
    for _, item in leaves(result):
        item = np.asarray(item) if isinstance(item, float) else item
        if framework.owns(item):
            dtype = framework.dtype(item)
            outputs += [item.real, item.imag] if "complex" in dtype else [item] * (dtype in FORMATS)
    if not outputs:
        raise TypeError(
            f"check_gradients: the function returned a {type(result).__name__} with no float "
            "array of its arguments' library in it. Return the array itself, without .item()."
        )
    return outputs
