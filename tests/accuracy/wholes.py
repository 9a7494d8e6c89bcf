"""Cases that reduce a whole array.

Elements are drawn from a pool of pairs, so that mpmath can sum ten million of them by count.
"""

import math

import numpy as np
from mpmath import mp, mpf

from tests.accuracy.referee import FLOATS, Batch, Truth, limits, point, rounded
from tests.support.textbook import exact

SCORES = ("mse", "rmse", "r2")


def _specifications():
    """Each as regime, dtype, shape, the target's mean and deviation, and the error's deviation."""
    for dtype in FLOATS:
        yield "ordinary", dtype, (1000,), 0, 1, 0.5
        yield "zero error", dtype, (16,), 0, 1, 0
        yield "small units", dtype, (50,), 0, 1e-3, 5e-4
    for dtype, size in (("float32", 1e25), ("float64", 1e200)):
        edge = math.sqrt(limits(dtype).max) / 10
        yield "offset 1e6", dtype, (1000,), 1e6, 1, 0.5
        yield "offset 1e3", dtype, (1000,), 1e3, 1, 0.5
        yield "squares overflow", dtype, (1000,), 0, size, size / 2
        yield "squares underflow", dtype, (1000,), 0, 1 / size, 0.5 / size
        yield "sum overflows", dtype, (1000,), 0, edge, edge / 2
    yield "1e7 elements", "float32", (10**7,), 3, 1, 0.5
    yield "1e7 elements, 2 columns", "float32", (5 * 10**6, 2), 3, 1, 0.5
    yield "squares overflow", "float16", (1000,), 0, 400, 150
    yield "sum overflows", "float16", (10**4,), 0, 20, 10
    yield "1e5 elements", "float16", (10**5,), 0, 2, 1
    yield "1e5 elements", "bfloat16", (10**5,), 0, 2, 1
    yield "offset 100", "bfloat16", (1000,), 100, 2, 1
    yield "image", "uint8", (64 * 64,), 128, 50, 20


@mp.workdps(60)
def _truths(score, prediction, target, counts):
    """Of the value, and of the gradient by each pair of the pool."""
    weights, n = counts.tolist(), int(counts.sum())
    ys = exact(target)
    errors = exact(prediction) - ys
    squares, scale = mp.fdot(weights, errors**2), 0
    if score == "mse":
        value, slope = squares / n, mpf(2) / n
    elif score == "rmse":
        value = mp.sqrt(squares / n)
        slope = 1 / (n * value) if value else mpf(0)
    else:
        spread = mp.fdot(weights, (ys - mp.fdot(weights, ys) / n) ** 2)
        value, slope, scale = 1 - squares / spread, -2 / spread, squares / spread
    return point(float(value), float(scale)), point([float(slope * e) for e in errors])


def batches(score, dtype, seed):
    """Made one at a time, because the largest take hundreds of megabytes."""
    rng = np.random.default_rng(seed)
    for regime, own_dtype, shape, mean, spread, noise in _specifications():
        if own_dtype != dtype or (len(shape) > 1 and score != "mse"):
            continue
        n = math.prod(shape)
        pool = min(n, 4096)
        ys = mean + spread * rng.standard_normal(pool)
        xs = ys + noise * rng.standard_normal(pool)
        if dtype == "uint8":
            xs, ys = xs.clip(0, 255), ys.clip(0, 255)
        xs, ys = rounded(xs, dtype), rounded(ys, dtype)
        index = np.arange(n) if n == pool else rng.integers(pool, size=shape)
        value, grad = _truths(score, xs, ys, np.bincount(index.ravel(), minlength=pool))
        if max(value.scale, grad.scale.max()) > limits(dtype).max:
            continue
        slopes = grad.low[index]
        truths = [value] if dtype == "uint8" else [value, Truth(slopes, slopes, np.abs(slopes))]
        yield Batch(dtype, {}, xs[index], ys[index], [regime], truths)
