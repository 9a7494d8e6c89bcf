"""Asks an xploss function for derivatives where the library has no autodiff to ask."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from xploss._core.call import Values
from xploss._core.types import Array


class Opaque:
    """Stands in for an array while xploss differentiates, and refuses any other use."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            "hessian_diagonal, and value_and_grad without torch or JAX, differentiate a single "
            "xploss function, but the function given does arithmetic of its own. Pass the loss "
            "itself or a functools.partial of it, and combine the derivatives afterwards."
        )

    __array__ = __getattr__ = __getitem__ = __neg__ = __pow__ = __matmul__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __truediv__ = __rtruediv__ = __rmatmul__ = _refuse


class Seed(Opaque):
    """Passed in place of an argument, to ask for a first or `second` derivative by it."""

    def __init__(self, array: Array, position: int, second: bool) -> None:
        self.array = np.asarray(float(array)) if isinstance(array, (int, float)) else array
        self.position, self.second = position, second


class Derived(Opaque):
    """What a function returns for seeds: its value, and the derivative by each."""

    def __init__(self, value: Array, seeds: dict[str, Seed], derivatives: Sequence[Array]) -> None:
        self.value, self.seeds, self.derivatives = value, seeds, derivatives


def unseeded(arguments: Values) -> tuple[Values, dict[str, Seed]]:
    plain, seeds = arguments.copy(), {}
    for name, x in arguments.items():
        if type(x) is Seed:
            plain[name], seeds[name] = x.array, x
    return plain, seeds


def seeded(
    function: Callable[..., Any], arrays: Sequence[Array], second: bool = False
) -> tuple[Array, list[Array]]:
    """The value of ``function(*arrays)``, and its derivative by each."""
    result = function(*[Seed(x, position, second) for position, x in enumerate(arrays)])
    if type(result) is not Derived:
        _not_a_loss(result, second)
    slopes: list[Array] = [None] * len(arrays)
    for seed, x in zip(result.seeds.values(), result.derivatives):  # noqa: B905 - it costs time
        if (earlier := slopes[seed.position]) is not None and second:
            raise TypeError("hessian_diagonal: one array is passed twice. Pass it once.")
        slopes[seed.position] = x if earlier is None else x + earlier
    for slope in slopes:
        if slope is None:
            _not_a_loss(result, second)
    return result.value, slopes


def _not_a_loss(result: Any, second: bool) -> NoReturn:
    tool = "hessian_diagonal" if second else "value_and_grad"
    raise TypeError(
        f"{tool}: the function returned a {type(result).__name__}. "
        "Pass one xploss loss or score, such as xploss.mse."
    )
