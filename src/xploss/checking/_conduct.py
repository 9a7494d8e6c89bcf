"""Checks on how a function behaves, which need no finite differences."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from xploss._core.types import Array
from xploss.checking._causes import MISSING
from xploss.checking._formats import Host, dot, finite, magnitudes, peak
from xploss.checking._report import Failure
from xploss.checking._search import element_line
from xploss.checking._site import Site
from xploss.checking._subject import Subject

_REFUSAL = re.compile(r"not differentiable|derivative (for .* )?is not (implemented|available)")
"""How torch and xploss say that a function has no derivative by an argument."""


def raised(name: str, error: Exception, probe: str = Failure.probe) -> Failure:
    return Failure("raised", name, f"{type(error).__name__}: {error}".strip(), probe=probe)


def _differs(before: Host, after: Host) -> int | None:
    """The first element that changed."""
    if before.shape != after.shape:
        return 0
    changed = (before != after) & ~(np.isnan(before) & np.isnan(after))
    return int(changed.argmax()) if changed.any() else None


def _writes(subject: Subject, arrays: Sequence[Array], who: str) -> Iterator[Failure]:
    for leaf, array in zip(subject.leaves, arrays, strict=True):
        if not leaf.watched or not leaf.values.size:
            continue
        if getattr(array, "is_deleted", bool)():  # donated, as the caller asked JAX to do
            continue
        after = subject.framework.read(array).ravel()
        if (i := _differs(leaf.values, after)) is not None:
            index = tuple(int(k) for k in np.unravel_index(i, tuple(leaf.array.shape)))
            cause = f"The {who} writes to its input. Work on a copy, or out of place."
            got, expected = float(after[i]), float(leaf.values[i])
            yield Failure("in place", leaf.name, cause, index, got=got, expected=expected)


def forward_faults(subject: Subject) -> list[Failure]:
    """Faults that leave nothing to differentiate."""
    with subject.framework.active(None):
        arrays = subject.arrays(subject.given)
        first = subject.join(subject.flat(arrays)).copy()
        again = subject.join(subject.flat(subject.arrays(subject.given)))
    if written := list(_writes(subject, arrays, "function")):
        return written
    if again.shape != first.shape or not _repeats(subject, first, again):
        cause = (
            "The function draws from a generator of its own, or keeps state between calls. "
            "That says nothing about its gradient. Seed or reset it inside the function."
        )
        return [Failure("nondeterministic", "the value", cause)]
    if not np.isfinite(subject.value).any():
        cause = "It is NaN, infinite or empty. Pass inputs inside the function's domain."
        return [Failure("unverifiable", "the value", cause)]
    return []


def _repeats(subject: Subject, first: Host, second: Host) -> bool:
    """Whether two results differ by no more than a sum in another order would."""
    return peak(first - second) <= max(16 * subject.precision.eps, 1e-6) * peak(first)


def backward_faults(subject: Subject, upstream: Host, notes: list[str]) -> list[Failure]:
    """Differentiates once. Leaves that rightly have no gradient leave `subject.chosen`."""
    framework, leaves = subject.framework, subject.leaves
    marked = any(framework.asked(leaves[i].array) for i in subject.chosen)

    def attempt(chosen: list[int]) -> list[Failure]:
        with framework.active(None):
            arrays, vectors = subject.arrays(subject.given), subject.split(upstream)
            sent = subject.join(vectors).copy()
            pull = subject.pull if chosen == subject.chosen else subject.puller(chosen)
            slopes = pull(arrays, vectors)
        faults = list(_writes(subject, arrays, "backward"))
        if _differs(sent, subject.join(vectors)) is not None:
            cause = "The backward writes to it, but other nodes may share it. Work out of place."
            faults.append(Failure("in place", "the upstream gradient", cause))
        for at, slope in zip(chosen, slopes, strict=True):
            name, shape = leaves[at].name, tuple(leaves[at].array.shape)
            if slope is None:
                if subject.problem.gradient or (marked and not framework.asked(leaves[at].array)):
                    absent[at] = "no gradient is computed for it"
            elif tuple(slope.shape) != shape:
                cause = f"It has shape {tuple(slope.shape)}, but the argument has shape {shape}."
                faults.append(Failure("wrong", name, cause))
        return faults

    absent: dict[int, str] = {}
    try:
        faults = attempt(subject.chosen)
    except Exception as whole:
        faults = []
        for at in subject.chosen:
            try:
                faults += attempt([at])
            except Exception as error:
                if _REFUSAL.search(str(error)) and not framework.asked(leaves[at].array):
                    absent[at] = "the function offers no derivative by it"
                    if len(absent) == len(subject.chosen):
                        return [raised(leaves[at].name, error)]
                else:
                    return [raised(leaves[at].name, error)]
        if not absent:
            return [raised("the backward", whole)]
    if len(absent) == len(subject.chosen):
        return [Failure("wrong", leaves[subject.chosen[0]].name, MISSING)]
    notes += [f"{leaves[at].name} was not checked: {why}." for at, why in absent.items()]
    if absent:
        subject.choose([at for at in subject.chosen if at not in absent])
    return faults


def upstream_faults(site: Site, places: Sequence[int]) -> list[Failure]:
    """Scales the upstream gradient by -2, which changes no rounding."""
    subject, faults = site.subject, []
    if subject.problem.gradient:
        return []
    scaled = subject.gradients(site.point, -2 * site.upstream)
    for at in places:
        slopes, size = site.slopes[at], site.steepness(at)
        gaps = finite(np.abs(scaled[at] + 2 * slopes))
        if gaps.max() <= subject.precision.floor * size + 4 * subject.format(at).tiny:
            continue
        if peak(subject.gradients(site.point, site.upstream)[at] - slopes) > gaps.max() / 16:
            if gaps.max() <= 0.01 * size:
                continue  # sums in another order
            cause = "The value repeats, but the backward draws random numbers or has a race."
            faults.append(site.failure("nondeterministic", at, None, cause))
            continue
        cause = "Scaling the upstream gradient by -2 must scale this one by -2. " + (
            "It did not change: multiply by the upstream gradient."
            if peak(scaled[at] - slopes) <= gaps.max() / 100
            else "It did not: a term misses the upstream gradient, or that is clipped or squared."
        )
        worst = int(gaps.argmax())
        got, expected = float(scaled[at][worst]), -2 * float(slopes[worst])
        faults.append(site.failure("upstream", at, worst, cause, got, expected))
    return faults


def not_finite(narrow: Site, wide: Site, at: int) -> Failure | None:
    """NaN is always a fault. An infinity is one where the true slope is finite."""
    slopes = narrow.slopes[at]
    if np.isfinite(slopes).all() or not narrow.upstream.all():
        return None
    if np.isnan(slopes).any():
        cause = (
            "0 times infinity, or 0 / 0: the slope of sqrt, norm, log or a power at 0, an "
            "overflow, or NaN in the branch that a where drops. Make the input of that step safe."
        )
        return narrow.failure("not finite", at, int(np.isnan(slopes).argmax()), cause, np.nan)
    element = int(np.isinf(slopes).argmax())
    if not np.isfinite(wide.point[at][element]):
        return None
    line = element_line(wide, at, element)
    verdict, length = line.extrapolate(), float(line.direction[0])
    expected, error = (line.claim + verdict.offset) / length, verdict.error / length
    if not verdict.step or abs(expected) + error > narrow.subject.format(at).largest / 4:
        return None
    cause = "The true slope is finite. An intermediate overflows, or is divided by 0."
    return narrow.failure("not finite", at, element, cause, float(slopes[element]), expected, error)


def forward_mode(site: Site, at: int, rng: np.random.Generator) -> Failure | None:
    """Holds forward mode to the reverse mode, which has been verified."""
    subject, x, slopes = site.subject, site.point[at], finite(site.slopes[at])
    direction = subject.format(at).round(rng.normal(size=x.size) * magnitudes(x, site.unit(at)))

    def both(start: int, stop: int) -> tuple[float, float, float]:
        tangent = np.zeros(x.size)
        tangent[start:stop] = direction[start:stop]
        with subject.framework.active(subject.dtype):
            arrays, vector = subject.arrays(site.point), subject.array(at, tangent)
            pushed = subject.join(subject.framework.push(subject.flat, arrays, at, vector))
        terms = np.where(site.upstream == 0, 0.0, site.upstream * pushed)
        size = np.linalg.norm(slopes * tangent) + np.linalg.norm(finite(terms))
        noise = subject.precision.relative * float(size) + 16 * site.rounding(False)
        return float(terms.sum()), dot(slopes, tangent), noise

    def gap(start: int, stop: int) -> float:
        got, expected, noise = both(start, stop)
        return float(np.nan_to_num(abs(got - expected) - noise, nan=np.inf))

    start, stop = 0, x.size
    try:
        if gap(start, stop) <= 0:
            return None
    except Exception as error:
        return raised(subject.leaves[at].name, error, site.label)
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = max((start, middle), (middle, stop), key=lambda part: gap(*part))
    got = both(start, stop)[0] / float(direction[start])
    cause = "Reverse mode is right, so the jvp rule is wrong."
    return site.failure("wrong", at, start, cause, got, float(slopes[start]))
