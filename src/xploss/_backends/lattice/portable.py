"""The sum over a lattice's paths, in differentiable array operations on logarithms."""

import math
from collections.abc import Callable
from typing import Any

from xploss._backends.base import Backend
from xploss._backends.scan import scan
from xploss._core.call import Definition
from xploss._core.lattice import UNUSED, Lattice
from xploss._core.registry import DEFINITIONS
from xploss._core.types import Array

_NEVER = -math.inf


def cross_entropy() -> Definition:
    """The row loss that normalises each frame."""
    return DEFINITIONS["softmax_cross_entropy"]


def of_leads(logits: Array, leads: Array, **keywords: Any) -> dict[str, Any]:
    """Its arguments."""
    return {"prediction": logits, "target": leads, "ignore_index": UNUSED, **keywords}


def log_sum(backend: Backend, *terms: Array) -> Array:
    """``log(sum(exp(terms)))``, with slope 0 where all are -inf."""
    xp, top = backend.xp, backend.detach(terms[0])
    for term in terms[1:]:
        top = xp.maximum(top, backend.detach(term))
    dead = top == _NEVER
    shift = backend.where(dead, 0.0, top)
    first, *others = (xp.exp(term - shift) for term in terms)
    return xp.log(backend.where(dead, 1.0, sum(others, first))) + top


def _moved(xp: Any, x: Array, by: int, filler: float) -> Array:
    """`x`, moved `by` states to the right."""
    size = x.shape[-1]
    edge = xp.full_like(x[..., : min(abs(by), size)], filler)
    kept = size - edge.shape[-1]
    return xp.concat([edge, x[..., :kept]] if by > 0 else [x[..., size - kept :], edge], axis=-1)


def _swapped(xp: Any, x: Array) -> Array:
    """A scan has time first, and all else has the batch first."""
    return xp.permute_dims(x, (1, 0, 2))


def _arrivals(backend: Backend, x: Array, skips: Array) -> tuple[Array, Array, Array]:
    """What reaches each state by staying, by stepping and by skipping."""
    xp = backend.xp
    return x, _moved(xp, x, 1, _NEVER), backend.where(skips, _moved(xp, x, 2, _NEVER), _NEVER)


def gathered(backend: Backend, x: Array, symbols: Array) -> Array:
    """For each frame and state, the element of `x` for the state's class."""
    spread = backend.xp.broadcast_to(symbols[:, None, :], (*x.shape[:2], symbols.shape[1]))
    return backend.xp.take_along_axis(x, spread, axis=2)


def relative(
    backend: Backend, logits: Array, lattice: Lattice, fan_out: Callable[..., Array] = gathered
) -> tuple[Array, Array]:
    """Each state's logit less the lead's, of shape (batch, time, states), and the leads."""
    xp, where, (symbols, _, _, frames) = backend.xp, backend.where, lattice
    dtype = getattr(xp, backend.precision(backend.dtype_name(logits)))
    # The arithmetic is done on the classes or on the states, whichever are fewer.
    late = logits.shape[2] < symbols.shape[1]
    if late:
        present = xp.any(one_hot(backend, symbols, logits.shape[2]), axis=1, keepdims=True)
        x = where(present, logits, _NEVER)
    else:
        x = gathered(backend, logits, symbols)
    x = where(frames[..., None], xp.astype(x, dtype, copy=False), 0.0)
    best = xp.argmax(backend.detach(x), axis=2, keepdims=True)
    top = xp.take_along_axis(x, best, axis=2)
    x = where(x == math.inf, 0.0, where(x == _NEVER, _NEVER, x - top))
    leads = xp.astype(best[..., 0], symbols.dtype)
    if late:
        x = fan_out(backend, x, symbols)
    else:
        leads = xp.take_along_axis(symbols, leads, axis=1)
    return x, where(frames, leads, UNUSED)


def one_hot(backend: Backend, labels: Array, classes: int) -> Array:
    positions = backend.xp.arange(classes, dtype=labels.dtype, device=backend.device(labels))
    return labels[..., None] == positions


def prefixes(backend: Backend, emissions: Array, lattice: Lattice) -> tuple[Array, Array]:
    """The logarithm of the sum over the paths to each state: at the end, and before each frame."""

    def step(x: Array, emission: Array, counts: Array) -> Array:
        moved = log_sum(backend, *_arrivals(backend, x, lattice.skips)) + emission
        return backend.where(counts[:, None], moved, x)

    xp = backend.xp
    first = _remaining(backend, lattice) == lattice.sizes[:, None]
    start = backend.where(first, xp.zeros_like(first, dtype=emissions.dtype), _NEVER)
    return scan(backend, step, start, _swapped(xp, emissions), lattice.frames.T)


