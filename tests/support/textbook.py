"""The definition of each registered function, as a textbook gives it, in mpmath.

They share no algebra with xploss, and take no care over rounding: raise the precision instead.
"""

import numpy as np
from mpmath import mp, mpf

from tests.support.textbook_scores import SCORES


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def _cross_entropy(shares, probabilities):
    return -mp.fsum(s * mp.log(p) for s, p in zip(shares, probabilities, strict=True) if s)


def _clip(p, epsilon):
    return p if epsilon is None else min(max(p, mpf(epsilon)), 1 - mpf(epsilon))


def _huber(x, y, delta=1.0):
    error, delta = abs(x - y), mpf(delta)
    return error**2 / 2 if error <= delta else delta * (error - delta / 2)


def _sigmoid_cross_entropy(x, y, pos_weight=1):
    return _cross_entropy((pos_weight * y, 1 - y), (sigmoid(x), sigmoid(-x)))


def _sigmoid_focal(x, y, gamma=2.0, alpha=None):
    balance = 1 if alpha is None else alpha * y + (1 - alpha) * (1 - y)
    miss = y * sigmoid(-x) + (1 - y) * sigmoid(x)
    return balance * miss**gamma * _sigmoid_cross_entropy(x, y)


def _binary_cross_entropy(x, y, epsilon=None):
    return _cross_entropy((y, 1 - y), (_clip(x, epsilon), 1 - _clip(x, epsilon)))


def _binary_focal(x, y, gamma=2.0, alpha=None, epsilon=None):
    balance = 1 if alpha is None else alpha * y + (1 - alpha) * (1 - y)
    return balance * (y * (1 - x) + (1 - y) * x) ** gamma * _binary_cross_entropy(x, y, epsilon)


def _stirling(y):
    return y * mp.log(y) - y + mp.log(2 * mp.pi * y) / 2 if y > 1 else 0


def _poisson(x, y, epsilon=0, stirling=False):
    return x + _cross_entropy([y], [x + epsilon]) + stirling * _stirling(y)


def _negative_binomial(x, y, dispersion=1.0):
    r = 1 / mpf(dispersion)
    ways = mp.loggamma(y + r) - mp.loggamma(r) - mp.loggamma(y + 1)
    return _cross_entropy((r, y), (r / (r + x), x / (r + x))) - ways


def tweedie(x, y, power=1.5):
    p = mpf(power)
    if p == 0:
        return (x - y) ** 2
    if p == 1:
        return 2 * ((y and y * mp.log(y / x)) - y + x)
    if p == 2:
        return 2 * (mp.log(x / y) + y / x - 1)
    own = max(y, 0) ** (2 - p) / ((1 - p) * (2 - p))
    return 2 * (own - y * x ** (1 - p) / (1 - p) + x ** (2 - p) / (2 - p))


def _gaussian_nll(x, y, variance=1.0, full=False):
    return (mp.log(variance * (2 * mp.pi) ** full) + (x - y) ** 2 / variance) / 2


def _gaussian_crps(x, y, scale=1.0):
    z = (y - x) / scale
    bounded = max(-100, min(z, 100))  # mpmath overflows on the way to tails that no float holds
    return scale * (z * (2 * mp.ncdf(bounded) - 1) + 2 * mp.npdf(bounded) - 1 / mp.sqrt(mp.pi))


def _hinge(x, y, margin=1.0, squared=False):
    return max(0, margin - (x if y > 0 else -x)) ** (1 + squared)


def _sparsemax(x, y):
    sparse_plus = 0 if x <= -1 else x if x >= 1 else (x + 1) ** 2 / 4
    return sparse_plus - y * x + y * (y - 1)


