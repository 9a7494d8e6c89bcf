"""Seeded random calls of every function in ``optax.losses``."""

import random
import zlib

import jax
import jax.numpy as jnp
import numpy as np


class Draw(random.Random):
    """NumPy arrays of one float dtype. Seed 0 passes no option, and seed 1 passes all."""

    def __init__(self, name, seed, dtype):
        super().__init__(zlib.crc32(f"{name} {seed}".encode()))
        self.dtype, self.numbers = dtype, np.random.default_rng(self.getrandbits(32))
        self.share = {0: 0.0, 1: 1.0}.get(seed, 0.6)

    def shape(self, low=0, high=3):
        return tuple(self.randint(2, 4) for _ in range(self.randint(low, high)))

    def mostly(self, shape):
        """`shape`, or one that broadcasts to it."""
        return self.choice((shape, shape, shape[1:] or shape, (1, *shape[1:])[: len(shape)]))

    def real(self, shape, low=-3.0, high=3.0):
        return np.asarray(self.numbers.uniform(low, high, shape)).astype(self.dtype)

    def unit(self, shape):
        return self.real(shape, 0.05, 0.95)

    def labels(self, shape, high, low=0):
        return np.asarray(self.numbers.integers(low, high, shape), np.int32)

    def flags(self, shape):
        return self.labels(shape, 4) > 0

    def axes(self, shape):
        return 0, -1, len(shape) // 2, tuple(self.sample(range(len(shape)), min(2, len(shape))))

    def options(self, **choices):
        return {k: self.choice(some) for k, some in choices.items() if self.random() < self.share}


def errors(d, broadcasts=False, **choices):
    shape = d.shape()
    targets = d.real(d.mostly(shape) if broadcasts else shape)
    return (d.real(shape),), d.options(targets=[targets], **choices)


def binary(d, **choices):
    shape = d.shape()
    labels = d.choice((d.unit(d.mostly(shape)), d.labels(shape, 2), d.flags(shape)))
    return (d.real(shape), labels), d.options(**choices)


def signed(d, broadcasts=False):
    shape = d.shape()
    return (d.real(shape), 2 * d.labels(d.mostly(shape) if broadcasts else shape, 2) - 1), {}


def labelled(d, low=1, high=3):
    shape = d.shape(low, high)
    return (d.real(shape), d.labels(shape[:-1], shape[-1])), {}


def rows(d, targets=Draw.unit, **choices):
    shape = d.shape(1)
    options = d.options(axis=(*d.axes(shape), None), where=[d.flags(shape)], **choices)
    return (d.real(shape, high=1.0), targets(d, d.mostly(shape))), options


def cosine(d):
    args, options = rows(d, Draw.real, epsilon=(1e-3, 4.0))
    if "where" in options:
        options.setdefault("epsilon", 1e-3)  # or a row with nothing left is NaN in optax
    return args, options


def integer_labels(d):
    shape = d.shape(1)
    options = d.options(axis=d.axes(shape))
    axes = tuple(int(a) % len(shape) for a in np.atleast_1d(options.get("axis", -1)))
    entries = tuple(n for a, n in enumerate(shape) if a not in axes)
    classes = int(np.prod([shape[a] for a in axes]))
    labels = d.labels(entries, classes, -classes)
    # Keep each label's own class.
    kept = d.flags((*entries, classes)) | (np.arange(classes) == labels[..., None] % classes)
    kept = kept.reshape(*entries, *(shape[a] for a in axes))
    kept = np.moveaxis(kept, range(len(entries), len(shape)), axes)
    return (d.real(shape), labels), options | d.options(where=(kept, kept, d.flags(entries)))


def largest(losses, where):
    return jnp.max(losses, where=where, initial=0)


def ranking(d):
    shape = d.shape(1)
    where = d.flags(shape)
    where[..., 0] = True  # or the gradient is NaN in optax
    options = d.options(where=[where], weights=[d.unit(shape)], reduce_fn=(None, jnp.sum, largest))
    return (d.real(shape), d.labels(shape, 3)), options


def triplet(d):
    shape = d.shape(1)
    options = d.options(axis=d.axes(shape), norm_degree=(2, 4), margin=(0.5, 3.0), eps=[0.1])
    return (d.real(shape), d.real(shape), d.real(d.mostly(shape))), options


def ntxent(d):
    count = d.randint(4, 7)
    labels = d.labels((count,), 3).astype(d.choice((np.int32, np.int32, np.float16)))
    return (d.real((count, 3)), labels), d.options(temperature=(0.5, 2.0))


