"""The element-wise losses."""

import math
from typing import Any

from benchmarks.peers.spelling import Peers, functional, instance, metric, ramp, special


def _sigmoid(xp: Any, logits: Any) -> Any:
    return 1 / (1 + xp.exp(-logits))


def _bernoulli(xp: Any, p: Any, t: Any) -> Any:
    return -t * xp.log(p) - (1 - t) * xp.log1p(-p)


def _focal(xp: Any, p: Any, t: Any) -> Any:
    return (t * (1 - p) + (1 - t) * p) ** 2 * _bernoulli(xp, p, t)


def _huber(xp: Any, p: Any, t: Any) -> Any:
    size = xp.abs(p - t)
    return xp.where(size <= 1, 0.5 * size**2, size - 0.5)


def tweedie(xp: Any, p: Any, t: Any) -> Any:
    return 2 * (-4 * t**0.5 + 2 * t * p**-0.5 + 2 * p**0.5)


def pinball(xp: Any, p: Any, t: Any) -> Any:
    return xp.abs(t - p) / 2 + 0.4 * (t - p)


def _crps(xp: Any, p: Any, t: Any, scale: Any) -> Any:
    z = (t - p) / scale
    density = math.sqrt(2 / math.pi) * xp.exp(-0.5 * z * z)
    return scale * (z * special(xp).erf(z / math.sqrt(2)) + density - 1 / math.sqrt(math.pi))


def _negative_binomial(xp: Any, p: Any, t: Any, dispersion: Any) -> Any:
    r, lgamma = 1 / dispersion, special(xp).gammaln
    return lgamma(r) + lgamma(t + 1) - lgamma(t + r) + r * xp.log1p(p / r) + t * xp.log1p(r / p)


def _sparsemax(xp: Any, p: Any, t: Any) -> Any:
    return xp.where(p <= -1, 0, xp.where(p >= 1, p, (p + 1) ** 2 / 4)) - t * p + t * (t - 1)


PEERS = {
    "mse": Peers(
        lambda xp, p, t: (p - t) ** 2,
        torch=functional("mse_loss"),
        optax=functional("squared_error"),
        sklearn=metric("mean_squared_error"),
        keras=instance("MeanSquaredError"),
    ),
    "mae": Peers(
        lambda xp, p, t: xp.abs(p - t),
        torch=functional("l1_loss"),
        sklearn=metric("mean_absolute_error"),
        keras=instance("MeanAbsoluteError"),
    ),
    "msle": Peers(
        lambda xp, p, t: (xp.log1p(p) - xp.log1p(t)) ** 2,
        sklearn=metric("mean_squared_log_error"),
    ),
    "mape": Peers(
        lambda xp, p, t: xp.abs(p - t) / xp.clip(xp.abs(t), 1e-3, None),
        options={"epsilon": 1e-3},
    ),
    "huber": Peers(
        _huber, functional("huber_loss"), functional("huber_loss"), keras=instance("Huber")
    ),
    "smooth_l1": Peers(_huber, functional("smooth_l1_loss")),
    "log_cosh": Peers(
        lambda xp, p, t: xp.log(xp.cosh(p - t)),
        optax=functional("log_cosh"),
        keras=instance("LogCosh"),
    ),
    "quantile": Peers(
        pinball, sklearn=metric("mean_pinball_loss", alpha=0.9), options={"level": 0.9}
    ),
    "gaussian_nll": Peers(
        lambda xp, p, t, v: 0.5 * (xp.log(v) + (p - t) ** 2 / v),
        torch=functional("gaussian_nll_loss"),
        arrays=("variance",),
    ),
    "gaussian_crps": Peers(_crps, arrays=("scale",)),
    "poisson": Peers(
        lambda xp, p, t: p - t * xp.log(p),
        torch=functional("poisson_nll_loss", log_input=False, eps=0),
        keras=instance("Poisson"),
    ),
    "log_poisson": Peers(lambda xp, p, t: xp.exp(p) - t * p, functional("poisson_nll_loss")),
    "negative_binomial_nll": Peers(_negative_binomial, arrays=("dispersion",)),
    "tweedie_deviance": Peers(tweedie, sklearn=metric("mean_tweedie_deviance", power=1.5)),
    "sigmoid_cross_entropy": Peers(
        lambda xp, p, t: _bernoulli(xp, _sigmoid(xp, p), t),
        torch=functional("binary_cross_entropy_with_logits"),
        optax=functional("sigmoid_binary_cross_entropy"),
        keras=instance("BinaryCrossentropy", from_logits=True),
    ),
    "sigmoid_focal": Peers(
        lambda xp, p, t: _focal(xp, _sigmoid(xp, p), t),
        optax=functional("sigmoid_focal_loss"),
        keras=instance("BinaryFocalCrossentropy", from_logits=True),
    ),
    "binary_cross_entropy": Peers(
        _bernoulli, functional("binary_cross_entropy"), keras=instance("BinaryCrossentropy")
    ),
    "binary_focal": Peers(_focal, keras=instance("BinaryFocalCrossentropy")),
    "hinge": Peers(
        lambda xp, p, t: ramp(xp, 1 - p * t),
        optax=functional("hinge_loss"),
        keras=instance("Hinge"),
    ),
    "hinge_embedding": Peers(
        lambda xp, p, t: xp.where(t > 0, p, ramp(xp, 1 - p)), functional("hinge_embedding_loss")
    ),
    "margin_ranking": Peers(
        lambda xp, p, t, order: ramp(xp, -order * (p - t)),
        torch=functional("margin_ranking_loss"),
        arrays=("order",),
    ),
    "sparsemax": Peers(_sparsemax),
    "cauchy": Peers(lambda xp, p, t: xp.log1p((p - t) ** 2)),
    "residual": Peers(lambda xp, p, t: t - p),
}
