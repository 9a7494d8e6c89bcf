"""The loops over a left-to-right lattice. They use nothing from outside this file, which is all
that numba's cache watches.

A sum over paths is held as a mantissa from 1 to 2 and a separate exponent, both float64, with an
exponent of -inf for 0. That has the range of logarithms, but it adds without a call to `exp` or
`log`, and does not lose digits as the sequence grows. The loops along the states have no
branches, so LLVM vectorises them.
"""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

_NEVER = -math.inf
_LN2 = math.log(2.0)
_ROUNDER = 1.5 * 2.0**52
"""Adding it to a small whole number leaves that number in the low bits."""
_ONE, _MANTISSA, _TWO_TO_52 = 1023 << 52, (1 << 52) - 1, (1023 + 52) << 52
_NEGLIGIBLE = -120.0
"""A power of two below which a share counts as 0. Subnormal numbers would be slow."""
_SERIES = tuple(_LN2**n / math.factorial(n) for n in range(14))


def _compiled(function: Any) -> Any:
    return numba.njit(error_model="numpy", fastmath={"contract"}, no_cpython_wrapper=True)(function)


def _cast(_: Any, x: Any) -> Any:
    result = numba.int64 if x == numba.float64 else numba.float64
    return result(x), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(result)
    )


_flip = intrinsic(_cast)
"""A real as its bits, or bits as a real."""


@_compiled
def _power(n: Any) -> Any:
    """``2**n`` for a whole number up to 0. It is 0 for NaN."""
    return _flip((_flip(n + _ROUNDER) << 52) + _ONE) if n > _NEGLIGIBLE else 0.0


@_compiled
def _exponentiate(size: Any, x: Any, exponents: Any) -> None:
    """Replace `x` with the mantissas of ``exp(x)``."""
    c = _SERIES
    for s in range(size):
        y = x[s] * (1.0 / _LN2)
        whole = np.rint(y)
        f = y - whole if y > _NEVER else 0.0
        f2 = f * f
        f4 = f2 * f2
        low = c[0] + c[1] * f + (c[2] + c[3] * f) * f2
        middle = c[4] + c[5] * f + (c[6] + c[7] * f) * f2
        high = c[8] + c[9] * f + (c[10] + c[11] * f) * f2 + (c[12] + c[13] * f) * f4
        x[s] = low + (middle + high * f4) * f4
        exponents[s] = whole if y > _NEVER else _NEVER


@_compiled
def _arrive(size: Any, m: Any, e: Any, barriers: Any, top: Any, parts: Any) -> None:
    """What reaches each state in three ways, in units of ``2**top``. `m` and `e` start 2 early."""
    stay, step, skip = parts[0], parts[1], parts[2]
    for s in range(size):
        a, b, c = e[s + 2], e[s + 1], e[s] + barriers[s]
        largest = a if a > b else b
        top[s] = largest if largest > c else c
    for s in range(size):
        stay[s] = m[s + 2] * _power(e[s + 2] - top[s])
        step[s] = m[s + 1] * _power(e[s + 1] - top[s])
    for s in range(size):
        skip[s] = m[s] * _power(e[s] + barriers[s] - top[s])


@_compiled
def _emit(size: Any, m: Any, e: Any, top: Any, parts: Any, factors: Any, exponents: Any) -> None:
    stay, step, skip = parts[0], parts[1], parts[2]
    for s in range(size):
        bits = _flip((stay[s] + step[s] + skip[s]) * factors[s])
        m[s + 2] = _flip((bits & _MANTISSA) | _ONE)
        exponents[s] += _flip((bits >> 52) | _TWO_TO_52) - (2.0**52 + 1023.0)
    for s in range(size):
        e[s + 2] = top[s] + exponents[s]


@_compiled
def _normalise(size: Any, parts: Any, out: Any) -> None:
    stay, step, skip = parts[0], parts[1], parts[2]
    first, second, third = out[0], out[1], out[2]
    for s in range(size):
        total = stay[s] + step[s] + skip[s]
        inverse = 1.0 / (total if total > 1.0 else 1.0)
        first[s], second[s], third[s] = stay[s] * inverse, step[s] * inverse, skip[s] * inverse


@_compiled
def _retreat(size: Any, now: Any, routes: Any, before: Any) -> None:
    """Each state hands its share on to the states that its paths came from."""
    stay, step, skip = routes[0], routes[1], routes[2]
    for s in range(size, size + 2):
        step[s] = skip[s] = 0.0
    for s in range(size):
        share = now[s] * stay[s] + now[s + 1] * step[s + 1] + now[s + 2] * skip[s + 2]
        before[s] = share if share > 2.0**_NEGLIGIBLE else 0.0


@_compiled
def _gather(size: Any, row: Any, symbols: Any, out: Any) -> Any:
    """The states' logits less the largest, and the class of the largest."""
    lead, top = symbols[0], _NEVER
    for s in range(size):
        out[s] = x = row[np.uint64(symbols[s])]
        if x > top:
            lead, top = symbols[s], x
    for s in range(size):
        out[s] = 0.0 if out[s] == math.inf else out[s] - top
    return lead


def walk(
    first: int,
    last: int,
    logits: Any,
    symbols: Any,
    skips: Any,
    sizes: Any,
    frames: Any,
    totals: Any,
    leads: Any,
    occupancy: Any,
) -> None:
    time, width, recorded = logits.shape[1], symbols.shape[1] + 2, occupancy.shape[1]
    work, routes = np.empty((9, width)), np.empty((recorded, 3, width), occupancy.dtype)
    m, e, barriers, top = work[0], work[1], work[2], work[3]
    factors, exponents, parts = work[4], work[5], work[6:]
    for b in range(first, last):
        size = sizes[b]
        for s in range(width):
            m[s], e[s] = 1.0, 0.0 if s == 2 else _NEVER
            barriers[s] = 0.0 if s < size and skips[b, s] else _NEVER
        for t in range(time):
            leads[b, t] = -1
            if frames[b, t]:
                leads[b, t] = _gather(size, logits[b, t], symbols[b], factors)
                _exponentiate(size, factors, exponents)
                _arrive(size, m, e, barriers, top, parts)
                _emit(size, m, e, top, parts, factors, exponents)
                if recorded:
                    _normalise(size, parts, routes[t])

        largest = e[size] if e[size] > e[size + 1] else e[size + 1]
        early, late = (
            m[size] * _power(e[size] - largest),
            m[size + 1] * _power(e[size + 1] - largest),
        )
        total = early + late
        totals[b] = math.log(total) + largest * _LN2 if total else _NEVER

        now, before = m, e
        for s in range(width):
            share = late if s == size - 1 else early if s == size - 2 else 0.0
            now[s], before[s] = share / total if total else 0.0, 0.0
        for t in range(recorded - 1, -1, -1):
            row, counts = occupancy[b, t], frames[b, t]
            for s in range(width - 2):
                row[s] = now[s] if counts else 0.0
            if counts:
                _retreat(size, now, routes[t], before)
                now, before = before, now


def redistribute(
    first: int, last: int, slope: Any, symbols: Any, leads: Any, occupancy: Any, scales: Any
) -> None:
    for b in range(first, last):
        classes, scale = symbols[b], scales[b]
        for t in range(slope.shape[1]):
            row, shares, lead, moved = slope[b, t], occupancy[b, t], leads[b, t], 0.0
            if lead < 0:
                continue
            for s in range(len(classes)):
                if shares[s] != 0 and classes[s] != lead:
                    row[np.uint64(classes[s])] -= scale * shares[s]
                    moved += shares[s]
            row[lead] += scale * moved
