"""The definition of each score, on arrays of mpmath numbers, with no weight and no mask."""

import numpy as np
from mpmath import mp, mpf


def _by_column(score):
    """``score(x, y, **options)`` gives one column's score, and its weight by variance."""

    def combined(x, y, multioutput="uniform_average", **options):
        columns = zip(x.reshape(len(x), -1).T, y.reshape(len(y), -1).T, strict=True)
        scores, variances = np.array([score(*column, **options) for column in columns]).T
        if multioutput == "raw_values":
            return scores.reshape(x.shape[1:])
        weights = variances if multioutput == "variance_weighted" else np.ones(len(scores))
        return np.sum(weights * scores) / np.sum(weights)

    return combined


def _spreads(y):
    return ((y - y.sum(0) / len(y)) ** 2).sum(0)


def _r2(x, y):
    return 1 - ((x - y) ** 2).sum() / _spreads(y), _spreads(y)


def _explained_variance(x, y):
    return 1 - _spreads(x - y) / _spreads(y), _spreads(y)


def _median(x, y):
    errors = sorted(abs(x - y))
    return (errors[len(errors) // 2] + errors[(len(errors) - 1) // 2]) / 2, 1


def _d2_quantile(x, y, level=0.5):
    def loss(forecast):
        return mp.fsum(max(mpf(level) * e, (mpf(level) - 1) * e) for e in y - forecast)

    return 1 - loss(x) / min(loss(constant) for constant in y), 1


def _deviance(m, y, p):
    if p == 0:
        return (y - m) ** 2
    if p == 1:
        return 2 * ((y * mp.log(y / m) if y else 0) - y + m)
    if p == 2:
        return 2 * (mp.log(m / y) + y / m - 1)
    own = max(y, 0) ** (2 - p) / ((1 - p) * (2 - p))
    return 2 * (own - y * m ** (1 - p) / (1 - p) + m ** (2 - p) / (2 - p))


def _d2_tweedie(x, y, power=1.5):
    deviance = np.frompyfunc(_deviance, 3, 1)
    return 1 - deviance(x, y, mpf(power)).sum() / deviance(y.sum() / len(y), y, mpf(power)).sum(), 1


def _one_hot(x, y):
    return y if y.shape == x.shape else (y[..., None] == np.arange(x.shape[-1])) * mpf(1)


def _d2_classes(loss, x, y):
    y = _one_hot(x, y).reshape(-1, x.shape[-1])
    x, shares = x.reshape(y.shape), np.broadcast_to(y.sum(0) / len(y), y.shape)
    return 1 - loss(x, y) / loss(shares, y)


def _d2_cross_entropy(x, y, epsilon=None):
    x = x if epsilon is None else np.clip(x, mpf(epsilon), 1 - mpf(epsilon))
    return _d2_classes(lambda p, hot: -mp.fsum(map(mp.log, p[hot == 1])), x, y)


def _dice(x, y, alpha=0.5, beta=0.5, smooth=0, axis=None):
    hits = (x * y).sum(axis)
    return (hits + smooth) / (
        hits + alpha * (x.sum(axis) - hits) + beta * (y.sum(axis) - hits) + smooth
    )


def _generalized_dice(x, y, smooth=0, epsilon=0, per_class=False):
    y, axes = _one_hot(x, y), tuple(range(x.ndim - 1))
    volumes = y.sum(axes)
    least = min(volume for volume in volumes if volume)
    weights = np.array([1 / (volume**2 + epsilon or least**2) for volume in volumes])
    if per_class:
        return (weights * _dice(x, y, smooth=smooth, axis=axes)).sum() / weights.sum()
    found = (weights * (2 * (x * y).sum(axes) + 2 * smooth)).sum()
    return found / (weights * ((x + y).sum(axes) + 2 * smooth)).sum()


def _rmse(x, y):
    return mp.sqrt(((x - y) ** 2).sum() / x.size)


_log1p = np.frompyfunc(mp.log1p, 1, 1)

SCORES = {
    "residual": lambda x, y: y - x,
    "sse": lambda x, y: ((x - y) ** 2).sum(),
    "rmse": _rmse,
    "rmsle": lambda x, y: _rmse(_log1p(x), _log1p(y)),
    "max_error": lambda x, y: abs(x - y).max(),
    "median_absolute_error": _by_column(_median),
    "sst": lambda y: np.sum(_spreads(y)),
    "r2": _by_column(_r2),
    "explained_variance": _by_column(_explained_variance),
    "d2_quantile": _by_column(_d2_quantile),
    "d2_tweedie": _by_column(_d2_tweedie),
    "d2_cross_entropy": _d2_cross_entropy,
    "d2_brier": lambda x, y: _d2_classes(lambda p, hot: ((p - hot) ** 2).sum(), x, y),
    "dice": _dice,
    "generalized_dice": _generalized_dice,
}
"""The score of whole arrays."""
