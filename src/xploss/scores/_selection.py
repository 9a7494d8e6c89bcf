"""Quantiles along the last axis, for `Axes.aside`. NumPy finds them without a full sort.

Where the weight splits exactly at the level, a quantile is halfway between its two neighbours.
"""

import math

import numpy as np
from array_api_compat import device

from xploss._core.types import Array, Namespace

_SLACK = 2.0**-50
"""Shares of the weight that differ by less than this are taken to be equal."""
_SAMPLE, _MARGIN = 1 << 13, 0.03
"""A sample of this size places a quantile's level within this margin, nearly always."""


def _halfway(xp: Namespace, low: Array, high: Array, last: Array) -> Array:
    """Never overflows. NaN sorts last."""
    middle = xp.where((low < 0) & (high > 0), 0.5 * (low + high), low + 0.5 * (high - low))
    return xp.where(xp.isnan(last), last, xp.where(low == high, low, middle))


def _between(xp: Namespace, ordered: Array, *before: Array) -> Array:
    """Halfway between the first values that each of two masks leaves out."""
    low, high = (xp.min(xp.where(b, xp.inf, ordered), axis=-1, keepdims=True) for b in before)
    return _halfway(xp, low, high, ordered[..., -1:])


def plain_quantile(xp: Namespace, x: Array, level: Array, count: Array) -> Array:
    level = level[..., :1]
    if xp is np and (level.size == 1 or not np.ptp(level)) and math.isfinite(level.item(0)):
        return _partitioning(x, level.item(0))
    count = x.shape[-1] if xp is np else count[..., :1]
    rank = (level.astype(np.float64) if xp is np else level) * count
    ranks = xp.ceil(rank - _SLACK * count) - 1, xp.floor(rank + _SLACK * count)
    position = xp.arange(x.shape[-1], dtype=rank.dtype, device=device(x))
    before = ((position < i) & (position < position[-1]) for i in ranks)
    return _between(xp, xp.sort(x, axis=-1, stable=False), *before)


def _partitioning(x: Array, level: float) -> Array:
    count = x.shape[-1]
    ranks = math.ceil((level - _SLACK) * count) - 1, math.floor((level + _SLACK) * count)
    first, second = (min(max(rank, 0), count - 1) for rank in ranks)
    parted = np.partition(x, second)  # vectorised for one rank, but not for two
    upper, last = parted[..., second : second + 1], parted[..., second:].max(-1, keepdims=True)
    if first == second:
        return np.where(np.isnan(last), last, upper)
    return _halfway(np, parted[..., :second].max(-1, keepdims=True), upper, last)


def _sorting(xp: Namespace, x: Array, level: Array, weight: Array) -> Array:
    order = xp.argsort(x, axis=-1, stable=False)
    x, weight = (xp.take_along_axis(a, order, axis=-1) for a in (x, weight))
    upto = xp.cumulative_sum(weight, axis=-1, dtype=np.float64 if xp is np else None)
    total = upto[..., -1:]
    rank, slack = level[..., :1] * total, _SLACK * total
    low, high = (upto < rank - slack) | (upto == 0), (upto <= rank + slack) & (upto < total)
    return xp.where((total == 0) & ~xp.isnan(x[..., -1:]), 0.0, _between(xp, x, low, high))


def _bracketing(x: Array, level: Array, weight: Array) -> Array:
    """Sorts only what lies near a sample's quantile. The rest becomes two infinite values."""
    step = len(x) // _SAMPLE
    levels = (np.clip(level[:1] + margin, 0, 1) for margin in (-_MARGIN, _MARGIN))
    low, high = (_sorting(np, x[::step], bound, weight[::step]) for bound in levels)
    outside = x < low, x > high
    near = np.flatnonzero(~(outside[0] | outside[1]))
    lumps = [(weight * side).sum(dtype=np.float64) for side in outside]
    values = np.append(x[near], np.array([-np.inf, np.inf], x.dtype))
    found = _sorting(np, values, level, np.append(weight[near], lumps))
    return found if np.isfinite(found) else _sorting(np, x, level, weight)


def weighted_quantile(xp: Namespace, x: Array, level: Array, weight: Array) -> Array:
    """0 if there is no weight."""
    if xp is not np or x.shape[-1] < 4 * _SAMPLE:
        return _sorting(xp, x, level, weight)
    rows = [_bracketing(x[at], level[at], weight[at]) for at in np.ndindex(x.shape[:-1])]
    return np.reshape(rows, (*x.shape[:-1], 1))
