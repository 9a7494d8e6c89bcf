"""Chooses the precision of the finite differences, and holds the caller's own to them."""

import numpy as np

from xploss.checking._formats import (
    BFLOAT16,
    FLOAT32,
    FLOAT64,
    Format,
    Host,
    coarsest,
    dot,
    finite,
    peak,
)
from xploss.checking._frameworks import replaced
from xploss.checking._report import Failure
from xploss.checking._site import Site
from xploss.checking._subject import Point, Subject

_ODD = 1.37
"""A factor that changes how every product rounds."""


def _scatter(site: Site) -> dict[int, float]:
    """The rounding error of each gradient. But for it, a backward is linear in its upstream."""
    if site.subject.problem.gradient:
        return dict.fromkeys(site.slopes, 0.0)
    scaled = site.subject.gradients(site.point, site.upstream * _ODD)
    return {at: peak(scaled[at] / _ODD - g) for at, g in site.slopes.items()}


def measure(site: Site) -> Format:
    """What the function computes in. It may round inside, whatever dtype it takes and returns."""
    subject, scatter = site.subject, _scatter(site)
    size = max(peak(g) * site.unit(at) for at, g in site.slopes.items())
    noise = max(error * site.unit(at) for at, error in scatter.items())
    for kind, share in ((BFLOAT16, 1e-4), (FLOAT32, 1e-11)):
        if kind.eps > subject.precision.eps and (noise > share * size or _deaf(site, kind)):
            return kind
    return subject.precision


def _deaf(site: Site, kind: Format) -> bool:
    """Whether the value ignores a move that `kind` cannot hold, but that should have shown."""
    at = site.subject.chosen[0]
    x, slopes = kind.round(site.point[at]), finite(site.slopes[at])
    move = np.copysign(finite(x), slopes) * kind.eps / 8
    if dot(slopes, move) < 64 * site.rounding(False):
        return False
    return site.change(at, x) == site.change(at, x + move)


def _close(a: Host, b: Host, share: float) -> bool:
    both = np.isfinite(a) & np.isfinite(b)
    return bool(np.abs(a - b)[both].sum() <= share * np.abs(b)[both].sum())


def widest(site: Site) -> Subject:
    """The function in the finest precision in which it is still the same function."""
    native = site.subject
    for kind in (FLOAT64, FLOAT32):
        if all(f is None or f.eps <= kind.eps for f in native.formats):
            break
        try:
            wide = site.at(site.point, subject=Subject(native.problem, kind))
        except Exception:  # a kernel for one dtype
            continue
        if wide is None or not _close(site.value, wide.value, 0.1):
            continue
        ours, theirs = (np.concatenate(list(s.slopes.values())) for s in (site, wide))
        if _close(ours, theirs, 0.25):
            wide.subject.precision = measure(wide)
            if wide.subject.precision.eps < native.precision.eps:
                return wide.subject
    return native


def _jostled(site: Site, at: int, size: float, rng: np.random.Generator) -> Point:
    """Every leaf moved a little, or only leaf `at` if another takes a few values only."""
    places = site.subject.chosen
    point = replaced(site.point, places, [site.shaken(i, size, rng) for i in places])
    value = site.subject.evaluate(point)
    inside = value is not None and np.isfinite(value).sum() == np.isfinite(site.value).sum()
    return point if inside else replaced(site.point, [at], [point[at]])


def compare(narrow: Site, wide: Site, at: int, rng: np.random.Generator) -> Failure | None:
    """Holds the gradient in the caller's dtype to the wider one, which has been verified."""
    kind = coarsest(narrow.subject.precision, narrow.subject.format(at))
    got, expected = narrow.slopes[at], wide.slopes[at]
    # A slope is lost in rounding beside a steeper one, or if it hardly moves the value.
    steepest = max(wide.steepness(i) * wide.unit(i) for i in wide.slopes)
    lost = (kind.eps * steepest + narrow.rounding(True)) / wide.unit(at)
    allowed = kind.floor * wide.steepness(at) + lost + narrow.subject.format(at).tiny
    gaps = finite(np.abs(got - expected) - kind.relative * np.abs(expected))
    if gaps.max() <= allowed or not _close(narrow.value, wide.value, kind.relative):
        return None
    # Rounding an intermediate is like moving the inputs, which may cross a kink or be amplified.
    # And an error that comes from rounding changes with the last digits, as a bug's does not.
    allowed += 8 * _scatter(narrow)[at]
    errors = []
    for _ in range(6):
        point = _jostled(narrow, at, 4 * kind.eps, rng)
        near, far = narrow.at(point), wide.at(point)
        if near is None or far is None:
            return None
        errors.append(near.slopes[at] - far.slopes[at])
        spread = peak(far.slopes[at] - expected) + peak(errors[-1] - errors[0])
        if gaps.max() <= allowed + 4 * spread:
            return None
    worst = int(gaps.argmax())
    cause = (
        f"The gradient is right in {wide.subject.dtype} but not in {kind.name}. That dtype takes "
        "another path, or an intermediate overflows or cancels."
    )
    return narrow.failure("wrong", at, worst, cause, float(got[worst]), float(expected[worst]))
