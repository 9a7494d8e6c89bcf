"""Finds the backend of a call. A framework's backend loads when its arrays first arrive."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_array_api_obj, is_jax_array

from xploss._backends.base import Backend, Seed
from xploss._backends.numpy import NUMPY
from xploss._core.call import Definition, Values
from xploss._core.types import Array

_NEUTRAL = (np.ndarray, np.generic, float, int, str, list, tuple, type(None))


def find(values: Iterable[Any]) -> Backend:
    """The backend of the first array that is not NumPy's, or else NumPy."""
    for value in values:
        if hasattr(value, "__torch_function__"):
            from xploss._backends.torch import TORCH

            return TORCH
        if isinstance(value, _NEUTRAL):
            continue
        if is_jax_array(value):
            from xploss._backends.jax import JAX

            return JAX
        if is_array_api_obj(value):
            return Backend(array_namespace(value))
    return NUMPY


def evaluate(definition: Definition, arguments: Values) -> Array:
    """Run `definition`. The first of `arguments` is the one that derivatives are taken by."""
    for name, first in arguments.items():  # noqa: B007 - the cheapest way to the first item
        break
    if type(first) is Seed:
        arguments = {**arguments, name: first.array}
        return find(arguments.values()).differentiate(definition, arguments, name, first.second)
    return find(arguments.values()).evaluate(definition, arguments)
