"""Calls inside ``shard_map``, which see one shard of each array."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn, TypeAlias

import jax

from xploss._backends.shards import Cuts
from xploss._core.types import Array, Shape

Spec: TypeAlias = tuple[tuple[str, ...], ...]
"""The names of the mesh axes that divide each axis of a call. Later axes are whole."""

SPEC: ContextVar[Spec] = ContextVar("xploss.spec", default=())
"""Set by `xploss.distributed.across`."""


@contextmanager
def dividing(spec: Spec) -> Iterator[None]:
    token = SPEC.set(spec)
    try:
        yield
    finally:
        SPEC.reset(token)


def normalised(spec: Any) -> Spec:
    """A ``PartitionSpec`` as a `Spec`."""
    return tuple(() if x is None else x if isinstance(x, tuple) else (x,) for x in spec)


def is_alone(x: Array) -> bool:
    """Whether `x` is surely on one device. Under ``in_shardings``, its type shows no mesh."""
    return bool(jax.typeof(x).sharding.mesh.empty and jax.device_count() == 1)


def varying(x: Array) -> frozenset[str]:
    """The mesh axes along which the devices' `x` may differ."""
    return frozenset(jax.typeof(x).mat.varying)


def varied(x: Array, names: frozenset[str]) -> Array:
    """`x`, typed as varying along `names`. Its gradient is summed along them here."""
    missing = tuple(sorted(names - varying(x)))
    return jax.lax.pcast(x, missing, to="varying") if missing else x


class NamedCut(NamedTuple):
    """`xploss._backends.shards.Cut`, into equal parts of `length` along the mesh axes `names`."""

    names: tuple[str, ...]
    length: int

    @property
    def size(self) -> int:
        return int(self.length * jax.lax.axis_size(self.names))

    @property
    def start(self) -> Array:
        return self.length * jax.lax.axis_index(self.names)

    def combine(self, op: str, x: Array) -> Array:
        return (jax.lax.psum if op == "sum" else jax.lax.pmax)(x, self.names)

    def gather(self, x: Array, axis: int) -> Array:
        x = varied(x, frozenset(self.names))
        return jax.lax.all_gather(x, self.names, axis=axis, tiled=True, to="invarying")

    def own(self, x: Array, axis: int) -> Array:
        return jax.lax.dynamic_slice_in_dim(x, self.start, self.length, axis)


def padded(spec: Spec, rank: int) -> Spec:
    return (*spec, *[()] * rank)[:rank]


def cuts(spec: Spec, shape: Shape) -> Cuts:
    pairs = zip(padded(spec, len(shape)), shape, strict=True)
    return tuple(NamedCut(names, n) if names else None for names, n in pairs)


def refuse(function: str, spec: Spec, axis: int) -> NoReturn:
    raise ValueError(
        f"across: {spec[axis][0]!r} divides axis {axis}, but {function} needs all of that axis "
        "on each device. Pass jax.lax.all_gather of the arrays, and leave the axis out of spec."
    )