def _remaining(backend: Backend, lattice: Lattice) -> Array:
    """How many states there are from each state on."""
    sizes, count = lattice.sizes, lattice.symbols.shape[1]
    positions = backend.xp.arange(count, dtype=sizes.dtype, device=backend.device(sizes))
    return sizes[:, None] - positions


def _ended(backend: Backend, last: Array, lattice: Lattice) -> tuple[Array, Array]:
    """The logarithm of the sum over whole paths, and where they may end."""
    remaining = _remaining(backend, lattice)
    ends = remaining == 1, remaining == 2
    final, before = (backend.xp.sum(backend.where(end, last, 0.0), axis=1) for end in ends)
    before = backend.where(lattice.sizes > 1, before, _NEVER)
    return log_sum(backend, final, before), ends[0] | ends[1]


def total(backend: Backend, emissions: Array, lattice: Lattice) -> Array:
    return _ended(backend, prefixes(backend, emissions, lattice)[0], lattice)[0]


def occupancy(backend: Backend, emissions: Array, lattice: Lattice) -> tuple[Array, Array]:
    """`total`, and its slope by `emissions`.

    Going back, each state hands its share on to the states that its paths came from.
    """
    xp, where = backend.xp, backend.where

    def share(part: Array, whole: Array) -> Array:
        return xp.exp(part - where(whole == _NEVER, 0.0, whole))

    def back(x: Array, before: Array, counts: Array) -> Array:
        arrivals = _arrivals(backend, before, lattice.skips)
        top = backend.detach(xp.maximum(xp.maximum(arrivals[0], arrivals[1]), arrivals[2]))
        stay, step, skip = (share(arrival, top) for arrival in arrivals)
        unit = x / where(top == _NEVER, 1.0, stay + step + skip)
        moved = unit * stay + _moved(xp, unit * step, -1, 0.0) + _moved(xp, unit * skip, -2, 0.0)
        return where(counts[:, None], moved, x)

    last, history = prefixes(backend, emissions, lattice)
    found, ends = _ended(backend, last, lattice)
    end = share(where(ends, last, _NEVER), found[:, None])
    mass = xp.sum(end, axis=1, keepdims=True)  # 1, but for the rounding of `found`
    end, frames = end / where(mass == 0, 1.0, mass), lattice.frames.T
    _, shares = scan(backend, back, end, history, frames, reverse=True)
    return found, _swapped(xp, where(frames[..., None], shares, 0.0))


def joined(backend: Backend, surprises: Array, totals: Array) -> Array:
    """The losses, from the leads' cross-entropies and the sums relative to the leads."""
    where = backend.where
    losses = backend.sum(surprises, (1,)) - totals
    fixed = backend.detach(losses)
    # Rounding can take a loss of almost 0 below 0. An infinite loss has no slope.
    return where(fixed == math.inf, math.inf, losses - where(fixed < 0, fixed, 0.0))


def losses(
    backend: Backend,
    logits: Array,
    lattice: Lattice,
    summed: Callable[..., Array] = total,
    fan_out: Callable[..., Array] = gathered,
) -> Array:
    """A backend may bring its own derivative rules for `total` and `gathered`."""
    with backend.quiet():
        emissions, leads = relative(backend, logits, lattice, fan_out)
        surprises = backend.unchecked(cross_entropy(), of_leads(logits, leads, reduction="none"))
        return joined(backend, surprises, summed(backend, emissions, lattice))


def history(backend: Backend, logits: Array, lattice: Lattice) -> Array:
    """The log-probability of being in each state, before the first frame and after each."""
    xp = backend.xp
    with backend.quiet():
        emissions, leads = relative(backend, logits, lattice)
        surprises = backend.unchecked(cross_entropy(), of_leads(logits, leads, reduction="none"))
        last, before = prefixes(backend, emissions - surprises[..., None], lattice)
        found = xp.concat([before, last[None, ...]])
        found = backend.where(_remaining(backend, lattice) > 0, found, _NEVER)
        return _swapped(xp, found)


def redistributed(
    backend: Backend, slope: Array, symbols: Array, leads: Array, shares: Array, scales: Array
) -> Array:
    """`slope`, which took the leads for the target, for the occupied states' classes instead."""
    xp, classes = backend.xp, slope.shape[2]
    moves = (symbols[:, None, :] != leads[..., None]) & (leads[..., None] != UNUSED)
    moved = backend.where(moves, shares * scales[:, None, None], 0.0)
    # A product adds in one order on every device, which a scatter does not.
    taken = moved @ xp.astype(one_hot(backend, symbols, classes), moved.dtype)
    given = xp.sum(moved, axis=2, keepdims=True)
    return slope + backend.where(one_hot(backend, leads, classes), given, -taken)
