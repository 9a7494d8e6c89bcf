"""Keras's rules for dtypes, and for lining up shapes."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from xploss._backends import find
from xploss._backends.prepare import kind_of, to_numpy
from xploss._core.types import Array, Shape
from xploss.keras import _host

FLOATS = ("float16", "bfloat16", "float32", "float64")
_HALVES = FLOATS[:2]
_NO_CLASS = -(2**31)


class Arguments:
    """One call's `y_true` and `y_pred`, as arrays of one library.

    `dtype` is the result's. None means the prediction's. The `others` help choose the library.
    """

    def __init__(
        self, function: str, y_true: Any, y_pred: Any, dtype: str | None, others: Iterable[Any]
    ) -> None:
        given = [_host.unwrapped(x) for x in (y_pred, y_true, *others)]
        self.function, self.backend = function, find(given)
        self.xp = self.backend.xp
        self._anchor = next((x for x in given if self.backend.owns(x)), None)
        prediction, self.y_true = self.array("y_pred", y_pred), self.array("y_true", y_true)
        own = self.backend.dtype_name(prediction)
        self.dtype = dtype or (
            own if own in FLOATS and hasattr(y_pred, "dtype") else _host.floatx()
        )
        # The core widens as it reads, which saves a copy.
        ready = own == self.dtype or (self.dtype == "float32" and own in _HALVES)
        self.y_pred = prediction if ready else self.cast(prediction, self.dtype)

    def array(self, name: str, value: Any) -> Array:
        backend, value = self.backend, _host.unwrapped(value)
        if backend.owns(value):
            kind_of(self.function, name, backend.dtype_name(value))
            return value
        _host.refuse_foreign(self.function, name, value)
        array = to_numpy(self.function, name, value, backend)
        kind_of(self.function, name, array.dtype.name)
        return backend.adopt(array, self._anchor)

    def cast(self, x: Array, dtype: str) -> Array:
        if self.backend.dtype_name(x) == dtype:
            return x
        known = getattr(self.xp, dtype, None) or np.sctypeDict.get(dtype)
        if known is None:
            raise TypeError(
                f"{self.function}: dtype is {dtype}, which {self.backend.name} lacks. "
                "Pass float32, or pass torch or JAX arrays."
            )
        return self.xp.astype(x, known)

    def rounded(self, x: Array) -> Array:
        """`x` in `dtype`, or as it is if the core would read the same numbers from it."""
        own = self.backend.dtype_name(x)
        if own == self.dtype or (self.dtype not in _HALVES and own not in ("float64", "float128")):
            return x
        return self.cast(x, self.dtype)

    def widened(self, x: Array) -> Array:
        """`x` in the precision that the core computes in."""
        return self.cast(x, self.backend.precision(self.dtype))

    def integers(self, labels: Array) -> Array:
        """Labels in the widest integers. Floats are truncated, and NaN is no class."""
        xp, index = self.xp, self.backend.index_dtype()
        if "float" not in self.backend.dtype_name(labels):
            return labels if labels.dtype == index else xp.astype(labels, index)
        with self.backend.quiet():
            return self.backend.where(xp.isnan(labels), _NO_CLASS, xp.astype(labels, index))

    def pair(self, broadcast: bool = True) -> tuple[Array, Array]:
        """The prediction and the target, at one shape."""
        prediction, target = self.y_pred, self.rounded(self.y_true)
        if prediction.shape != target.shape:
            a, b = tuple(prediction.shape), tuple(target.shape)
            if not broadcast and len(set(_same_rank(a, b))) > 1:
                raise ValueError(
                    f"{self.function}: y_pred has shape {a} but y_true has shape {b}. Give them "
                    "one shape, or for integer labels use a sparse loss."
                )
            prediction, target = self.line_up("y_pred", prediction, "y_true", target)
        if not prediction.ndim:
            raise ValueError(
                f"{self.function}: y_true and y_pred are scalars, with no axis to reduce. "
                "Pass arrays of shape (batch, features)."
            )
        return prediction, target

    def line_up(self, first: str, a: Array, second: str, b: Array) -> tuple[Array, Array]:
        """Two arrays at one shape."""
        x, y, shape = self.aligned(first, tuple(a.shape), second, tuple(b.shape))
        return self.fitted(a, x, shape), self.fitted(b, y, shape)

    def aligned(self, first: str, a: Shape, second: str, b: Shape) -> tuple[Shape, Shape, Shape]:
        """Two shapes after Keras's alignment of ranks, and the shape that they broadcast to."""
        x, y = _same_rank(a, b)
        try:
            return x, y, x if x == y else np.broadcast_shapes(x, y)
        except ValueError:
            raise ValueError(
                f"{self.function}: {first} has shape {a} but {second} has shape {b}, and they "
                f"do not broadcast. Give {second} the shape {a}, or 1 on the axes that it shares."
            ) from None

    def reshaped(self, x: Array, shape: Shape) -> Array:
        return x if tuple(x.shape) == shape else self.xp.reshape(x, shape)

    def fitted(self, x: Array, aligned: Shape, shape: Shape) -> Array:
        """`x` reshaped to `aligned`, then broadcast to `shape`."""
        x = self.reshaped(x, aligned)
        return x if aligned == shape else self.xp.broadcast_to(x, shape)


def _same_rank(a: Shape, b: Shape) -> tuple[Shape, Shape]:
    """A lone extra axis of size 1 at the end is dropped, but a vector gains one instead."""
    if len(a) < len(b):
        return _same_rank(b, a)[::-1]
    if len(a) != len(b) + 1 or a[-1] != 1:
        return a, b
    return (a, (*b, 1)) if len(b) == 1 else (a[:-1], b)
