"""The linear losses on whole logits in NumPy, and their gradients by complex steps."""

import numpy as np

import xploss

TOKENS, FEATURES, CLASSES = (3, 7), 4, 19
CHUNKED = {"memory_budget": 5 * CLASSES * 8}
"""Several chunks, the last one ragged."""


def log_softmax(hidden, projection, bias=None, softcap=None, temperature=1.0):
    logits = hidden @ projection.T + (0 if bias is None else bias)
    logits = (logits if softcap is None else softcap * np.tanh(logits / softcap)) / temperature
    normaliser = np.log(np.exp(logits).sum(-1, keepdims=True))
    return logits - normaliser, normaliser[..., 0]


def reduced(losses, counts, keep, weight=1.0, reduction="mean", axis=None, denominator=None):
    terms = np.where(keep, weight * losses, 0)
    if reduction != "mean":
        return terms if reduction == "none" else terms.sum(axis)
    divisor = np.where(keep, weight * counts, 0).sum(axis) if denominator is None else denominator
    return terms.sum(axis) / divisor


def cross_entropy(hidden, projection, target, bias=None, softcap=None, z_loss=0.0, **rest):
    smoothing, mask = rest.pop("label_smoothing", 0.0), rest.pop("mask", True)
    class_weight = rest.pop("class_weight", np.ones(len(projection)))
    keep = mask & (target != rest.pop("ignore_index", -100))
    one_hot = target[..., None] == np.arange(len(projection))
    shares = class_weight * ((1 - smoothing) * one_hot + smoothing / len(projection))
    logs, normaliser = log_softmax(hidden, projection, bias, softcap)
    losses = z_loss * normaliser**2 - (shares * logs).sum(-1)
    return reduced(losses, (one_hot * class_weight).sum(-1), keep, **rest)


def kl_divergence(hidden, projection, teacher_hidden, teacher_projection, **rest):
    heat, keep = rest.pop("temperature", 1.0), rest.pop("mask", True)
    p, _ = log_softmax(hidden, projection, rest.pop("bias", None), None, heat)
    q, _ = log_softmax(
        teacher_hidden, teacher_projection, rest.pop("teacher_bias", None), None, heat
    )
    losses = (np.exp(q) * (q - p)).sum(-1)
    return reduced(losses, np.ones(losses.shape), keep, **rest)


def token_stats(hidden, projection, target, mask=True, **rest):
    logs, _ = log_softmax(hidden, projection, **rest)
    keep, one_hot = mask & (target != -100), target[..., None] == np.arange(len(projection))
    picked, entropy = (logs * one_hot).sum(-1), -(np.exp(logs) * logs).sum(-1)
    return picked * keep, entropy * keep, np.where(keep, logs.real.argmax(-1), -1)


def _mixed(stats):
    def function(hidden, **keywords):
        log_probability, entropy, _ = stats(hidden, **keywords)
        return log_probability - 3 * entropy

    return function


PAIRS = {
    "cross_entropy": (xploss.linear_cross_entropy, cross_entropy),
    "kl_divergence": (xploss.linear_kl_divergence, kl_divergence),
    "token_stats": (_mixed(xploss.linear_token_stats), _mixed(token_stats)),
}


def arguments(name, *extras, tokens=TOKENS, **options):
    """Random keywords for a call, with a random array for each of `extras`."""
    rng = np.random.default_rng(0)
    labels = np.where(rng.random(tokens) < 0.4, -100, rng.integers(CLASSES, size=tokens))
    pool = {
        "hidden": rng.normal(size=(*tokens, FEATURES)),
        "projection": rng.normal(size=(CLASSES, FEATURES)),
        "target": labels,
        "teacher_hidden": rng.normal(size=(*tokens, 3)),
        "teacher_projection": rng.normal(size=(CLASSES, 3)),
        "bias": rng.normal(size=CLASSES),
        "teacher_bias": rng.normal(size=CLASSES),
        "class_weight": rng.uniform(0.5, 2, CLASSES),
        "weight": rng.uniform(0.5, 2, tokens),
        "mask": rng.random(tokens) < 0.8,
    }
    data = ("teacher_hidden", "teacher_projection") if name == "kl_divergence" else ("target",)
    return {key: pool[key] for key in ("hidden", "projection", *data, *extras)} | options


def gradient(function, keywords, by, upstream=1.0):
    """Exact to rounding, because the references are analytic."""
    x = np.asarray(keywords[by], np.float64)
    steps = 1e-30j * np.eye(x.size).reshape(x.size, *x.shape)
    values = [np.sum(upstream * function(**keywords | {by: x + step})) for step in steps]
    return np.imag(values).reshape(x.shape) * 1e30


def heads(keywords):
    return [key for key in keywords if key.endswith(("hidden", "projection", "bias"))]
