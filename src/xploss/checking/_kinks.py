"""Tells a fault from a kink, once finite differences have disagreed with a claim.

At a kink, a subgradient is any mix of the gradients around the point. Slopes along one line
bound those only if the elements have separate kinks, as in `abs`. They do not where elements
share one, as in a median of ties.
"""

import math
from typing import Literal

import numpy as np

from xploss.checking._formats import FLOAT32, dot, finite, magnitudes, peak
from xploss.checking._frameworks import replaced
from xploss.checking._line import Line
from xploss.checking._search import Suspect
from xploss.checking._site import Site


def extent(suspect: Suspect, rng: np.random.Generator) -> Literal["region", "point"] | None:
    """Whether the claim is wrong all around the point, only on it, or not at all."""
    line, verdict = suspect
    site, at, radius = line.site, line.at, line.precision.eps**0.4
    shaken = (replaced(site.point, [at], [site.shaken(at, radius, rng)]) for _ in range(8))
    around = (near for point in shaken if (near := site.at(point)))
    first = next(around, None)
    if first is None:  # only the point itself is in the domain, so no kink can be shown
        return "region" if line.single and not verdict.kinked else None
    moved = Line(first, at, line.where, line.direction)
    if (there := moved.judge()).outcome == "wrong":
        return None if abs(there.offset) < 16 * _unsteadiness(moved, rng) else "region"
    if line.precision.eps > FLOAT32.eps:
        return None  # half precision cannot get close enough to a point to say more

    gradients = [finite(near.slopes[at]) for near in (first, *around)]
    offsets = [dot(g[line.where], line.direction) - line.claim for g in gradients]
    if not line.single:
        smooth = not verdict.kinked and max(offsets) - min(offsets) <= 0.01 * line.norm
        agreed = abs(offsets[0] - verdict.offset) < abs(verdict.offset) / 4
        return "point" if smooth and agreed else None
    offsets.append(verdict.offset)
    slack = line.tolerance + max(offsets) - min(offsets) if not verdict.kinked else line.tolerance
    if min(offsets) - slack <= 0 <= max(offsets) + slack:
        return None
    if not _shared(site, at, radius, rng):
        return "point"
    steepest = max(*map(peak, gradients), site.usual.get(at, 0.0))
    return "point" if abs(suspect.slopes()[0]) > 4 * steepest else None


def _unsteadiness(line: Line, rng: np.random.Generator) -> float:
    """How far the claim moves with the inputs' last digits, as at a singular matrix."""
    site, at, moves = line.site, line.at, [0.0]
    if line.precision.eps <= FLOAT32.eps:
        for _ in range(3):
            shaken = site.shaken(at, 4 * line.precision.eps, rng)
            if near := site.at(replaced(site.point, [at], [shaken])):
                moves.append(abs(Line(near, at, line.where, line.direction).claim - line.claim))
    return max(moves)


def _shared(site: Site, at: int, radius: float, rng: np.random.Generator) -> bool:
    """Whether moving two sets of elements differs, to first order, from moving each in turn."""
    x, rounded = site.point[at], site.subject.format(at).round
    for _ in range(4):
        direction = rng.normal(size=x.size) * magnitudes(x, site.unit(at))
        some = rng.permutation(x.size) % 2 == 0
        parts = (direction, direction * some, direction * ~some)
        gaps = []
        for step in (radius, radius / 8):
            both, one, other = (site.change(at, rounded(x + step * part)) for part in parts)
            gaps.append(abs(both - one - other))
        # Curvature falls 64-fold between the two steps, and a kink 8-fold.
        if math.isnan(sum(gaps)) or gaps[1] > max(gaps[0] / 20, 8 * site.rounding(False)):
            return True
    return False
