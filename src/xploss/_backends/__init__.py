"""Finds the backend of a call. A framework's backend loads when its arrays first arrive."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_array_api_obj, is_dask_array, is_jax_array

from xploss._backends.base import Backend
from xploss._backends.numpy import NUMPY
from xploss._backends.seeds import Derived, Opaque, Seed, unseeded
from xploss._core.call import Definition, Values
from xploss._core.types import Array

_NEUTRAL = (np.ndarray, np.generic, float, int, str, list, tuple, type(None))


class _Seeded(Opaque):
    """Stands in for the backend of a call that asks for derivatives."""

    def evaluate(self, definition: Definition, arguments: Values) -> Derived:
        arguments, seeds = unseeded(arguments)
        return find(arguments.values()).differentiate(definition, arguments, seeds)


_SEEDED: Any = _Seeded()


def find(values: Iterable[Any]) -> Backend:
    """The backend of the first array that is not NumPy's, or else NumPy."""
    for value in values:
        if (kind := type(value)) is np.ndarray:
            continue
        if kind is Seed:
            return _SEEDED  # type: ignore[no-any-return]
        if hasattr(value, "__torch_function__"):
            import xploss._backends.torch as torch  # several times faster than `from`

            return torch.TORCH
        if isinstance(value, _NEUTRAL):
            continue
        if is_jax_array(value):
            import xploss._backends.jax as jax

            return jax.JAX
        if is_dask_array(value):
            from xploss._backends.dask import DASK

            return DASK
        if is_array_api_obj(value):
            return Backend(array_namespace(value))
    return NUMPY


def evaluate(definition: Definition, arguments: Values) -> Array:
    return find(arguments.values()).evaluate(definition, arguments)
