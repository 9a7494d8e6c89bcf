"""One point, with the value and the claimed gradients there."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from xploss.checking._formats import Host, dot, finite, magnitudes, peak, typical
from xploss.checking._frameworks import replaced
from xploss.checking._report import Failure, FaultKind
from xploss.checking._subject import Point, Subject


class Site:
    """``upstream @ outputs`` around `point`. Outputs with no upstream may be NaN or infinite."""

    def __init__(
        self,
        subject: Subject,
        label: str,
        point: Point,
        value: Host,
        upstream: Host,
        usual: Mapping[int, float] | None = None,
    ) -> None:
        self.subject, self.label, self.point = subject, label, point
        self.value, self.upstream = value, upstream
        self.usual = usual or {}
        """Each leaf's steepest slope at ordinary points, against which a slope is negligible."""
        self.slopes = subject.gradients(point, upstream)
        self._counted = None if upstream.all() else upstream != 0
        self._steepness: dict[int, float] = {}
        self._units: dict[int, float] = {}

    def at(self, point: Point, label: str = "", subject: Subject | None = None) -> "Site | None":
        """The same sum at another point, or None if that is outside the function's domain."""
        subject = subject or self.subject
        value = subject.evaluate(point)
        if value is None or not np.isfinite(self._kept(value)).all():
            return None
        return Site(subject, label or self.label, point, value, self.upstream, self.usual)

    def _kept(self, outputs: Host) -> Host:
        return outputs if self._counted is None else outputs[self._counted]

    def change(self, at: int, values: Host) -> float:
        """How the sum changes when leaf `at` takes `values`. NaN outside the domain."""
        value = self.subject.evaluate(replaced(self.point, [at], [values]))
        if value is None:
            return math.nan
        # Subtracting first keeps the outputs that did not move out of the rounding error.
        total = dot(self._kept(self.upstream), self._kept(value - self.value))
        return total if math.isfinite(total) else math.nan

    @cached_property
    def _sizes(self) -> tuple[float, float]:
        terms = finite(self.upstream * self.value)
        top = peak(terms)
        return top, top * math.sqrt(dot(terms / top, terms / top)) if top else 0.0

    def rounding(self, single: bool) -> float:
        """The least error of a change, when one element moves or when many do."""
        precision = self.subject.precision
        return precision.eps * max(self._sizes[0 if single else 1], precision.tiny)

    def steepness(self, at: int) -> float:
        if at not in self._steepness:
            self._steepness[at] = max(peak(self.slopes[at]), self.usual.get(at, 0.0))
        return self._steepness[at]

    def unit(self, at: int) -> float:
        if at not in self._units:
            x = self.point[at]
            self._units[at] = typical(x if x.any() else self.subject.given[at])
        return self._units[at]

    def shaken(self, at: int, size: float, rng: np.random.Generator) -> Host:
        """Leaf `at`, with each element moved by up to `size` times its magnitude."""
        x = self.point[at]
        moves = size * rng.uniform(-1, 1, x.size) * magnitudes(x, self.unit(at))
        return self.subject.format(at).round(x + moves)

    def failure(
        self,
        kind: FaultKind,
        at: int,
        element: int | None,
        cause: str,
        got: float | None = None,
        expected: float | None = None,
        error: float = 0.0,
    ) -> Failure:
        leaves, index, inputs = self.subject.leaves, None, {}
        shape = tuple(leaves[at].array.shape)
        if element is not None:
            index = tuple(int(i) for i in np.unravel_index(element, shape))
            alike = [
                i
                for i, leaf in enumerate(leaves)
                if tuple(leaf.array.shape) == shape and leaf.values.size
            ]
            shown = sorted(sorted(alike, key=lambda i: i != at)[:4])
            inputs = {leaves[i].name: float(self.point[i][element]) for i in shown}
        return Failure(
            kind, leaves[at].name, cause, index, self.label, inputs, got, expected, error
        )
