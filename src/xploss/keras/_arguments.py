"""Keras's rules for converting arguments and lining up their shapes."""

from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj

from xploss._backends import find
from xploss._core.types import Array, Shape
from xploss.keras import _host

FLOATS = ("float16", "bfloat16", "float32", "float64")
_REAL = ("bool", "int", "uint", "float", "bfloat")


class Arguments:
    """One call's arguments as arrays of one library, in `arrays`.

    `dtype` is what all but the mask are cast to. None means the prediction's. Optional
    arguments that are None are left out.
    """

    def __init__(
        self, function: str, y_true: Any, y_pred: Any, dtype: str | None = None, **optional: Any
    ) -> None:
        present = {name: x for name, x in optional.items() if x is not None}
        given = {"y_pred": y_pred, "y_true": y_true, **present}
        given = {name: _host.unwrapped(x) for name, x in given.items()}
        self.function, self.backend = function, find(given.values())
        self.xp = self.backend.xp
        anchor = next((x for x in given.values() if self.backend.owns(x)), None)
        arrays = {name: self._array(name, x, anchor) for name, x in given.items()}
        own = self.backend.dtype_name(arrays["y_pred"])
        self.dtype = dtype or (
            own if own in FLOATS and hasattr(y_pred, "dtype") else _host.floatx()
        )
        self.arrays = {
            name: self.cast(x, "bool" if name == "mask" else self.dtype)
            for name, x in arrays.items()
        }

    def _array(self, name: str, value: Any, anchor: Array) -> Array:
        native = self.backend.owns(value)
        array = value if native else self._to_numpy(name, value)
        dtype = self.backend.dtype_name(array) if native else array.dtype.name
        if not dtype.startswith(_REAL):
            found = "is None" if value is None else f"has dtype {dtype}"
            raise TypeError(f"{self.function}: {name} {found}. Pass an array of real numbers.")
        return array if native else self.backend.adopt(array, anchor)

    def _to_numpy(self, name: str, value: Any) -> Array:
        subject, library = f"{self.function}: {name}", type(value).__module__.partition(".")[0]
        if library == "tensorflow":
            raise TypeError(
                f"{subject} is a TensorFlow tensor, which xploss does not support. Set "
                "KERAS_BACKEND to jax or torch before importing Keras, or use keras.losses."
            )
        if library == "keras":
            raise TypeError(
                f"{subject} is a {type(value).__name__}, which holds no numbers. "
                "Pass the loss to model.compile, or call it inside a layer's call method."
            )
        if is_array_api_obj(value) and not isinstance(value, np.ndarray | np.generic):
            raise TypeError(
                f"{subject} comes from {library.removesuffix('lib')}, but another argument comes "
                f"from {self.backend.name}. Convert one of them."
            )
        try:
            return np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{subject} is ragged. Pad it to one shape.") from error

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

    def fitted(self, x: Array, aligned: Shape, shape: Shape) -> Array:
        """`x` reshaped to `aligned`, then broadcast to `shape`."""
        x = x if tuple(x.shape) == aligned else self.xp.reshape(x, aligned)
        return x if aligned == shape else self.xp.broadcast_to(x, shape)

    def line_up(self, first: str, second: str) -> None:
        """Give two of the arrays one shape."""
        a, b = self.arrays[first], self.arrays[second]
        *own, shape = self.aligned(first, tuple(a.shape), second, tuple(b.shape))
        self.arrays[first] = self.fitted(a, own[0], shape)
        self.arrays[second] = self.fitted(b, own[1], shape)

    def aligned(self, first: str, a: Shape, second: str, b: Shape) -> tuple[Shape, Shape, Shape]:
        """Two shapes after Keras's alignment of ranks, and the shape that they broadcast to."""
        x, y = _same_rank(a, b) if len(a) > len(b) else _same_rank(b, a)[::-1]
        try:
            return x, y, x if x == y else np.broadcast_shapes(x, y)
        except ValueError:
            raise ValueError(
                f"{self.function}: {first} has shape {a} but {second} has shape {b}, and they "
                f"do not broadcast. Give {second} the shape {a}, or 1 on the axes that it shares."
            ) from None


def _same_rank(longer: Shape, shorter: Shape) -> tuple[Shape, Shape]:
    """A lone extra axis of size 1 at the end is dropped, but a vector gains one instead."""
    if len(longer) != len(shorter) + 1 or longer[-1] != 1:
        return longer, shorter
    return (longer, (*shorter, 1)) if len(shorter) == 1 else (longer[:-1], shorter)
