"""Looks for a wrong element in one leaf's gradient at one point."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xploss.checking._formats import finite, magnitudes
from xploss.checking._line import Line, Verdict
from xploss.checking._site import Site

_FEW = 16


class Suspect(NamedTuple):
    line: Line
    verdict: Verdict

    @property
    def element(self) -> int | None:
        return self.line.where.start if self.line.single else None

    def slopes(self) -> tuple[float, float, float]:
        """The claim, the truth and its error. For an element, per unit of that element."""
        line, verdict = self
        unit = float(line.direction[0]) if line.single else 1.0
        truth = line.claim + verdict.offset
        truth *= verdict.kinked or abs(truth) > verdict.error
        return line.claim / unit, truth / unit + 0.0, verdict.error / abs(unit)


def element_line(site: Site, at: int, element: int) -> Line:
    length = max(abs(float(site.point[at][element])), site.unit(at))
    return Line(site, at, slice(element, element + 1), np.array([length]))


def lines(
    site: Site, at: int, elements: int, thorough: bool, rng: np.random.Generator
) -> Iterator[Line]:
    """Directions that move every element, then up to `elements` single ones."""
    x, slopes = site.point[at], finite(site.slopes[at])
    movable, everything = np.isfinite(x) & np.isfinite(site.slopes[at]), slice(0, x.size)
    if x.size > 1 and movable.any():
        lengths = magnitudes(x, site.unit(at)) * rng.uniform(0.5, 1, x.size) * movable
        # With random signs one wrong element stands out. Uphill, a wrong factor adds up.
        if thorough:
            yield Line(site, at, everything, np.copysign(lengths, rng.random(x.size) - 0.5))
        yield Line(site, at, everything, np.copysign(lengths, slopes))
        # A common shift keeps ties, so it shows whether tied elements share one gradient.
        if thorough or x.min() == x.max() or x.size < 10_000:
            yield Line(site, at, everything, movable * site.unit(at))
    picks = [int(np.abs(slopes).argmax()), x.size - 1, 0]
    picks += rng.choice(x.size, min(elements, x.size), replace=False).tolist()
    for element in list(dict.fromkeys(picks))[:elements]:
        if movable[element]:
            yield element_line(site, at, element)


def narrow(suspect: Suspect) -> Suspect | None:
    """The worst element of a wrong direction, by bisection, if it is wrong by itself."""
    line, step = suspect.line, suspect.verdict.step
    site, at = line.site, line.at

    def excess(start: int, stop: int) -> float:
        part = Line(site, at, slice(start, stop), line.direction[start:stop])
        return float(np.nan_to_num(part.central(step)))

    start, stop, total = 0, line.direction.size, line.central(step)
    while stop - start > _FEW:
        middle = (start + stop) // 2
        first = excess(start, middle)
        if abs(first) >= abs(total - first):
            stop, total = middle, first
        else:
            start, total = middle, total - first
    lengths = {i: abs(line.direction[i]) for i in range(start, stop) if line.direction[i]}
    if not lengths:
        return None
    worst = element_line(site, at, max(lengths, key=lambda i: abs(excess(i, i + 1)) / lengths[i]))
    verdict = worst.judge()
    return Suspect(worst, verdict) if verdict.outcome == "wrong" else None