def ctc(d):
    batch, frames = d.randint(1, 3), d.randint(7, 8)
    options = d.options(blank_id=[3], log_epsilon=[-1e4])
    labels = d.labels((batch, 3), 3) + ("blank_id" not in options)
    padded_frames = np.arange(frames) == d.labels((batch, 1), 2 * frames)
    padded_labels = np.arange(3) >= d.labels((batch, 1), 4, 1)
    paddings = [x.astype(np.float32) for x in (padded_frames, padded_labels)]
    return (d.real((batch, frames, 4)), paddings[0], labels, paddings[1]), options


def dice(d):
    shape = (*d.shape(1), d.randint(1, 4))
    options = d.options(
        class_weights=[d.unit(shape[-1:])],
        smooth=[0.25],
        alpha=[0.3],
        beta=[0.9],
        reduction=("mean", "sum", "none"),
        ignore_background=(True, True, False),
        axis=(0, list(range(len(shape) - 1))),
    )
    return (d.real(shape), d.unit(shape)), options


def generalized_dice(d):
    shape = d.shape(2, 4)
    return (d.real(shape), d.unit(shape)), d.options(smooth=[0.25], ignore_background=[True])


def binary_dice(d):
    shape = d.shape(2)
    first, second = (d.choice((shape, (*shape, 1))) for _ in range(2))
    return (d.real(first), d.labels(second, 2)), d.options(smooth=[0.25])


def pairs(d):
    shape = d.shape(1)
    return (d.real(shape), d.unit(d.mostly(shape))), {}


CASES = {
    "squared_error": errors,
    "l2_loss": errors,
    "huber_loss": lambda d: errors(d, True, delta=(0.5, 2.0)),
    "log_cosh": lambda d: errors(d, True),
    "cosine_similarity": cosine,
    "cosine_distance": cosine,
    "triplet_margin_loss": triplet,
    "sigmoid_binary_cross_entropy": binary,
    "sigmoid_focal_loss": lambda d: binary(d, alpha=[0.25], gamma=(0.5, 3.0)),
    "sparsemax_loss": binary,
    "hinge_loss": lambda d: signed(d, True),
    "perceptron_loss": signed,
    "multiclass_hinge_loss": labelled,
    "multiclass_perceptron_loss": labelled,
    "multiclass_sparsemax_loss": lambda d: labelled(d, 2, 2),
    "softmax_cross_entropy": rows,
    "safe_softmax_cross_entropy": pairs,
    "softmax_cross_entropy_with_integer_labels": integer_labels,
    "poly_loss_cross_entropy": lambda d: rows(d, epsilon=(-0.5, 1.0)),
    "kl_divergence": rows,
    "kl_divergence_with_log_targets": lambda d: rows(d, lambda d, shape: d.real(shape, high=0.0)),
    "generalized_kl_divergence": rows,
    "ranking_softmax_loss": ranking,
    "make_fenchel_young_loss": pairs,
    "ntxent": ntxent,
    "ctc_loss": ctc,
    "ctc_loss_with_forward_probs": ctc,
    "dice_loss": dice,
    "multiclass_generalized_dice_loss": generalized_dice,
    "binary_dice_loss": binary_dice,
}


def bound(name, seed, dtype=np.float32):
    """``call(source, arrays)``, and the arrays that it can be differentiated by."""
    args, options = CASES[name](Draw(name, seed, dtype))
    given = dict(enumerate(args)) | options
    fixed = (1, 3) if name.startswith(("ctc", "ntxent")) else ()
    free = [k for k, x in given.items() if getattr(x, "dtype", None) == dtype and k not in fixed]

    def call(source, arrays):
        now = {k: jnp.asarray(x) if isinstance(x, np.ndarray) else x for k, x in given.items()}
        now |= dict(zip(free, arrays, strict=True))
        function = getattr(source, name)
        if name == "make_fenchel_young_loss":
            function = function(jax.nn.logsumexp)
        result = function(*(now[i] for i in range(len(args))), **{k: now[k] for k in options})
        if name != "ctc_loss_with_forward_probs":
            return [result]
        # Compare the states that can occur, up to the shortest row of labels.
        count = int((args[3] == 0).sum(1).min())
        states = result[1][..., : count + 1], result[2][..., :count]
        return [result[0], *(jnp.maximum(x, -1e3) for x in states)]

    return call, [given[k] for k in free]
