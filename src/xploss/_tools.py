"""Derivatives, divisors and explanations for the losses and scores."""

from collections.abc import Callable
from functools import partial
from typing import Any

from xploss._backends import evaluate, find
from xploss._backends.base import seeded
from xploss._core.engine import STATE, Route, entered
from xploss._core.registry import REGISTRY
from xploss._core.types import Array
from xploss._patterns import Loss


def _require_function(tool: str, function: Any) -> None:
    if not callable(function):
        raise TypeError(
            f"{tool}: the first argument is a {type(function).__name__}. "
            "Pass the function itself, such as xploss.mse."
        )


def _value_and_grad(
    function: Callable[..., Array], /, prediction: Array, *args: Any, **kwargs: Any
) -> tuple[Array, Array]:
    backend = find((prediction, *args, *kwargs.values()))
    value, slope = backend.value_and_grad(lambda x: function(x, *args, **kwargs), prediction)
    return value, slope


def value_and_grad(function: Callable[..., Array]) -> Callable[..., tuple[Array, Array]]:
    """Make `function` return its value and the gradient of the value's sum, in one sweep.

    The gradient is by the first argument, and has that argument's shape and float dtype. On
    torch and JAX, `function` is anything that the framework can differentiate. On NumPy it is
    one xploss loss or score, or a wrapper that only passes arguments on to one.

    Examples
    --------
    >>> import numpy as np, xploss
    >>> value_and_grad(xploss.huber)(np.array([0.5, 3.0]), np.zeros(2), delta=2.0)
    (np.float64(2.0625), array([0.25, 1.  ]))
    """
    _require_function("value_and_grad", function)
    return partial(_value_and_grad, function)


def _hessian_diagonal(
    function: Callable[..., Array], /, prediction: Array, *args: Any, **kwargs: Any
) -> Array:
    return seeded(lambda x: function(x, *args, **kwargs), prediction, second=True).derivative


def hessian_diagonal(function: Callable[..., Array]) -> Callable[..., Array]:
    """Make `function` return the second derivative of its value's sum by each element.

    This is the exact diagonal, also where elements interact, as in a softmax. `function` is
    one xploss loss or score, or a wrapper that only passes arguments on to one.

    Examples
    --------
    >>> import numpy as np, xploss
    >>> hessian_diagonal(xploss.softmax_cross_entropy)(np.zeros((1, 2)), np.array([0]))
    array([[0.25, 0.25]])
    """
    _require_function("hessian_diagonal", function)
    return partial(_hessian_diagonal, function)


def total_weight(loss: Callable[..., Array], target: Array, **keywords: Any) -> Array:
    """The divisor that `loss` would use for its mean, known before any prediction is.

    Add it up over micro-batches or devices, and pass the total as `denominator`.

    Parameters
    ----------
    loss
        An xploss loss. It decides what an entry is: an element, or a row of classes.
    target
        As for the loss. A loss over classes reads integers as labels here, so pass a
        one-hot target as floats.
    **keywords
        As for the loss: `weight`, `mask`, `axis`, `ignore_index`, `class_weight` and so on.

    Examples
    --------
    >>> import numpy as np, xploss
    >>> print(total_weight(xploss.softmax_cross_entropy, np.array([2, -100, 0])))
    2.0
    """
    entry = REGISTRY.get(getattr(loss, "__name__", ""))
    definition = entry.definition if entry and entry.function is loss else None
    if not isinstance(definition, Loss) or "denominator" not in definition.keywords:
        raise TypeError(
            f"total_weight: loss is {getattr(loss, '__name__', type(loss).__name__)}. "
            "Pass an xploss loss first, as in total_weight(xploss.mse, target)."
        )
    return evaluate(definition.divisor, {"target": target, **definition.implied, **keywords})


class Explanation(str):
    """What `explain` returns: a line for each loss or score that ran."""

    routes: tuple[Route, ...]

    @property
    def path(self) -> str:
        """ "numba", "triton", "xla" or "portable". Several are joined with "+"."""
        return "+".join(dict.fromkeys(route.path for route in self.routes))

    def __repr__(self) -> str:
        return str(self)


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Call `function`, and say which path each loss or score in it took, and why.

    `function` is a loss, or anything that calls some: a whole training step will do.

    Examples
    --------
    >>> import numpy as np, xploss
    >>> explain(xploss.value_and_grad(xploss.mse), np.ones(3), np.zeros(3)).path
    'numba'
    """
    _require_function("explain", function)
    routes: list[Route] = []
    with entered(STATE.get()._replace(routes=routes)):
        function(*args, **kwargs)
    lines = [f"{name}: {path} path, because {why}" for name, path, why in dict.fromkeys(routes)]
    explanation = Explanation("\n".join(lines) or "no xploss function ran in Python")
    explanation.routes = tuple(routes)
    return explanation
