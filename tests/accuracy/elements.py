"""Cases for the element-wise losses.

Derivatives are finite differences at 300 digits or more, so they share no algebra with xploss.
"""

import math
from functools import cache

import numpy as np
from mpmath import mp, mpf

from tests.accuracy.referee import Batch, Truth, limits, rounded
from tests.support.textbook import ELEMENTS, sigmoid

LOSSES = (
    "mse",
    "mae",
    "log_cosh",
    "huber",
    "msle",
    "sigmoid_cross_entropy",
    "sigmoid_focal",
    "log_poisson",
)


def _scales(loss, x, y, options):
    """Sizes of the terms that inherently cancel in the value and each derivative, or 0."""
    if loss == "log_poisson":
        return mp.exp(x) + abs(y * x), mp.exp(x) + y, 0
    if loss == "sigmoid_cross_entropy":  # equals |gradient| for hard targets
        return 0, (1 - y) * sigmoid(x) + y * sigmoid(-x), 0
    if loss == "msle":  # inflection point
        return 0, 0, 2 * (1 + abs(mp.log((1 + x) / (1 + y)))) / (1 + x) ** 2
    if loss == "sigmoid_focal":  # inflection point
        z, g = (x if y else -x), options["gamma"]
        p, q = sigmoid(z), sigmoid(-z)
        return 0, 0, q**g * p * ((g * g * p + g * q) * mp.log1p(mp.exp(-z)) + (2 * g + 1) * q)
    return 0, 0, 0


def _exact(loss, x, y, options, dtype):
    # The step is below the dtype's finest spacing. The second difference cancels 2 * step bits,
    # and the dtype's range spans 2 * step more.
    step = 1100 if dtype == "float64" else 200
    with mp.workprec(4 * step + 200):
        h = mpf(2) ** -step
        left, mid, right = (ELEMENTS[loss](mpf(x) + s * h, mpf(y), **options) for s in (-1, 0, 1))
        exact = [mid, (right - left) / (2 * h), (right - 2 * mid + left) / h**2]
    with mp.workdps(60):
        scales = _scales(loss, mpf(x), mpf(y), options)
    return [float(v) for v in exact], [float(s) for s in scales]


def _batch(loss, dtype, options, points):
    eps, tiny, largest = limits(dtype)
    kept = {}
    for regime, *pair in points:
        x, y = (float(v) for v in rounded(pair, dtype))
        if any(v != 0 and not tiny <= abs(r) <= largest for v, r in zip(pair, (x, y), strict=True)):
            continue  # no subnormal inputs: XLA flushes them to zero
        if loss == "msle" and min(x, y) <= -1:
            continue
        exact, scales = _exact(loss, x, y, options, dtype)
        low, high = list(exact), list(exact)
        if loss == "mae" and x == y:
            low[1:], high[1:], exact[1:] = [-1, -math.inf], [1, math.inf], [1, 1]
        if loss == "huber" and abs(abs(x - y) / options["delta"] - 1) <= eps:
            low[2], high[2], exact[2] = 0, 1, 1
        scales = [max(abs(e), s) for e, s in zip(exact, scales, strict=True)]
        if max(scales) <= largest:
            kept.setdefault((x, y), (regime, [low, high, scales]))
    regimes, bounds = zip(*kept.values(), strict=True)
    truths = [Truth(*quantity) for quantity in np.transpose(bounds)]
    prediction, target = (rounded(column, dtype) for column in zip(*kept, strict=True))
    return Batch(dtype, options, prediction, target, regimes, truths)


def _magnitudes(dtype, rng):
    _, tiny, largest = limits(dtype)
    root = math.sqrt(largest)
    sizes = {
        "tiny": [1e3 * tiny, 1e-12, 1e-8, 1e-4, 1e-2],
        "ordinary": list(rng.uniform(0.1, 5, 5)),
        "large": [10, 17, 20, 40, 80, 100, 700],
        "huge": [1e4, 0.9 * root, 1.25 * root, 0.6 * largest],
    }
    signed = [(r, s * float(v)) for r, values in sizes.items() for v in values for s in (1, -1)]
    return [("zero", 0.0), *signed]


def _calls(dtype, rng):
    """Each loss with its options, and its points as (regime, prediction, target)."""
    sizes, eps = _magnitudes(dtype, rng), limits(dtype).eps
    close = [("close", y * (1 + k * eps), y) for y in (1.0, 1000.0, 1e6) for k in (2, 64)]
    close += [("zero", 3.0, 3.0)]
    residuals = [(regime, x, 0.0) for regime, x in sizes] + close
    residuals += [("ordinary", x, y) for x, y in rng.normal(0, 2, (6, 2))]
    for loss in ("mse", "mae", "log_cosh"):
        yield loss, {}, residuals
    for delta in (1.0, 0.125):
        kinks = [("kink", 2 + s * delta, 2.0) for s in (1, -1)]
        kinks += [("kink", delta * (1 + k * eps), 0.0) for k in (-4, 4)]
        yield "huber", {"delta": delta}, residuals + kinks

    positive = [(r, x, y) for r, x in sizes if x > 0 for y in (x / 2, 2.0)] + close
    others = [(r, x, 0.0) for r, x in sizes if -1 < x < 20]
    others += [("near -1", -0.99, 0.5), ("near -1", 0.5, -0.99), ("zero", 0.0, 2.0)]
    yield "msle", {}, positive + others

    hard = [(r, x, y) for r, x in sizes for y in (0.0, 1.0)]
    soft = [(f"soft {r}", x, float(rng.choice([0.01, 0.3, 0.5, 0.9]))) for r, x in sizes]
    soft += [("soft optimum", math.log(y / (1 - y)), y) for y in (0.01, 0.5, 0.9)]
    yield "sigmoid_cross_entropy", {}, hard + soft
    for gamma in (0.5, 2.0):
        yield "sigmoid_focal", {"gamma": gamma}, hard

    counts = [(r, x, y) for r, x in sizes if x <= 700 for y in (0.0, 3.0)]
    counts += [("optimum", math.log(y), y) for y in (1.0, 3.0, 1000.0, 1e6)]
    yield "log_poisson", {}, counts


@cache
def batches(loss, dtype, seed):
    calls = _calls(dtype, np.random.default_rng(seed))
    return [_batch(loss, dtype, options, points) for name, options, points in calls if name == loss]