ELEMENTS = {
    "mse": lambda x, y: (x - y) ** 2,
    "mae": lambda x, y: abs(x - y),
    "msle": lambda x, y: (mp.log(1 + x) - mp.log(1 + y)) ** 2,
    "huber": _huber,
    "log_cosh": lambda x, y: mp.log(mp.cosh(x - y)),
    "mape": lambda x, y, epsilon=0: abs(x - y) / max(abs(y), epsilon),
    "smooth_l1": lambda x, y, beta=1.0: _huber(x, y, beta) / beta if beta else abs(x - y),
    "quantile": lambda x, y, level=0.5: max(level * (y - x), (mpf(level) - 1) * (y - x)),
    "gaussian_nll": _gaussian_nll,
    "gaussian_crps": _gaussian_crps,
    "poisson": _poisson,
    "log_poisson": lambda x, y, stirling=False: mp.exp(x) - y * x + stirling * _stirling(y),
    "negative_binomial_nll": _negative_binomial,
    "tweedie_deviance": tweedie,
    "hinge": _hinge,
    "hinge_embedding": lambda x, y, margin=1.0: x if y > 0 else max(0, margin - x),
    "margin_ranking": lambda x, y, order=1, margin=0.0: _hinge(x - y, order, margin),
    "sparsemax": _sparsemax,
    "binary_focal": _binary_focal,
    "sigmoid_cross_entropy": _sigmoid_cross_entropy,
    "sigmoid_focal": _sigmoid_focal,
    "binary_cross_entropy": _binary_cross_entropy,
}
"""The loss of one prediction and one target."""


def softmax(logits):
    top = max(logits)
    weights = [mp.exp(x - top) for x in logits]
    total = mp.fsum(weights)
    return [weight / total for weight in weights]


def distribution(target, classes, label_smoothing=0.0):
    """`target`, a label or probabilities, as smoothed probabilities."""
    shares = target if np.ndim(target) else [i == target for i in range(classes)]
    return [(1 - mpf(label_smoothing)) * s + mpf(label_smoothing) / classes for s in shares]


def _shares(x, y, label_smoothing=0.0, class_weight=1):
    return np.multiply(distribution(y, len(x), label_smoothing), class_weight)


def _categorical_focal(x, y, gamma=2.0, epsilon=None, normalize=False, **options):
    x = [_clip(p / mp.fsum(x) if normalize else p, epsilon) for p in x]
    return _cross_entropy(_shares(x, y, **options) * [(1 - p) ** gamma for p in x], x)


def _categorical_cross_entropy(x, y, **options):
    return _categorical_focal(x, y, gamma=0, **options)


def _softmax_cross_entropy(x, y, softcap=None, z_loss=0, **options):
    x = x if softcap is None else [softcap * mp.tanh(logit / softcap) for logit in x]
    penalty = z_loss and z_loss * mp.log(mp.fsum(map(mp.exp, x))) ** 2
    return _categorical_cross_entropy(softmax(x), y, **options) + penalty


def _softmax_kl_divergence(x, y, label_smoothing=0.0, class_weight=1):
    shares = distribution(y, len(x), label_smoothing)
    entropy = _categorical_cross_entropy(shares, shares, class_weight=class_weight)
    return _softmax_cross_entropy(x, shares, class_weight=class_weight) - entropy


def _poly(x, y, coefficient=2.0, **options):
    misses = mp.fdot(_shares(x, y, **options), [1 - p for p in softmax(x)])
    return _softmax_cross_entropy(x, y, **options) + coefficient * misses


def _generalized(x, y, q=0.5, **options):
    return mp.fdot(_shares(x, y, **options), [(1 - p**q) / q for p in x])


def _kl_divergence(x, y, epsilon=0, label_smoothing=0.0, class_weight=1):
    x, y = (
        [max(p, mpf(epsilon)) for p in a] for a in (x, distribution(y, len(x), label_smoothing))
    )
    return _cross_entropy(np.multiply(y, class_weight), x) - _cross_entropy(
        np.multiply(y, class_weight), y
    )


def _log_kl_divergence(x, y, log_target=False, generalized=False):
    x, y = [mp.exp(a) for a in x], [mp.exp(a) if log_target else a for a in y]
    return _kl_divergence(x, y) + generalized * (mp.fsum(x) - mp.fsum(y))


