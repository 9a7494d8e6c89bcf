"""Work that has no graph, but in which each device can run its own entries."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from xploss._backends.base import Backend
from xploss._backends.shards import Cut, Places
from xploss._core.call import Values
from xploss._core.types import Array, Shape


class Work(NamedTuple):
    """Its axes are those of `entries`, and then one of `classes` if those may be divided."""

    name: str
    run: Callable[[Backend, Values, Cut | None], list[Array]]
    """Takes one device's operands, and the cut of their classes, which the backend heeds.

    The first axes of each output are that device's entries.
    """
    places: Mapping[str, Places]
    """Each device gets the whole of an operand that is not named here."""
    entries: Shape
    classes: int | None = None
    total: bool = False
    """Whether each output is a sum over the entries instead."""

    def own(self, operands: Values) -> dict[str, Places]:
        return {name: self.places.get(name, {}) for name in operands}


class Sharding(Backend):
    """A backend whose arrays may be divided among devices."""

    def per_shard(self, work: Work, operands: Values) -> list[Array]:
        raise NotImplementedError


def per_shard(backend: Backend, work: Work, operands: Values) -> list[Array]:
    """The outputs for all the entries, wherever they are."""
    if isinstance(backend, Sharding):
        return backend.per_shard(work, operands)
    return work.run(backend, operands, None)


def leading(x: Array, count: int, start: int = 0) -> Places:
    """For a number, or an array whose first `count` axes are the work's axes from `start`."""
    shape = () if isinstance(x, int | float) else tuple(x.shape)[:count]
    return {start + axis: axis for axis, n in enumerate(shape) if n != 1}
