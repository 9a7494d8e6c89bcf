"""Cases for the softmax losses."""

import math
from functools import cache, partial

import numpy as np
from mpmath import mp

from tests.accuracy.referee import Batch, limits, point, rounded
from tests.support.textbook import ROWS, distribution, exact, softmax


def _truth(logits, shares, divergence):
    """The value, its scale, the gradient and its scale. `shares` sums to one."""
    pairs = list(zip(softmax(exact(logits)), shares, strict=True))
    cross = -mp.fsum(t * mp.log(p) for p, t in pairs if t)
    entropy = -mp.fsum(t * mp.log(t) for t in shares if t) if divergence else 0
    return (
        float(cross - entropy),
        float(cross + entropy),
        [float(p - t) for p, t in pairs],
        [float(p * (1 - t) + t * (1 - p)) for p, t in pairs],  # |gradient| where t is 0 or 1
    )


def _batch(dtype, options, rows, divergence=False):
    kept = []
    for regime, raw, target in rows:
        logits = rounded(raw, dtype)
        with mp.workdps(400 if dtype == "float64" else 100):
            if divergence:
                shares = exact(rounded(target, dtype))
                assert mp.fsum(shares) == 1
            else:
                shares = distribution(target, len(logits), **options)
            truth = _truth(logits, shares, divergence)
        if truth[1] <= limits(dtype).max:
            kept.append((regime, logits, target, *truth))
    regimes, logits, targets, value, value_scale, grad, grad_scale = zip(*kept, strict=True)
    target = rounded(targets, dtype if divergence else "int64")
    truths = [point(value, value_scale), point(grad, grad_scale)]
    return Batch(dtype, options, rounded(logits, dtype), target, regimes, truths)


def _finite_rows(big, rng):
    """Each as (regime, logits, label)."""
    rows = [("zero", [0, 0, 0, 0], 1)]
    for _ in range(4):
        noise, label = rng.normal(0, 2, 4), int(rng.integers(4))
        rows += [
            ("ordinary", noise, label),
            ("tiny", noise * 1e-3, label),
            ("offset", noise + 1e4, label),
            ("offset", noise - 1e4, label),
            ("large", np.round(noise * 20), label),  # integers: the gaps are exact
        ]
    for gap in (8, 12, 17, 22, 40, 80):
        rows += [("confident", [gap, 0, -1, 1], 0), ("confidently wrong", [gap, 0, -1, 1], 2)]
    for size in (1e4, 0.4 * big):
        rows += [("huge", [size, 0, -size, 1], label) for label in (0, 2)]
        rows += [("huge tie", [size, size, 0, 0], 0)]
    return rows


def _cross_entropy(dtype, rng):
    big, inf = limits(dtype).max, math.inf
    rows = _finite_rows(big, rng)
    masked = [
        ("-inf", [1, -inf, 2, 0], 0),
        ("-inf", [-inf, -inf, 3, -inf], 2),
        ("-inf", [22, -inf, 0, -inf], 0),
        ("finite mask", [1, -big, 2, -big], 0),
    ]
    wide = rng.normal(0, 2, 1000)
    sure = np.where(np.arange(1000) == 7, 30, wide)
    wide_rows = [("1000 classes", wide, 7), ("1000 classes confident", sure, 7)]
    for smoothing, narrow in ((0.0, rows + masked), (0.1, rows)):
        for group in (narrow, wide_rows):
            yield _batch(dtype, {"label_smoothing": smoothing}, group)


def _divergence(dtype, rng):
    big, inf = limits(dtype).max, math.inf
    rows = []
    # Targets are multiples of 1/256, so they sum to exactly one in every dtype.
    for regime, logits, label in _finite_rows(big, rng):
        support = rng.permutation([1, 1, 1, int(rng.integers(2))])
        shares = rng.multinomial(256, support / support.sum()) / 256
        rows.append((regime, logits, np.eye(4)[label] if regime == "confident" else shares))
    rows += [
        ("-inf", [1, -inf, 2, 0], [0.5, 0, 0.25, 0.25]),
        ("-inf", [-inf, -inf, 3, -inf], [0, 0, 1, 0]),
        ("finite mask", [1, -big, 2, -big], [0.75, 0, 0.25, 0]),
        ("optimum", np.log([4, 2, 1, 1]), [0.5, 0.25, 0.125, 0.125]),
        ("optimum", [0, 0, -30, -30], [0.5, 0.5, 0, 0]),
    ]
    yield _batch(dtype, {}, rows, divergence=True)


def _differenced(loss, options, absolute, dtype, rng):
    """Any loss on logits and a label, with its gradient from finite differences.

    An `absolute` loss is made of differences of logits, so its scale is at least 1.
    """
    rows = [*_finite_rows(limits(dtype).max, rng), ("masked", [1, -1e4, 2, -1e4], 0)]
    regimes, raw, labels = zip(*(row for row in rows if "tie" not in row[0]), strict=True)
    logits, values, gradients = rounded(raw, dtype), [], []
    relevance = 0.5 * np.eye(4)[list(labels)]
    target = rounded(relevance, dtype) if loss == "ranking_softmax" else rounded(labels, "int64")
    with mp.workdps(1000 if dtype == "float64" else 250):
        step = mp.mpf(10) ** -60
        for x, y in zip(exact(logits), exact(target), strict=True):
            at = partial(ROWS[loss], y=y, **options)
            values.append(float(at(x)))
            gradients.append(
                [float((at(x + h) - at(x - h)) / (2 * step)) for h in step * np.eye(4)]
            )
    truths = [point(values, absolute), point(gradients, absolute)]
    yield Batch(dtype, options, logits, target, regimes, truths)


LOSSES = {
    "softmax_cross_entropy": _cross_entropy,
    "softmax_kl_divergence": _divergence,
    "softmax_focal": partial(_differenced, "softmax_focal", {"gamma": 2.0}, 0),
    "poly_cross_entropy": partial(_differenced, "poly_cross_entropy", {}, 0),
    "ranking_softmax": partial(_differenced, "ranking_softmax", {}, 0),
    "multiclass_sparsemax": partial(_differenced, "multiclass_sparsemax", {}, 1),
}


@cache
def batches(loss, dtype, seed):
    return list(LOSSES[loss](dtype, np.random.default_rng(seed)))
