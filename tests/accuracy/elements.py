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
    "mape",
    "smooth_l1",
    "quantile",
    "gaussian_nll",
    "gaussian_crps",
    "poisson",
    "negative_binomial_nll",
    "tweedie_deviance",
    "binary_cross_entropy",
    "binary_focal",
    "hinge",
    "hinge_embedding",
    "margin_ranking",
    "sparsemax",
)


_KINKED = ("mae", "mape", "quantile", "hinge", "hinge_embedding", "margin_ranking")
_JOINED = {
    "huber": lambda x, y, delta: (x - y) / delta,
    "smooth_l1": lambda x, y, beta: (x - y) / beta,
    "sparsemax": lambda x, y: x,
}
"""Where these are 1 or -1, a parabola meets a line, and the curvature of either will do."""


def _scales(loss, x, y, options):
    """Sizes of the terms that inherently cancel in the value and each derivative, or 0."""
    if loss == "log_poisson":
        return mp.exp(x) + abs(y * x), mp.exp(x) + y, 0
    if loss == "poisson":
        return x + abs(y * mp.log(x)), 1 + y / x, 0
    if loss == "gaussian_nll":
        return abs(mp.log(options["variance"])) + (x - y) ** 2 / options["variance"], 0, 0
    if loss == "gaussian_crps":  # the density's exponent is itself rounded
        z = min(abs(x - y) / options["scale"], 100)
        return 0, 0, 2 * mp.npdf(z) / options["scale"] * z * z / 8
    if loss == "negative_binomial_nll":  # for y > 0 the value holds log-gammas near 1 at least
        r = 1 / mpf(options["dispersion"])
        return y and 1 + abs(x - y) * r / (y + r), y / x + (y + r) / (x + r), y / x**2
    if loss == "tweedie_deviance":  # inflection point
        power = options["power"]
        curvature = (
            2 * ((power != 1) * max(abs(1 - power), 1) * x + abs(power * y)) / x ** (1 + power)
        )
        if power in (1, 2):
            return 0, 0, curvature
        # Other powers go through exp and log, which multiplies the rounding by the logarithm.
        sizes = ELEMENTS[loss](x, y, power), 2 * abs(x - y) * x**-power, curvature
        exponent = max(abs(mp.log(v)) for v in (x, y or x)) * (2 - power)
        return [size * max(1, abs(exponent) / 16) for size in sizes]
    if loss == "binary_cross_entropy":
        return 0, y / x + (1 - y) / (1 - x), 0
    if loss == "margin_ranking":
        return abs(x - y) + options["margin"], 0, 0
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
        samples = [ELEMENTS[loss](mpf(x) + s * h, mpf(y), **options) for s in (-1, 0, 1)]
        left, mid, right = samples
        exact = [mid, (right - left) / (2 * h), (right - 2 * mid + left) / h**2]
        sides = sorted([(mid - left) / h, (right - mid) / h])
    with mp.workdps(60):
        scales = _scales(loss, mpf(x), mpf(y), options)
    return ([float(v) for v in values] for values in (exact, scales, sides))


def _batch(loss, dtype, options, points):
    eps, tiny, largest = limits(dtype)
    kept = {}
    for regime, *pair in points:
        x, y = (float(v) for v in rounded(pair, dtype))
        if any(v != 0 and not tiny <= abs(r) <= largest for v, r in zip(pair, (x, y), strict=True)):
            continue  # no subnormal inputs: XLA flushes them to zero
        if loss == "msle" and min(x, y) <= -1:
            continue
        if loss in ("binary_cross_entropy", "binary_focal") and not 0 < x < 1:
            continue
        exact, scales, sides = _exact(loss, x, y, options, dtype)
        low, high = list(exact), list(exact)
        if loss in _KINKED and not math.isclose(*sides):
            low[1:], high[1:] = [sides[0], -math.inf], [sides[1], math.inf]
            exact[1:] = sides[1] - sides[0], 1
        if options.get("squared") and abs(x) == 1:
            low[2], high[2], exact[2] = 0, 2, 2
        if loss in _JOINED and abs(abs(_JOINED[loss](x, y, **options)) - 1) <= eps:
            curved = {"huber": 1, "sparsemax": 0.5}.get(loss) or 1 / options["beta"]
            low[2], high[2], exact[2] = 0, curved, curved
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
    yield "smooth_l1", {"beta": delta}, residuals + kinks
    yield "quantile", {"level": 0.875}, residuals
    yield "gaussian_nll", {"variance": 0.25}, residuals
    yield "gaussian_crps", {"scale": 0.5}, residuals
    yield "margin_ranking", {"margin": 0.5}, [*residuals, ("kink", 2.5, 2.0)]
    yield "mape", {}, [(r, x, y) for r, y in sizes if y for x in (y, y / 2, -1.0)] + close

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

    edges = [("kink", s * (1 + k * eps), y) for s in (1, -1) for k in (-2, 0, 2) for y in (0, 1)]
    for loss in ("hinge", "hinge_embedding", "sparsemax"):
        yield loss, {}, hard + edges
    yield "hinge", {"squared": True}, hard + edges

    chances = [(r, x) for r, x in sizes if 0 < x < 1] + [("near 1", 1 - k * eps) for k in (1, 64)]
    certain = [(r, x, y) for r, x in chances for y in (0.0, 1.0)]
    yield "binary_cross_entropy", {}, certain + [(f"soft {r}", x, 0.25) for r, x in chances]
    yield "binary_focal", {"gamma": 2}, certain

    rates = [(r, x, y) for r, x in sizes if x > 0 for y in (0.0, 3.0, 1e4)] + close
    moderate = [(r, x, y) for r, x, y in rates if 1e-12 <= x <= 1e12]
    yield "poisson", {}, rates
    for dispersion in (4.0, 2.0**-20):
        yield "negative_binomial_nll", {"dispersion": dispersion}, moderate
    yield "tweedie_deviance", {"power": 1}, rates
    yield "tweedie_deviance", {"power": 2}, [point for point in rates if point[2]]
    for power in (1 + 2.0**-20, 1.5, 1.75, 3.0, -1.0):
        yield "tweedie_deviance", {"power": power}, [p for p in moderate if p[2] or power < 2]

    counts = [(r, x, y) for r, x in sizes if x <= 700 for y in (0.0, 3.0)]
    counts += [("optimum", math.log(y), y) for y in (1.0, 3.0, 1000.0, 1e6)]
    yield "log_poisson", {}, counts


@cache
def batches(loss, dtype, seed):
    calls = _calls(dtype, np.random.default_rng(seed))
    return [_batch(loss, dtype, options, points) for name, options, points in calls if name == loss]
