"""A formula's namespace and axes, over real arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from xploss._core.call import BATCH, KEPT, Frame
from xploss._core.maths import clip
from xploss._core.types import Array, Value

if TYPE_CHECKING:
    from xploss._backends.base import Backend

_RANGES = {
    "float32": (2.0**-126, 3.4028234663852886e38),
    "float64": (2.0**-1022, 1.7976931348623157e308),
}


class Arrays:
    """The backend's array API namespace, with the additions in `xploss._core.maths`."""

    inf, nan = math.inf, math.nan

    def __init__(self, backend: Backend, dtype: str, device: Any) -> None:
        self.backend, self.base, self.device = backend, backend.xp, device
        self.has_slopes = backend.has_autodiff
        self.smallest, self.largest = _RANGES[dtype]
        self.dtypes = {
            "real": getattr(self.base, dtype),
            "index": backend.index_dtype(),
            "flag": self.base.bool,
        }

    def __getattr__(self, name: str) -> Any:
        return getattr(self.base, name)

    def number(self, value: float, kind: str = "real") -> Array:
        return self.base.full((), value, dtype=self.dtypes[kind], device=self.device)

    def where(self, condition: Array, a: Value, b: Value) -> Array:
        if isinstance(a, int | float) and isinstance(b, int | float):
            a = self.number(a)
        return self.backend.where(condition, a, b)

    masked = where

    def detach(self, x: Array) -> Array:
        return self.backend.detach(x)

    def graft(self, value: Array, twin: Array) -> Array:
        if not self.has_slopes:
            return value
        twin = self.where(self.base.isfinite(twin), twin, 0.0)
        return self.detach(value) + (twin - self.detach(twin))

    def shortcut(self, value: Array, twin: Array) -> Array:
        return twin if self.has_slopes else value

    def abs(self, x: Array) -> Array:
        return self.backend.abs(x)

    def log(self, x: Array) -> Array:
        return self.backend.log(x)

    def log1p(self, x: Array) -> Array:
        return self.backend.log1p(x)

    def erf(self, x: Array) -> Array:
        return self.backend.erf(self, x)

    def binade(self, x: Array) -> Array:
        size = clip(self, self.detach(x), self.smallest, 1 / self.smallest)
        return self.backend.binade(size)


class ArrayAxes:
    """`xploss._core.call.Axes`, over arrays that have the frame's rank or are 0-d."""

    def __init__(self, xp: Arrays, frame: Frame, role: int) -> None:
        self.xp, self.frame, self.role = xp, frame, role

    @property
    def size(self) -> Array:
        return self.xp.number(self.frame.measure("size", self.role))

    @property
    def count(self) -> Array:
        return self.xp.number(self.frame.measure("size", self.role), "index")

    @property
    def shrink(self) -> Array:
        if not isinstance(self.frame.measure("size", self.role), int):  # a compiler's symbol
            return 0.5 / self.xp.binade(self.size)
        return self.xp.number(self.frame.measure("shrink", self.role))

    def _spread(self, x: Array) -> Array:
        """`x`, broadcast along these axes."""
        frame = self.frame
        own = tuple(x.shape) if x.ndim else (1,) * len(frame.shape)
        shape = tuple(
            n if role == self.role else mine
            for n, role, mine in zip(frame.shape, frame.roles, own, strict=True)
        )
        return x if shape == tuple(x.shape) else self.xp.base.broadcast_to(x, shape)

    def sum(self, x: Array) -> Array:
        axes = self.frame.axes(self.role)
        if not axes:
            return x
        x = self._spread(x)
        # A total is 0-d from the start. Made so by a view, it would cost torch.compile time.
        others = [n for axis, n in enumerate(x.shape) if axis not in axes]
        if self.role == BATCH and KEPT not in self.frame.roles and all(n == 1 for n in others):
            return self.xp.backend.sum(x, tuple(range(x.ndim)))
        return self.xp.backend.sum(x, axes, keepdims=True)

    def max(self, x: Array) -> Array:
        x, axes = self.xp.detach(x), self.frame.axes(self.role)
        if self.frame.measure("size", self.role) == 0:
            return self.sum(x) - math.inf
        return self.xp.base.max(self._spread(x), axis=axes, keepdims=True) if axes else x

    def aside(self, function: Callable[..., Array], *xs: Array, each: bool = False) -> Array:
        base, frame, axes = self.xp.base, self.frame, self.frame.axes(self.role)
        if 0 in frame.shape:
            return xs[0] if each else self.sum(xs[0])
        xs = tuple(base.broadcast_arrays(*(self._spread(self.xp.detach(x)) for x in xs)))
        order = (*(axis for axis in range(len(frame.shape)) if axis not in axes), *axes)
        outer = tuple(xs[0].shape[axis] for axis in order if axis not in axes)
        flat = (*outer, frame.measure("size", self.role))
        rows = [base.reshape(base.permute_dims(x, order), flat) for x in xs]
        result = self.xp.backend.aside(function, rows)
        inner = frame.extent(self.role) if each else (1,) * len(axes)
        back = tuple(order.index(axis) for axis in range(len(order)))
        return base.permute_dims(base.reshape(result, (*outer, *inner)), back)

    def one_hot(self, label: Array) -> Array:
        xp, count = self.xp, self.frame.measure("size", self.role)
        positions = xp.base.arange(count, dtype=label.dtype, device=xp.device)
        return xp.base.reshape(positions, self.frame.aligned(self.role)) == label

    def pick(self, x: Array, label: Array) -> Array:
        if not self.xp.backend.gathers(x):
            return self.sum(self.xp.where(self.one_hot(label), x, 0.0))
        (axis,) = self.frame.axes(self.role)
        return self.xp.base.take_along_axis(self._spread(x), label, axis=axis)
