"""The function under test, as a map from NumPy arrays to one vector, at one precision."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from xploss._core.types import Array
from xploss.checking._formats import FORMATS, Format, Host, coarsest
from xploss.checking._frameworks import Flat, Framework, Pull

Point: TypeAlias = Sequence[Host]
"""The flattened values of each array in the call."""


class Leaf(NamedTuple):
    """One array in the call."""

    name: str
    argument: str
    """The argument that holds it. That is `name`, unless the argument is a container."""
    array: Array
    values: Host
    """Flattened."""
    format: Format | None
    """None unless it holds floats."""
    watched: bool = True


class Problem(NamedTuple):
    framework: Framework
    leaves: Sequence[Leaf]
    chosen: Sequence[int]
    """The leaves to differentiate by."""
    function: Callable[[str | None], Flat]
    """Makes the function, for floats widened to a dtype."""
    gradient: Callable[[Sequence[int]], Pull] | None
    """Stands in for autodiff. It differentiates the outputs' sum, and takes no upstream."""
    rewind: Callable[[], None]
    """Puts the global random states back."""


class Subject:
    """Every call gets new arrays and the same random state."""

    def __init__(self, problem: Problem, widened: Format | None = None) -> None:
        self.problem, self.framework, self.leaves = problem, problem.framework, problem.leaves
        self.dtype = widened.name if widened else None
        self.formats = [leaf.format and (widened or leaf.format) for leaf in self.leaves]
        self.given = [leaf.values for leaf in self.leaves]
        self.fenced = [
            i
            for i, leaf in enumerate(self.leaves)
            if leaf.format and self.framework.fragile(leaf.array) and _in_unit(leaf.values)
        ]
        with self.framework.active(self.dtype):
            self.flat = problem.function(self.dtype)
            self._call = self.framework.stage(self.flat)
            self.outputs: list[Array] = self._call(self.arrays(self.given))
        self.value = self.join(self.outputs)
        self.choose(problem.chosen)
        formats = [FORMATS[self.framework.dtype(y)] for y in self.outputs]
        self.precision = coarsest(*formats, *(self.format(i) for i in self.chosen))
        """What the function computes in, as far as is known."""

    def choose(self, chosen: Sequence[int]) -> None:
        self.chosen, self.pull = list(chosen), self.puller(chosen)
        self.problem = self.problem._replace(chosen=chosen)

    def format(self, at: int) -> Format:
        found = self.formats[at]
        assert found is not None
        return found

    def array(self, at: int, values: Host) -> Array:
        like, kind = self.leaves[at].array, self.formats[at]
        if kind is None:
            return self.framework.copy(like)
        return self.framework.make(values.reshape(like.shape), kind.name, like)

    def arrays(self, point: Point) -> list[Array]:
        self.problem.rewind()
        return [self.array(i, values) for i, values in enumerate(point)]

    def join(self, outputs: Sequence[Array]) -> Host:
        parts = [self.framework.read(y).ravel() for y in outputs]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def split(self, vector: Host) -> list[Array]:
        """`vector`, as arrays like the outputs."""
        ends = np.cumsum([int(np.prod(y.shape)) for y in self.outputs])
        make, dtype = self.framework.make, self.framework.dtype
        parts = zip(np.split(vector, ends[:-1]), self.outputs, strict=True)
        return [make(part.reshape(y.shape), dtype(y), y) for part, y in parts]

    def evaluate(self, point: Point) -> Host | None:
        """The outputs, or None if the function refuses `point` or answers in another shape."""
        if not all(_in_unit(point[i]) for i in self.fenced):
            return None
        try:
            with self.framework.active(self.dtype):
                value = self.join(self._call(self.arrays(point)))
        except Exception:
            return None
        return value if value.shape == self.value.shape else None

    def puller(self, chosen: Sequence[int]) -> Pull:
        if self.problem.gradient:
            return self.problem.gradient(chosen)
        return self.framework.stage(self.framework.pull(self.flat, chosen))

    def gradients(self, point: Point, upstream: Host) -> dict[int, Host]:
        """The gradient of ``upstream @ outputs`` by each chosen leaf."""
        with self.framework.active(self.dtype):
            slopes = self.pull(self.arrays(point), self.split(upstream))
        return {
            i: np.zeros(point[i].size) if g is None else self.framework.read(g).flatten()
            for i, g in zip(self.chosen, slopes, strict=True)
        }


def _in_unit(x: Host) -> bool:
    return not ((x < 0) | (x > 1)).any()
