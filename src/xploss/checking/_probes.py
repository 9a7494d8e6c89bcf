"""The points where losses break."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from xploss.checking._formats import FLOAT64, Format, Host, finite, typical
from xploss.checking._subject import Point, Subject


def _changed(subject: Subject, places: list[int], change: Callable[[Host], Host]) -> Point:
    """The given point with `places` changed. NaN and infinities are masks, so they stay."""
    point = list(subject.given)
    for at in places:
        x = point[at]
        point[at] = np.where(np.isfinite(x), subject.format(at).round(change(finite(x))), x)
    return point


def _overwrite(new: Host, old: Host) -> Host:
    return np.where(np.isfinite(new), new, old)


def _arguments(subject: Subject) -> dict[str, list[int]]:
    groups: dict[str, list[int]] = {}
    for at in subject.chosen:
        if subject.leaves[at].argument:
            groups.setdefault(subject.leaves[at].argument, []).append(at)
    return groups


def nearby(subject: Subject, rng: np.random.Generator) -> Iterator[Point]:
    """Points with no zeros or ties, and the given signs and range. Later ones move less."""

    def shake(x: Host) -> Host:
        share = rng.uniform(0.02, 0.3, x.size)
        return np.where(x == 0, share * typical(x), x * (1 - share))

    yield _changed(subject, subject.chosen, shake)
    for places in list(_arguments(subject).values())[:1]:
        yield _changed(subject, places, shake)


def probes(subject: Subject, brief: bool, precision: Format) -> Iterator[tuple[str, Point]]:
    """Labelled points. With `brief`, only the first argument is moved to each."""
    leaves, groups = subject.leaves, _arguments(subject)
    pairs = [
        (at, other)
        for at in (places[0] for places in groups.values())
        for other, leaf in enumerate(leaves)
        if leaf.argument not in ("", leaves[at].argument)
        and (other > at or other not in subject.chosen)
        and tuple(leaf.array.shape) == tuple(leaves[at].array.shape)
        and leaf.values.size
    ]
    for at, other in pairs[: 1 if brief else 4]:
        point = _changed(subject, [at], partial(_overwrite, leaves[other].values))
        yield f"{leaves[at].name} equal to {leaves[other].name}", point

    changes: dict[str, Callable[[Host], Host]] = {
        "{} all zero": np.zeros_like,
        "{} all tied": lambda x: np.full_like(x, typical(x)),
        "large {}": lambda x: x * max(100 / typical(x), 10.0),
    }
    if not brief:
        changes |= {
            "some zeros in {}": lambda x: x * (np.arange(x.size) % 3 != 0),
            "small {}": lambda x: x * 1e-3,
            "fairly large {}": lambda x: x * max(8 / typical(x), 3.0),
        }
    if not brief and precision is FLOAT64:  # others have too few digits left for a step
        changes["huge {}"] = lambda x: x * max(10_000 / typical(x), 100.0)
    for name, places in list(groups.items())[: 1 if brief else 4]:
        for label, change in changes.items():
            yield label.format(name), _changed(subject, places, change)
    if len(groups) > 1 and not brief:
        everything = [at for places in groups.values() for at in places]
        yield "every argument zero", _changed(subject, everything, np.zeros_like)
