"""Compares a claimed slope with finite differences along one line.

A slope is rejected only on evidence: estimates that have converged, and that exclude it by more
than their error. Everything here is measured from the claim, so a right claim leaves zeros.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from xploss.checking._formats import FLOAT64, Host, dot, finite, peak, typical
from xploss.checking._site import Site

_LONGEST = 0.47
"""The longest step. It is no round number, so that steps do not land on kinks."""
_IRREGULAR = np.array([1.0, 1.83, 3.07, 3.91, 5.29, 6.13, 7.43, 8.11, 9.37])


class Verdict(NamedTuple):
    """The true slope is within `error` of the claim plus `offset`."""

    outcome: Literal["right", "wrong", "unknown"]
    offset: float = 0.0
    error: float = 0.0
    step: float = 0.0
    kinked: bool = False


class Level(NamedTuple):
    """An extrapolation from three steps. At a kink, `error` spans both sides' slopes."""

    offset: float
    error: float
    step: float
    kinked: bool
    converged: bool

    def overlaps(self, other: "Level") -> bool:
        return abs(self.offset - other.offset) <= self.error + other.error


class Line:
    """The function as the elements `where` of leaf `at` move along `direction`."""

    def __init__(self, site: Site, at: int, where: slice, direction: Host) -> None:
        self.site, self.at, self.where, self.direction = site, at, where, direction
        self.precision, self.single = site.subject.precision, direction.size == 1
        self.slopes = finite(site.slopes[at][where])
        terms = self.slopes * direction
        self.claim, self.norm = float(terms.sum()), math.sqrt(dot(terms, terms))
        self.size = max(abs(self.claim), self.norm)
        self.floor = site.steepness(at) * peak(direction)
        self.tolerance = self.precision.relative * self.size + self.precision.floor * self.floor
        self._seen: dict[float, tuple[float, float]] = {}

    def sample(self, step: float) -> tuple[float, float]:
        """The change in value, and the part of it that the claim does not explain."""
        if step not in self._seen:
            site, start = self.site, self.site.point[self.at]
            end = site.subject.format(self.at).round(start[self.where] + step * self.direction)
            moved = end
            if end.size < start.size:
                moved = start.copy()
                moved[self.where] = end
            change = site.change(self.at, moved)
            self._seen[step] = change, change - dot(self.slopes, finite(end - start[self.where]))
        return self._seen[step]

    def excess(self, step: float) -> float:
        """The one-sided slope over `step`, less the claim."""
        return self.sample(step)[1] / step

    def central(self, step: float) -> float:
        return (self.excess(step) + self.excess(-step)) / 2

    def judge(self, thorough: bool = True) -> Verdict:
        """Unless `thorough`, any claim between the two sides' slopes passes at once."""
        eps, noise = self.precision.eps, self.site.rounding(self.single)
        if noise > _LONGEST * max(self.size, self.floor) * self._stretch() > 0:
            return Verdict("unknown")  # the value's last digit hides any slope of this size
        longest = eps**0.2
        step = min(max(4 * noise / (self.tolerance or math.ulp(0)), eps**0.5), longest) * 0.93
        if abs(self.excess(step)) <= self.tolerance or abs(self.central(step)) <= self.tolerance:
            return Verdict("right")
        low, high = sorted((self.excess(-step), self.excess(step)))
        if not thorough and math.isfinite(low + high):
            slack = self.tolerance + 4 * noise / step
            if low - slack <= 0 <= high + slack:
                return Verdict("right" if high - low < self.size else "unknown")
            if not self.single and high - low > min(abs(low), abs(high)) / 4:
                return Verdict("unknown")  # several kinks at once bound nothing
        for other in (step / 7, min(step * 30, longest)) if self.tolerance else ():
            if other > 8 * eps and abs(self.central(other)) <= self.tolerance:
                return Verdict("right")
        return self.extrapolate(wary=not thorough and self.precision is not FLOAT64)

    def _stretch(self) -> float:
        """How much longer steps may be, because inputs far below 1 need not set the scale."""
        return max(1.0, 1 / max(self.site.unit(self.at), peak(self.direction)))

    def _shrink(self) -> float:
        """How much shorter steps must be, to resolve elements far below the direction's."""
        start = self.site.point[self.at][self.where]
        own = typical(start) / typical(self.direction) if start.any() else 1.0
        return max(own, 1e-30) if own < (1.0 if self.single else 0.01) else 1.0

    def _noise(self) -> float:
        """The scatter of the values around a cubic, at steps too short to show any shape."""
        spacing = min(self.precision.eps**0.57, 0.03) * self._shrink()
        values = np.array([self.sample(spacing * k)[1] for k in _IRREGULAR])
        if not np.isfinite(values).all():
            return math.nan
        fit = np.polyval(np.polyfit(_IRREGULAR, values - values[0], 3), _IRREGULAR)
        return float(np.linalg.norm(values - values[0] - fit)) / math.sqrt(len(values) - 4)

    def extrapolate(self, wary: bool = False) -> Verdict:
        """Richardson's extrapolation, over every scale that the precision allows.

        If `wary`, scatter beyond rounding is taken for a shape too fine to resolve.
        """
        ratio = 4.0 if self.precision is FLOAT64 else 2.0
        top, bottom = _LONGEST * self._stretch(), self.precision.eps**0.8 * self._shrink()
        steps = [top / ratio**k for k in range(int(math.log(top / bottom, ratio)) + 1)]
        if not math.isfinite(self.central(steps[-1]) + (noise := self._noise())):
            return Verdict("unknown")  # the edge of the domain, where subgradients are unbounded
        least = self.site.rounding(self.single) / 2
        if wary and noise > 16 * (least + self.precision.eps * self.norm * self._shrink()):
            return Verdict("unknown")
        # A value that moves at long steps only may be rounded inside, to about its least move.
        moves = [max(abs(self.sample(s)[0]), abs(self.sample(-s)[0])) for s in steps]
        stair = min((move for move in moves if move > 0), default=0.0)
        triples = [steps[k : k + 3] for k in range(len(steps) - 2)]
        cautious = [
            self._level(triple, ratio, max(least, noise, 0.0 if move else stair))
            for triple, move in zip(triples, moves[2:], strict=True)
        ]
        return self._weigh(cautious, [self._level(triple, ratio, least) for triple in triples])

    def _level(self, steps: list[float], ratio: float, noise: float) -> Level:
        def extrapolated(slopes: list[float], gain: float) -> tuple[float, float]:
            coarse, fine = ((gain * slopes[k + 1] - slopes[k]) / (gain - 1) for k in (0, 1))
            return fine, abs(fine - coarse)

        left, left_drift = extrapolated([self.excess(-s) for s in steps], ratio)
        right, right_drift = extrapolated([self.excess(s) for s in steps], ratio)
        drift, blur = left_drift + right_drift, 4 * noise / steps[-1]
        steepest = max(abs(left + self.claim), abs(right + self.claim))
        converged = drift <= max(4 * blur, 0.1 * steepest)  # False for NaN
        if abs(right - left) > 2 * drift + 4 * blur:
            error = abs(right - left) / 2 + 2 * drift + 2 * blur
            return Level((left + right) / 2, error, steps[-1], True, converged)
        middle, drift = extrapolated([self.central(s) for s in steps], ratio**2)
        return Level(middle, 3 * drift + abs(right - left) / 2 + blur, steps[-1], False, converged)

    def _weigh(self, cautious: list[Level], hopeful: list[Level]) -> Verdict:
        """The levels go from long steps to short, with the most and the least noise assumed."""
        if not cautious[-1].converged:
            return Verdict("unknown")  # a jump, or a shape finer than the shortest step
        sound = [level for level in cautious if level.converged]
        trusted = [a for k, a in enumerate(sound) if all(a.overlaps(b) for b in sound[k + 1 :])]
        best = min(trusted, key=lambda level: level.error)
        if self._admits(best):
            sharp = best.kinked or best.error <= max(self.size, self.floor) / 2
            return Verdict("right" if sharp else "unknown", *best[:4])
        # A staircase has one slope close up and another from afar. Either may be the one meant.
        rivals = [level for level in (*sound, *hopeful) if not level.overlaps(best)]
        return Verdict("right" if any(map(self._admits, rivals)) else "wrong", *best[:4])

    def _admits(self, level: Level) -> bool:
        return level.converged and abs(level.offset) <= level.error + self.tolerance
