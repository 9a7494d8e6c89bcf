"""NumPy arrays, and whatever NumPy can convert."""

from typing import Any

import numpy as np

from xploss._backends.base import Backend
from xploss._core.call import Call
from xploss._core.types import Array


class NumPy(Backend):
    def owns(self, value: Any) -> bool:
        return type(value) is np.ndarray

    def dtype_name(self, array: Array) -> str:
        return str(array.dtype.name)

    def device(self, array: Array) -> None:
        return None

    def adopt(self, array: Array, anchor: Array) -> Array:
        return array

    def readable(self, array: Array) -> bool:
        return True

    def sum(self, x: Array, axes: tuple[int, ...], keepdims: bool = False) -> Array:
        # NumPy adds pairwise only along contiguous memory. Elsewhere float32 sums drift.
        return np.add.reduce(x, axes, np.float64, keepdims=keepdims).astype(x.dtype)

    def _leave(self, call: Call, x: Array, span: int) -> Array:
        x = super()._leave(call, x, span)
        return x if x.ndim else x[()]


NUMPY = NumPy(np)