def _squares(a, b):
    return mp.fsum((one - other) ** 2 for one, other in zip(a, b, strict=True))


def _brier(x, y, label_smoothing=0.0, class_weight=1):
    shares = distribution(y, len(x), label_smoothing)
    return _squares(x, shares) * mp.fsum(np.multiply(shares, class_weight))


def _multiclass_sparsemax(x, y, label_smoothing=0.0, class_weight=1):
    shares = distribution(y, len(x), label_smoothing)
    cut = max((mp.fsum(sorted(x)[-k:]) - 1) / k for k in range(1, len(x) + 1))
    loss = (_squares(shares, x) - _squares([max(0, a - cut) for a in x], x)) / 2
    return loss * mp.fsum(np.multiply(shares, class_weight))


def _multiclass_hinge(x, y, margin=1.0, squared=False, all_rivals=False):
    hinges = [_hinge(x[int(y)] - a, 1, margin, squared) for i, a in enumerate(x) if i != y]
    return mp.fsum(hinges) / len(x) if all_rivals else max(hinges)


def _multilabel_margin(x, y):
    return mp.fsum(_hinge(a - b, 1) for a in x[y == 1] for b in x[y == 0]) / len(x)


def _cosine(x, y):
    return mp.fdot(x, y) / mp.sqrt(mp.fdot(x, x) * mp.fdot(y, y))


def _cosine_embedding(x, y, similar=1, margin=0.0):
    return 1 - _cosine(x, y) if similar > 0 else max(0, _cosine(x, y) - margin)


def _triplet(x, y, negative, margin=1.0, norm=2, swap=False, offset=0, epsilon=0):
    def distance(a, b):
        return (mp.fsum(abs(a - b + offset) ** norm) + epsilon) ** (1 / mpf(norm))

    apart = min(distance(x, negative), distance(y, negative) if swap else mp.inf)
    return max(0, margin + distance(x, y) - apart)


ROWS = {
    "categorical_cross_entropy": _categorical_cross_entropy,
    "softmax_cross_entropy": _softmax_cross_entropy,
    "categorical_focal": _categorical_focal,
    "softmax_focal": lambda x, y, **options: _categorical_focal(softmax(x), y, **options),
    "poly_cross_entropy": _poly,
    "generalized_cross_entropy": _generalized,
    "ranking_softmax": _softmax_cross_entropy,
    "nll": lambda x, y, **options: _categorical_cross_entropy([*map(mp.exp, x)], y, **options),
    "brier": _brier,
    "kl_divergence": _kl_divergence,
    "log_kl_divergence": _log_kl_divergence,
    "multiclass_sparsemax": _multiclass_sparsemax,
    "multiclass_hinge": _multiclass_hinge,
    "categorical_hinge": lambda x, y: max(0, 1 + max((1 - y) * x) - mp.fdot(x, y)),
    "multilabel_margin": _multilabel_margin,
    "cosine_embedding": _cosine_embedding,
    "triplet_margin": _triplet,
    "softmax_kl_divergence": _softmax_kl_divergence,
    "cosine_distance": lambda x, y: 1 - _cosine(x, y),
}
"""The loss of one row."""


def exact(array):
    """`array` with an mpmath number for each element."""
    return np.frompyfunc(mpf, 1, 1)(np.asarray(array, np.float64))


@mp.workdps(50)
def evaluate(case):
    """The value of a call with no weight and no mask. A loss is left unreduced."""
    options = dict(case.keywords)
    data = [exact(case.x), *(exact(options.pop(k)) for k in case.definition.data if k in options)]
    if case.name in SCORES:
        return np.array(SCORES[case.name](*data, **options), np.float64)
    formula = (ELEMENTS | ROWS)[case.name]
    values = [formula(*(a[i] for a in data), **options) for i in np.ndindex(case.entries)]
    return np.array(values, np.float64).reshape(case.entries)
