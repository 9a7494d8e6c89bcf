"""Each loss as its peers spell it.

Every function takes a namespace and then the arrays, and returns what the xploss function
does by default. A loss with no row here races against its own portable formula.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from benchmarks.plan import LINEAR

Spelling: TypeAlias = Callable[..., Any]


class Peers(NamedTuple):
    textbook: Spelling | None = None
    """Over ``torch`` or ``jax.numpy``. The float64 reference, and the peer where none exists."""
    torch: Spelling | None = None
    """Over ``torch.nn.functional``."""
    optax: Spelling | None = None
    """Over ``optax.losses``."""
    sklearn: Spelling | None = None
    """Over ``sklearn.metrics``."""
    liger: Spelling | None = None
    """Over ``liger_kernel.transformers.functional``."""
    chunked: Spelling | None = None
    """Over ``torch.nn``."""
    settings: tuple[tuple[str, str, tuple[int, ...]], ...] = ()
    """For a rival that can be tuned: its name, a keyword of its spelling, and values to try."""
    soft_target: bool = False
    """Whether a loss over classes races on distributions instead of labels."""


def _picked(xp: Any, x: Any, labels: Any) -> Any:
    take = xp.take_along_dim if hasattr(xp, "take_along_dim") else xp.take_along_axis
    return take(x, labels[:, None], 1)


def _log_softmax(xp: Any, logits: Any) -> Any:
    return logits - xp.log(xp.exp(logits).sum(-1))[:, None]


def _sigmoid(xp: Any, logits: Any) -> Any:
    return 1 / (1 + xp.exp(-logits))


def _bernoulli(xp: Any, p: Any, t: Any) -> Any:
    return -t * xp.log(p) - (1 - t) * xp.log1p(-p)


def _focal(xp: Any, logits: Any, t: Any) -> Any:
    p = _sigmoid(xp, logits)
    return ((t * (1 - p) + (1 - t) * p) ** 2 * _bernoulli(xp, p, t)).mean()


def _cross_entropy(xp: Any, logits: Any, labels: Any) -> Any:
    return -_picked(xp, _log_softmax(xp, logits), labels).mean()


def _softmax_focal(xp: Any, logits: Any, labels: Any) -> Any:
    log_p = _picked(xp, _log_softmax(xp, logits), labels)
    return -((1 - xp.exp(log_p)) ** 2 * log_p).mean()


def _torch_linear(f: Any, hidden: Any, projection: Any, labels: Any) -> Any:
    if hasattr(f, "linear_cross_entropy"):  # from torch 2.13
        return f.linear_cross_entropy(hidden, projection, labels)
    return f.cross_entropy(f.linear(hidden, projection), labels)


def _torch_chunked(nn: Any, *arrays: Any, batch_chunk_size: int | None = None) -> Any:
    method = None if batch_chunk_size else "auto"
    options = nn.LinearCrossEntropyOptions(
        batch_chunk_size=batch_chunk_size, chunking_method=method
    )
    return nn.functional.linear_cross_entropy(*arrays, options=options)


def _optax_softmax(losses: Any, logits: Any, labels: Any, axis: int = -1) -> Any:
    return losses.softmax_cross_entropy_with_integer_labels(logits, labels, axis=axis).mean()


def _huber(xp: Any, p: Any, t: Any) -> Any:
    size = xp.abs(p - t)
    return xp.where(size <= 1, 0.5 * size**2, size - 0.5).mean()


def _cosine(xp: Any, p: Any, t: Any) -> Any:
    return 1 - ((p * t).sum(-1) / xp.sqrt((p * p).sum(-1) * (t * t).sum(-1))).mean()


def _optax_kl(losses: Any, logits: Any, t: Any) -> Any:
    import jax

    return losses.kl_divergence(jax.nn.log_softmax(logits), t).mean()


PEERS = {
    "mse": Peers(
        lambda xp, p, t: ((p - t) ** 2).mean(),
        torch=lambda f, p, t: f.mse_loss(p, t),
        optax=lambda o, p, t: o.squared_error(p, t).mean(),
        sklearn=lambda s, p, t: s.mean_squared_error(t, p),
    ),
    "mae": Peers(
        lambda xp, p, t: xp.abs(p - t).mean(),
        torch=lambda f, p, t: f.l1_loss(p, t),
        sklearn=lambda s, p, t: s.mean_absolute_error(t, p),
    ),
    "msle": Peers(
        lambda xp, p, t: ((xp.log1p(p) - xp.log1p(t)) ** 2).mean(),
        sklearn=lambda s, p, t: s.mean_squared_log_error(t, p),
    ),
    "huber": Peers(
        _huber,
        torch=lambda f, p, t: f.huber_loss(p, t),
        optax=lambda o, p, t: o.huber_loss(p, t).mean(),
    ),
    "log_cosh": Peers(
        lambda xp, p, t: xp.log(xp.cosh(p - t)).mean(),
        optax=lambda o, p, t: o.log_cosh(p, t).mean(),
    ),
    "poisson": Peers(
        lambda xp, p, t: (p - t * xp.log(p)).mean(),
        torch=lambda f, p, t: f.poisson_nll_loss(p, t, log_input=False),
    ),
    "log_poisson": Peers(
        lambda xp, p, t: (xp.exp(p) - t * p).mean(),
        torch=lambda f, p, t: f.poisson_nll_loss(p, t),
    ),
    "sigmoid_cross_entropy": Peers(
        lambda xp, p, t: _bernoulli(xp, _sigmoid(xp, p), t).mean(),
        torch=lambda f, p, t: f.binary_cross_entropy_with_logits(p, t),
        optax=lambda o, p, t: o.sigmoid_binary_cross_entropy(p, t).mean(),
    ),
    "sigmoid_focal": Peers(_focal, optax=lambda o, p, t: o.sigmoid_focal_loss(p, t).mean()),
    "binary_cross_entropy": Peers(
        lambda xp, p, t: _bernoulli(xp, p, t).mean(),
        torch=lambda f, p, t: f.binary_cross_entropy(p, t),
    ),
    "softmax_cross_entropy": Peers(
        _cross_entropy,
        torch=lambda f, p, t: f.cross_entropy(p, t),
        optax=_optax_softmax,
        liger=lambda liger, p, t: liger.liger_cross_entropy(p, t),
    ),
    "softmax_focal": Peers(_softmax_focal),
    LINEAR: Peers(
        lambda xp, h, w, t: _cross_entropy(xp, h @ w.T, t),
        torch=_torch_linear,
        optax=lambda o, h, w, t: _optax_softmax(o, h @ w.T, t),
        liger=lambda liger, *arrays, **setting: liger.liger_fused_linear_cross_entropy(
            *arrays, **setting
        ),
        chunked=_torch_chunked,
        settings=(
            ("torch-chunked", "batch_chunk_size", (128, 256, 512, 1024, 2048)),
            ("liger", "chunk_mem_const", (2, 4, 8, 16)),
        ),
    ),
    "softmax_kl_divergence": Peers(
        lambda xp, p, t: (t * (xp.log(t) - _log_softmax(xp, p))).sum(-1).mean(),
        torch=lambda f, p, t: f.kl_div(f.log_softmax(p, -1), t, reduction="batchmean"),
        optax=_optax_kl,
        soft_target=True,
    ),
    "categorical_cross_entropy": Peers(
        lambda xp, p, t: -xp.log(_picked(xp, p, t)).mean(),
        sklearn=lambda s, p, t: s.log_loss(t, p, labels=range(p.shape[1])),
    ),
    "cosine_distance": Peers(
        _cosine,
        torch=lambda f, p, t: 1 - f.cosine_similarity(p, t, dim=-1).mean(),
        optax=lambda o, p, t: o.cosine_distance(p, t).mean(),
    ),
    "residual": Peers(lambda xp, p, t: t - p),
    "sse": Peers(
        lambda xp, p, t: ((p - t) ** 2).sum(),
        torch=lambda f, p, t: f.mse_loss(p, t, reduction="sum"),
        optax=lambda o, p, t: o.squared_error(p, t).sum(),
    ),
    "rmse": Peers(
        lambda xp, p, t: xp.sqrt(((p - t) ** 2).mean()),
        torch=lambda f, p, t: f.mse_loss(p, t).sqrt(),
        sklearn=lambda s, p, t: s.root_mean_squared_error(t, p),
    ),
    "sst": Peers(lambda xp, t: ((t - t.mean()) ** 2).sum()),
    "r2": Peers(
        lambda xp, p, t: 1 - ((p - t) ** 2).sum() / ((t - t.mean()) ** 2).sum(),
        sklearn=lambda s, p, t: s.r2_score(t, p),
    ),
}


def peers_of(loss: str) -> Peers:
    return PEERS.get(loss, Peers())
