"""Asks an xploss function for derivatives where the library has no autodiff to ask."""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, NoReturn

import numpy as np

from xploss._core.call import Values
from xploss._core.types import Array

_NUMBERS = (int, float, bool, np.float64)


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

    def __init__(self, array: Array, second: bool) -> None:
        self.array = np.asarray(float(array)) if type(array) in _NUMBERS else array
        self.second = second


class Derived(Opaque):
    """What a function returns for seeds. `found` is its value, then the derivative by each."""

    def __init__(self, seeds: dict[str, Seed], found: Sequence[Array]) -> None:
        self.answer = seeds, found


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
    asked = list(map(Seed, arrays, repeat(second)))
    result = function(*asked)
    if type(result) is not Derived:
        _not_a_loss(result, second)
    seeds, (value, *slopes) = result.answer
    if (passed := list(seeds.values())) == asked:
        return value, slopes
    parts = [[x for x, own in zip(slopes, passed, strict=True) if own is seed] for seed in asked]
    if not all(parts):
        _not_a_loss(result, second)
    if second and len(passed) > len(asked):
        raise TypeError("hessian_diagonal: one array is passed twice. Pass it once.")
    return value, [sum(own[1:], own[0]) for own in parts]


def _not_a_loss(result: Any, second: bool) -> NoReturn:
    tool = "hessian_diagonal" if second else "value_and_grad"
    raise TypeError(
        f"{tool}: the function returned a {type(result).__name__}. "
        "Pass one xploss loss or score, such as xploss.mse."
    )
