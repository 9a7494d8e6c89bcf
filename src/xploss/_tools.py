"""Derivatives, divisors and explanations for the losses and scores."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from xploss._backends import evaluate, find
from xploss._backends.seeds import seeded
from xploss._core.engine import STATE, Route, entered
from xploss._core.types import Array

Place: TypeAlias = int | str


def _require_function(tool: str, function: Any) -> None:
    if not callable(function):
        raise TypeError(
            f"{tool}: the first argument is a {type(function).__name__}. "
            "Pass the function itself, such as xploss.mse."
        )


def _value_and_grad(
    function: Callable[..., Array], argnums: Place | tuple[Place, ...], /, *args: Any, **kwargs: Any
) -> tuple[Array, Any]:
    if argnums == 0 and args and args[0] is not None:  # the usual call, spared all that follows
        rest = args[1:]
        backend = find((*args, *kwargs.values()))
        value, slopes = backend.value_and_grad(lambda x: function(x, *rest, **kwargs), args[:1])
        return value, slopes[0]
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    places = argnums if isinstance(argnums, tuple) else (argnums,)
    if places == (0,) and not args and "prediction" in kwargs:
        places = ("prediction",)
    for place in places:
        if given.get(place) is None:
            raise TypeError(
                f"value_and_grad: argnums has {place!r}, but the call has no such argument. "
                "Give a position for a positional argument, and a name for a keyword."
            )

    def moved(*arrays: Array) -> Array:
        now = given | dict(zip(places, arrays, strict=True))
        return function(*(now[i] for i in range(len(args))), **{name: now[name] for name in kwargs})

    value, slopes = find(given.values()).value_and_grad(moved, [given[place] for place in places])
    return value, tuple(slopes) if isinstance(argnums, tuple) else slopes[0]


def value_and_grad(
    function: Callable[..., Array], argnums: Place | tuple[Place, ...] = 0
) -> Callable[..., tuple[Array, Any]]:
    """Make `function` return its value and the gradient of the value's sum, in one sweep.

    A gradient has its argument's shape and float dtype. On torch and JAX, `function` is
    anything that the framework can differentiate. On NumPy it is one xploss loss or score, or
    a wrapper that only passes arguments on to one.

    Parameters
    ----------
    argnums
        What to differentiate by: a position, or a keyword's name. A tuple gives a tuple.

    Examples
    --------
    >>> import numpy as np, xploss
    >>> value_and_grad(xploss.huber)(np.array([0.5, 3.0]), np.zeros(2), delta=2.0)
    (np.float64(2.0625), array([0.25, 1.  ]))
    """
    _require_function("value_and_grad", function)
    if isinstance(argnums, tuple) and not 0 < len(set(argnums)) == len(argnums):
        raise ValueError(f"value_and_grad: argnums is {argnums}. Name each argument once.")
    return partial(_value_and_grad, function, argnums)


def _hessian_diagonal(
    function: Callable[..., Array], /, prediction: Array, *args: Any, **kwargs: Any
) -> Array:
    return seeded(lambda x: function(x, *args, **kwargs), [prediction], second=True)[1][0]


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
        one-hot target as floats. For `linear_kl_divergence`, pass any array with one value for
        each token.
    **keywords
        As for the loss: `weight`, `mask`, `axis`, `ignore_index`, `class_weight` and so on.

    Examples
    --------
    >>> import numpy as np, xploss
    >>> print(total_weight(xploss.softmax_cross_entropy, np.array([2, -100, 0])))
    2.0
    """
    definition: Any = getattr(loss, "definition", None)
    if not hasattr(definition, "divisor") or "denominator" not in definition.keywords:
        raise TypeError(
            f"total_weight: loss is {getattr(loss, '__name__', type(loss).__name__)}. "
            "Pass an xploss loss first, as in total_weight(xploss.mse, target)."
        )
    divisor = definition.divisor
    return evaluate(divisor, {"target": target, **divisor.implied, **keywords})


class Explanation(str):
    """What `explain` returns: a line for each loss or score that ran."""

    routes: tuple[Route, ...]

    @property
    def path(self) -> str:
        """One of "numba", "triton", "xla", "dask" and "portable". Several are joined with "+"."""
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
