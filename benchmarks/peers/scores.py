"""The scores of whole arrays."""

from typing import Any

from benchmarks.peers.elements import pinball, tweedie
from benchmarks.peers.rows import one_hot, picked, with_classes
from benchmarks.peers.spelling import Peers, instance, metric


def _spread(t: Any) -> Any:
    return ((t - t.mean(0)) ** 2).sum()


def _d2_cross_entropy(xp: Any, p: Any, t: Any) -> Any:
    shares = one_hot(xp, p, t).mean(0)
    return 1 - xp.log(picked(xp, p, t)).mean() / xp.log(shares[t]).mean()


def _d2_brier(xp: Any, p: Any, t: Any) -> Any:
    t = one_hot(xp, p, t)
    return 1 - ((p - t) ** 2).sum() / _spread(t)


def _ranked(xp: Any, x: Any) -> Any:
    ranked = xp.sort(x)
    return getattr(ranked, "values", ranked)


def _median(xp: Any, p: Any, t: Any) -> Any:
    return _ranked(xp, xp.abs(p - t))[(len(t) - 1) // 2 : len(t) // 2 + 1].mean()


def _d2_quantile(xp: Any, p: Any, t: Any) -> Any:
    best = _ranked(xp, t)[9 * len(t) // 10]
    return 1 - pinball(xp, p, t).sum() / pinball(xp, best, t).sum()


def _generalized_dice(xp: Any, p: Any, t: Any) -> Any:
    t = one_hot(xp, p, t)
    volume = t.sum(0)
    weight = xp.where(volume > 0, volume, xp.where(volume > 0, volume, xp.inf).min()) ** -2
    return 2 * (weight * (p * t).sum(0)).sum() / (weight * (p + t).sum(0)).sum()


_DICE = instance("Dice")

PEERS = {
    "sse": Peers(
        lambda xp, p, t: ((p - t) ** 2).sum(),
        torch=lambda f, p, t: f.mse_loss(p, t, reduction="sum"),
        optax=lambda o, p, t: o.squared_error(p, t).sum(),
    ),
    "rmse": Peers(
        lambda xp, p, t: xp.sqrt(((p - t) ** 2).mean()),
        torch=lambda f, p, t: f.mse_loss(p, t).sqrt(),
        sklearn=metric("root_mean_squared_error"),
    ),
    "rmsle": Peers(
        lambda xp, p, t: xp.sqrt(((xp.log1p(p) - xp.log1p(t)) ** 2).mean()),
        sklearn=metric("root_mean_squared_log_error"),
    ),
    "sst": Peers(lambda xp, t: _spread(t)),
    "r2": Peers(lambda xp, p, t: 1 - ((p - t) ** 2).sum() / _spread(t), sklearn=metric("r2_score")),
    "explained_variance": Peers(
        lambda xp, p, t: 1 - _spread(p - t) / _spread(t), sklearn=metric("explained_variance_score")
    ),
    "max_error": Peers(lambda xp, p, t: xp.abs(p - t).max(), sklearn=metric("max_error")),
    "median_absolute_error": Peers(_median, sklearn=metric("median_absolute_error")),
    "d2_tweedie": Peers(
        lambda xp, p, t: 1 - tweedie(xp, p, t).sum() / tweedie(xp, t.mean(), t).sum(),
        sklearn=metric("d2_tweedie_score", power=1.5),
        options={"power": 1.5},
    ),
    "d2_quantile": Peers(
        _d2_quantile, sklearn=metric("d2_pinball_score", alpha=0.9), options={"level": 0.9}
    ),
    "d2_cross_entropy": Peers(_d2_cross_entropy, sklearn=with_classes("d2_log_loss_score")),
    "d2_brier": Peers(_d2_brier, sklearn=with_classes("d2_brier_score")),
    "dice": Peers(
        lambda xp, p, t: 2 * (p * t).sum() / (p + t).sum(), keras=lambda *call: 1 - _DICE(*call)
    ),
    "generalized_dice": Peers(_generalized_dice),
}
