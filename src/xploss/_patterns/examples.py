"""Valid calls of any loss or score, made from its definition alone.

Predictions are odd multiples of 1/64 and the other arrays are multiples of 1/16. So every
float dtype holds them exactly, and they lie clear of most kinks at round numbers.
"""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xploss._core.call import Definition, Values
from xploss._core.domains import ANYTHING
from xploss._core.types import Array, Shape


def bounds(definition: Definition, name: str) -> tuple[float, float]:
    """An interval of ordinary values that the argument `name` may take."""
    domain = definition.domains.get(name, ANYTHING)
    low = max(domain.low, min(-3.0, domain.high - 3))
    return low, min(domain.high, max(3.0, low + 3))


def example(
    function: Callable[..., Any], *, shape: Shape = (5, 2, 3), seed: int = 0, soft: bool = False
) -> Values:
    """The arrays of a call, by name. `soft` gives a distribution in place of labels."""
    definition, rng = vars(function)["definition"], np.random.default_rng(seed)

    def draw(name: str) -> Array:
        if name == "target" and definition.takes_labels:
            classes = shape[-1]
            if not soft:
                return np.asarray(rng.integers(classes, size=shape[:-1]))
            units = 2 ** math.ceil(math.log2(max(16, 2 * classes)))
            return (
                rng.multinomial(units - classes, [1 / classes] * classes, shape[:-1]) + 1
            ) / units
        if values := definition.domains.get(name, ANYTHING).values:
            return np.asarray(rng.choice(values, shape), np.float64)
        low, high = bounds(definition, name)
        step = min(1.0, high - low) / 16
        x = rng.integers(math.floor(low / step) + 1, math.ceil(high / step), shape) * step
        return np.asarray(x + rng.choice([-1, 1], shape) * step / 4 if name == "prediction" else x)

    parameters = inspect.signature(function).parameters
    return {name: draw(name) for name in definition.data if name in parameters}
