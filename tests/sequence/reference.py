"""Textbook definitions, written out term by term in mpmath."""

from itertools import groupby, product

import mpmath
import numpy as np
from mpmath import exp, fsum, log, log1p, mpf


def spelling(path, blank):
    return [symbol for symbol, _ in groupby(path) if symbol != blank]


def ctc(logits, labels, blank=0):
    """One sequence's loss and gradient, by listing every path."""
    time, classes = logits.shape
    with mpmath.workdps(60):
        masses = [[exp(mpf(float(x))) for x in row] for row in logits]
        p = [[x / fsum(row) for x in row] for row in masses]
        total, through = mpf(0), np.full(logits.shape, mpf(0))
        for path in product(range(classes), repeat=time):
            if spelling(path, blank) == list(labels):
                chance = mpmath.fprod(p[t][k] for t, k in enumerate(path))
                total += chance
                for t, k in enumerate(path):
                    through[t, k] += chance
        if not total:
            return np.inf, np.zeros(logits.shape)
        gradient = np.array(p, object).reshape(logits.shape) - through / total
        return float(-log(total)), gradient.astype(float)


def _rows(x, normalize):
    rows = [[mpf(v) for v in row] for row in x]
    norms = [mpmath.norm(row) if normalize else 1 for row in rows]
    return [[v / (norm or 1) for v in row] for row, norm in zip(rows, norms, strict=True)]


def ntxent(x, labels, temperature=0.07):
    """Each anchor's loss, and what it adds to the divisor."""
    rows, found = _rows(x, True), []
    for i, anchor in enumerate(rows):
        s = [mpmath.fdot(anchor, other) / temperature for other in rows]
        rivals = [s[j] for j, label in enumerate(labels) if label != labels[i]]
        mates = [s[j] for j, label in enumerate(labels) if label == labels[i] and j != i]
        found.append((fsum(log1p(fsum(exp(n - p) for n in rivals)) for p in mates), len(mates)))
    return found


def circle(x, labels, references=None, reference_target=None, gamma=80, margin=0.4, **choices):
    """The same, with the weights and margins as the paper has them."""
    skips = choices.get("remove_diagonal", references is None)
    others, theirs = (x, labels) if references is None else (references, reference_target)
    rows, others, found = *(_rows(v, choices.get("normalize")) for v in (x, others)), []
    for i, anchor in enumerate(rows):
        s = [min(mpmath.fdot(anchor, other), 1) for other in others]
        rivals = [s[j] for j, label in enumerate(theirs) if label != labels[i]]
        mates = [s[j] for j, y in enumerate(theirs) if y == labels[i] and not (skips and j == i)]
        pull = fsum(exp(-gamma * max(1 + margin - p, 0) * (p - (1 - margin))) for p in mates)
        push = fsum(exp(gamma * max(n + margin, 0) * (n - margin)) for n in rivals)
        found.append((log1p(pull * push), int(bool(mates and rivals))))
    return found


def mean(entries, weight=None):
    weight = [1] * len(entries) if weight is None else weight
    total, count = (mpmath.fdot(map(mpf, weight), column) for column in zip(*entries, strict=True))
    return total / count if count else mpf(0)


def value_and_grad(function, x):
    """By a forward difference, in so many digits that it is exact."""
    with mpmath.workdps(80):
        exact = np.array([mpf(float(v)) for v in np.ravel(x)], object).reshape(np.shape(x))
        value, gradient, step = function(exact), np.zeros(np.shape(x)), mpf(10) ** -30
        for index in np.ndindex(gradient.shape):
            moved = exact.copy()
            moved[index] += step
            gradient[index] = (function(moved) - value) / step
        return float(value), gradient
