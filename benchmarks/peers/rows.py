"""The losses over a class or feature axis, which is the last."""

from typing import Any

from benchmarks.peers.spelling import Peers, functional, instance, metric, ramp
from benchmarks.plan import LINEAR

_EITHER = ("labels", "soft")


def picked(xp: Any, x: Any, target: Any) -> Any:
    """`x` at each label, or its mean under a distribution."""
    if target.ndim == x.ndim:
        return (target * x).sum(-1)
    take = xp.take_along_dim if hasattr(xp, "take_along_dim") else xp.take_along_axis
    return take(x, target[:, None], 1)[:, 0]


def _counting(xp: Any, x: Any) -> Any:
    return xp.cumsum(xp.ones_like(x[0], dtype=xp.int32), 0)


def one_hot(xp: Any, x: Any, labels: Any) -> Any:
    return xp.where(_counting(xp, x) == labels[:, None] + 1, xp.ones_like(x[0]), 0)


def _log_softmax(xp: Any, logits: Any) -> Any:
    return logits - xp.log(xp.exp(logits).sum(-1))[:, None]


def _cross_entropy(xp: Any, logits: Any, target: Any) -> Any:
    return -picked(xp, _log_softmax(xp, logits), target)


def _softmax_focal(xp: Any, logits: Any, labels: Any) -> Any:
    surprise = _cross_entropy(xp, logits, labels)
    return (1 - xp.exp(-surprise)) ** 2 * surprise


def _poly(xp: Any, logits: Any, t: Any) -> Any:
    logs = _log_softmax(xp, logits)
    return picked(xp, 2 * (1 - xp.exp(logs)) - logs, t)


def _categorical_focal(xp: Any, p: Any, labels: Any) -> Any:
    p = picked(xp, p, labels)
    return -((1 - p) ** 2) * xp.log(p)


def _torch_linear(f: Any, hidden: Any, projection: Any, labels: Any, **keywords: Any) -> Any:
    if hasattr(f, "linear_cross_entropy"):  # from torch 2.13
        return f.linear_cross_entropy(hidden, projection, labels, **keywords)
    return f.cross_entropy(f.linear(hidden, projection), labels, **keywords)


def _torch_chunked(nn: Any, *arrays: Any, batch_chunk_size: int | None = None) -> Any:
    method = None if batch_chunk_size else "auto"
    options = nn.LinearCrossEntropyOptions(
        batch_chunk_size=batch_chunk_size, chunking_method=method
    )
    return nn.functional.linear_cross_entropy(*arrays, options=options)


def _torch_kl(f: Any, logs: Any, t: Any, reduction: str) -> Any:
    loss = f.kl_div(logs, t, reduction="batchmean" if reduction == "mean" else reduction)
    return loss.sum(-1) if reduction == "none" else loss


def _torch_cosine(f: Any, p: Any, t: Any, reduction: str) -> Any:
    return f.cosine_embedding_loss(p, t, p.new_ones(len(p)), reduction=reduction)


def _optax_softmax(losses: Any, logits: Any, target: Any, axis: int = -1) -> Any:
    if target.ndim == logits.ndim:
        return losses.softmax_cross_entropy(logits, target)
    return losses.softmax_cross_entropy_with_integer_labels(logits, target, axis=axis)


def _optax_kl(losses: Any, logits: Any, t: Any) -> Any:
    import jax

    return losses.kl_divergence(jax.nn.log_softmax(logits), t)


def _keras_cross_entropy(**fixed: Any) -> Any:
    dense, sparse = (instance(f"{kind}CategoricalCrossentropy", **fixed) for kind in ("", "Sparse"))
    return lambda keras, p, t: (dense if t.ndim == p.ndim else sparse)(keras, p, t)


def with_classes(name: str, **fixed: Any) -> Any:
    """A scikit-learn metric, told of the classes that a sample may lack."""
    return lambda s, p, t, **k: metric(name, labels=range(p.shape[1]), **fixed)(s, p, t, **k)


def _cosine(xp: Any, p: Any, t: Any) -> Any:
    return (p * t).sum(-1) / xp.sqrt((p * p).sum(-1) * (t * t).sum(-1))


def _cosine_embedding(xp: Any, p: Any, t: Any, similar: Any) -> Any:
    cosine = _cosine(xp, p, t)
    return xp.where(similar > 0, 1 - cosine, ramp(xp, cosine))


def _triplet(xp: Any, anchor: Any, positive: Any, negative: Any) -> Any:
    near, far = (xp.sqrt(((anchor - x) ** 2).sum(-1)) for x in (positive, negative))
    return ramp(xp, 1 + near - far)


