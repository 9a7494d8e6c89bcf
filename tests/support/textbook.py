"""The definition of each registered function, as a textbook gives it, in mpmath.

They share no algebra with xploss, and take no care over rounding: raise the precision instead.
"""

import numpy as np
from mpmath import mp, mpf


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


ELEMENTS = {
    "mse": lambda x, y: (x - y) ** 2,
    "mae": lambda x, y: abs(x - y),
    "msle": lambda x, y: (mp.log(1 + x) - mp.log(1 + y)) ** 2,
    "huber": _huber,
    "log_cosh": lambda x, y: mp.log(mp.cosh(x - y)),
    "poisson": lambda x, y: x + _cross_entropy([y], [x]),
    "log_poisson": lambda x, y: mp.exp(x) - y * x,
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


def _categorical_cross_entropy(x, y, epsilon=None, label_smoothing=0.0, class_weight=1):
    shares = np.multiply(distribution(y, len(x), label_smoothing), class_weight)
    return _cross_entropy(shares, [_clip(p, epsilon) for p in x])


def _softmax_cross_entropy(x, y, softcap=None, z_loss=0, **options):
    x = x if softcap is None else [softcap * mp.tanh(logit / softcap) for logit in x]
    penalty = z_loss and z_loss * mp.log(mp.fsum(map(mp.exp, x))) ** 2
    return _categorical_cross_entropy(softmax(x), y, **options) + penalty


def _softmax_focal(x, y, gamma=2.0, label_smoothing=0.0, class_weight=1):
    shares = np.multiply(distribution(y, len(x), label_smoothing), class_weight)
    return _cross_entropy(shares * [(1 - p) ** gamma for p in softmax(x)], softmax(x))


def _softmax_kl_divergence(x, y, label_smoothing=0.0, class_weight=1):
    shares = distribution(y, len(x), label_smoothing)
    entropy = _categorical_cross_entropy(shares, shares, class_weight=class_weight)
    return _softmax_cross_entropy(x, shares, class_weight=class_weight) - entropy


ROWS = {
    "categorical_cross_entropy": _categorical_cross_entropy,
    "softmax_cross_entropy": _softmax_cross_entropy,
    "softmax_focal": _softmax_focal,
    "softmax_kl_divergence": _softmax_kl_divergence,
    "cosine_distance": lambda x, y: 1 - mp.fdot(x, y) / mp.sqrt(mp.fdot(x, x) * mp.fdot(y, y)),
}
"""The loss of one row."""


def _spreads(y):
    return ((y - y.sum(0) / len(y)) ** 2).sum(0)


def _r2(x, y, multioutput="uniform_average"):
    scores = 1 - ((x - y) ** 2).sum(0) / _spreads(y)
    if multioutput == "raw_values":
        return scores
    weights = _spreads(y) if multioutput == "variance_weighted" else np.ones(np.shape(scores))
    return np.sum(weights * scores) / np.sum(weights)


SCORES = {
    "residual": lambda x, y: y - x,
    "sse": lambda x, y: ((x - y) ** 2).sum(),
    "rmse": lambda x, y: mp.sqrt(((x - y) ** 2).sum() / x.size),
    "sst": lambda y: np.sum(_spreads(y)),
    "r2": _r2,
}
"""The score of whole arrays."""


def exact(array):
    """`array` with an mpmath number for each element."""
    return np.frompyfunc(mpf, 1, 1)(np.asarray(array, np.float64))


@mp.workdps(50)
def evaluate(case):
    """The value of a call with no weight and no mask. A loss is left unreduced."""
    options = dict(case.keywords)
    data = [exact(case.x), *([exact(options.pop("target"))] if "target" in options else [])]
    if case.name in SCORES:
        return np.array(SCORES[case.name](*data, **options), np.float64)
    formula = (ELEMENTS | ROWS)[case.name]
    values = [formula(*(a[i] for a in data), **options) for i in np.ndindex(case.entries)]
    return np.array(values, np.float64).reshape(case.entries)
