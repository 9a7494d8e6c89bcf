"""A valid call of any loss or score."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from xploss._core.call import Values
from xploss._core.domains import ANYTHING
from xploss._patterns.examples import example
from xploss._patterns.pattern import Pattern

SHAPE = (6, 3, 37)
"""Rows are longer than a CPU's vector and a GPU's warp, and leave a remainder."""


def _half_square(x: Any) -> Any:
    return (x * x).sum(-1) / 2


def sample(function: Callable[..., Any]) -> Values:
    """The arguments that `function` cannot do without, by name."""
    definition, rng = vars(function)["definition"], np.random.default_rng(0)
    if isinstance(definition, Pattern):
        arrays = example(function, shape=SHAPE)
        for name, x in arrays.items():
            domain = definition.domains.get(name, ANYTHING)
            if x.dtype.kind == "f" and not domain.values:
                # Off the example's grid, so that rounding shows, and nothing ties or is 0.
                step = min(1.0, domain.high - domain.low) / 128
                arrays[name] = x + rng.uniform(-step, step, SHAPE)
        return arrays

    parameters = inspect.signature(function).parameters
    if "projection" in parameters:
        shapes = {"hidden": (6, 3, 8), "projection": (37, 8)}
        shapes |= {f"teacher_{name}": shape for name, shape in shapes.items()}
        drawn: Values = {name: rng.normal(size=shape) / 2 for name, shape in shapes.items()}
        drawn["target"] = rng.integers(37, size=(6, 3))
        return {name: x for name, x in drawn.items() if name in parameters}
    if "embeddings" in parameters:
        embeddings = rng.normal(size=(12, 5))
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
        return {"embeddings": embeddings, "target": np.arange(12) // 3}
    if "blank" in parameters:
        return {"prediction": rng.normal(size=(6, 9, 5)), "target": rng.integers(1, 5, (6, 3))}
    return {
        "prediction": rng.normal(size=SHAPE),
        "target": rng.dirichlet(np.ones(SHAPE[-1]), SHAPE[:-1]),
        "max_function": _half_square,
        "max_gradient": np.positive,
    }