def _multiclass_hinge(xp: Any, x: Any, labels: Any) -> Any:
    rival = xp.amax(xp.where(one_hot(xp, x, labels) > 0, -xp.inf, x), -1)
    return ramp(xp, 1 + rival - picked(xp, x, labels))


def _sparsemax(xp: Any, x: Any, labels: Any) -> Any:
    ranked = xp.sort(-x, -1)
    cuts = (-xp.cumsum(getattr(ranked, "values", ranked), -1) - 1) / _counting(xp, x)
    cut = xp.amax(cuts, -1)
    return (ramp(xp, x - cut[:, None]) ** 2).sum(-1) / 2 + cut + 0.5 - picked(xp, x, labels)


def _torch_multilabel(f: Any, x: Any, t: Any, reduction: str) -> Any:
    present, classes = t.sort(dim=-1, descending=True)
    return f.multilabel_margin_loss(x, classes.where(present > 0, -1), reduction=reduction)


PEERS = {
    "softmax_cross_entropy": Peers(
        _cross_entropy,
        torch=functional("cross_entropy"),
        optax=_optax_softmax,
        keras=_keras_cross_entropy(from_logits=True),
        liger=functional("liger_cross_entropy"),
        targets=_EITHER,
    ),
    "softmax_focal": Peers(_softmax_focal),
    "poly_cross_entropy": Peers(
        _poly, optax=functional("poly_loss_cross_entropy"), targets=("soft",)
    ),
    "ranking_softmax": Peers(
        _cross_entropy, optax=functional("ranking_softmax_loss", reduce_fn=None)
    ),
    LINEAR: Peers(
        lambda xp, h, w, t: _cross_entropy(xp, h @ w.T, t),
        torch=_torch_linear,
        optax=lambda o, h, w, t: _optax_softmax(o, h @ w.T, t),
        liger=functional("liger_fused_linear_cross_entropy"),
        chunked=_torch_chunked,
        settings=(
            ("torch-chunked", "batch_chunk_size", (128, 256, 512, 1024, 2048)),
            ("liger", "chunk_mem_const", (2, 4, 8, 16)),
        ),
    ),
    "softmax_kl_divergence": Peers(
        lambda xp, p, t: (t * (xp.log(t) - _log_softmax(xp, p))).sum(-1),
        torch=lambda f, p, t, reduction: _torch_kl(f, p.log_softmax(-1), t, reduction),
        optax=_optax_kl,
        targets=("soft",),
    ),
    "kl_divergence": Peers(lambda xp, p, t: (t * xp.log(t / p)).sum(-1), targets=("soft",)),
    "log_kl_divergence": Peers(
        lambda xp, p, t: (t * (xp.log(t) - p)).sum(-1), _torch_kl, functional("kl_divergence")
    ),
    "categorical_cross_entropy": Peers(
        lambda xp, p, t: -xp.log(picked(xp, p, t)), sklearn=with_classes("log_loss")
    ),
    "categorical_focal": Peers(_categorical_focal),
    "generalized_cross_entropy": Peers(
        lambda xp, p, t: 2 * (1 - picked(xp, p, t) ** 0.5),
        keras=instance("CategoricalGeneralizedCrossEntropy"),
    ),
    "nll": Peers(lambda xp, p, t: -picked(xp, p, t), functional("nll_loss")),
    "brier": Peers(
        lambda xp, p, t: ((p - one_hot(xp, p, t)) ** 2).sum(-1),
        sklearn=with_classes("brier_score_loss", scale_by_half=False),
    ),
    "multiclass_hinge": Peers(_multiclass_hinge, optax=functional("multiclass_hinge_loss")),
    "categorical_hinge": Peers(
        lambda xp, p, t: ramp(xp, 1 + xp.amax((1 - t) * p, -1) - (t * p).sum(-1)),
        keras=instance("CategoricalHinge"),
    ),
    "multilabel_margin": Peers(torch=_torch_multilabel),
    "multiclass_sparsemax": Peers(_sparsemax, optax=functional("multiclass_sparsemax_loss")),
    "cosine_distance": Peers(
        lambda xp, p, t: 1 - _cosine(xp, p, t), _torch_cosine, functional("cosine_distance")
    ),
    "cosine_embedding": Peers(
        _cosine_embedding, functional("cosine_embedding_loss"), arrays=("similar",)
    ),
    "triplet_margin": Peers(
        _triplet,
        torch=functional("triplet_margin_loss"),
        optax=functional("triplet_margin_loss"),
        arrays=("negative",),
    ),
}
