"""Seeded random calls of every Keras loss, and the helpers of the checks that need Keras."""

import zlib
from typing import Any, NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xploss

keras = pytest.importorskip("keras")
ours, ops = xploss.keras, keras.ops
ON_JAX = keras.backend.backend() == "jax"
if ON_JAX:
    import jax

    jax.config.update("jax_disable_most_optimizations", True)  # compiling is most of the cost

eager = pytest.mark.skipif(ON_JAX, reason="torch checks this, and compiles nothing for it")

REDUCTIONS = ["sum_over_batch_size", "mean", "mean_with_sample_weight", "sum", "none", None]
LOSSES = {
    # class: function, and the kind of data
    "MeanSquaredError": ("mean_squared_error", "real"),
    "MeanAbsoluteError": ("mean_absolute_error", "real"),
    "MeanAbsolutePercentageError": ("mean_absolute_percentage_error", "real"),
    "MeanSquaredLogarithmicError": ("mean_squared_logarithmic_error", "real"),
    "Huber": ("huber", "real"),
    "LogCosh": ("log_cosh", "real"),
    "CosineSimilarity": ("cosine_similarity", "real"),
    "KLDivergence": ("kl_divergence", "real"),  # which it clips
    "Poisson": ("poisson", "counts"),
    "Hinge": ("hinge", "signs"),
    "SquaredHinge": ("squared_hinge", "signs"),
    "CategoricalHinge": ("categorical_hinge", "scores"),
    "BinaryCrossentropy": ("binary_crossentropy", "binary"),
    "BinaryFocalCrossentropy": ("binary_focal_crossentropy", "binary"),
    "CategoricalCrossentropy": ("categorical_crossentropy", "classes"),
    "CategoricalFocalCrossentropy": ("categorical_focal_crossentropy", "classes"),
    "SparseCategoricalCrossentropy": ("sparse_categorical_crossentropy", "labels"),
    "SparseCategoricalFocalCrossentropy": ("sparse_categorical_focal_crossentropy", "labels"),
    "CategoricalGeneralizedCrossEntropy": ("categorical_generalized_cross_entropy", "labels"),
    "Dice": ("dice", "binary"),
    "Tversky": ("tversky", "binary"),
    "CTC": ("ctc", "sequences"),
    "Circle": ("circle", "embeddings"),
}
CHOICES = {
    "alpha": [0.25, 0.75],
    "apply_class_balancing": [False, True],
    "beta": [0.5, 0.125],
    "delta": [1.0, 0.4],
    "from_logits": [False, True],
    "gamma": [2.0, 0.5, 7.0],
    "ignore_class": [None, 0, -1, 255],
    "label_smoothing": [0.0, 0.2],
    "margin": [0.4, 0.1],
    "q": [0.5, 0.8],
    "remove_diagonal": [True, False],
}


def tensor(x, mask=None, dtype=None):
    x = ops.convert_to_tensor(x, dtype)
    if mask is not None:
        keras.src.backend.common.masking.set_keras_mask(x, ops.convert_to_tensor(mask))
    return x


def normal(shape, seed):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def numbers(x):
    x = ops.cast(x, "float32")
    return np.asarray(x) if ON_JAX else x.detach().numpy()


def assert_same(found, expected, note="", tolerance=2e-5):
    found, expected = (numbers(x) for x in (found, expected))
    assert np.isfinite(expected).all(), note
    least = tolerance * max(np.abs(expected).max(initial=0), 0.1)
    assert_allclose(found, expected, rtol=tolerance, atol=least, strict=True, err_msg=note)


class Case(NamedTuple):
    y_true: np.ndarray
    y_pred: np.ndarray
    options: dict[str, Any]
    samples: tuple[int, ...]
    """The shape of the loss before its reduction."""


def generator(name, seed):
    return np.random.default_rng([zlib.crc32(name.encode()), seed])


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _axis(rng, name, rank):
    if name == "SparseCategoricalCrossentropy" and ON_JAX:
        return -1  # Keras refuses any other there
    single = int(rng.integers(-rank, rank))
    if "Categorical" in name:
        return pick(rng, [-1, single])
    return pick(rng, [-1, single, single, None, tuple(range(1, rank))])


def draw(name, rng):
    """Every float dtype holds these numbers exactly, and none lies on a kink."""
    kind, config = LOSSES[name][1], getattr(keras.losses, name)().get_config()
    shape = [int(n) for n in rng.integers(1, 5, rng.integers(2, 5))]
    if name == "SparseCategoricalCrossentropy":
        shape = shape[:3]  # Keras's backward pass on torch can fail at rank 4
    own = [key for key in config if key not in ("name", "reduction", "axis")]
    options = {key: pick(rng, CHOICES[key]) for key in own}
    if "axis" in config:
        options["axis"] = _axis(rng, name, len(shape))
    axis = options.get("axis", -1)
    if kind in ("scores", "classes", "labels") or name == "CosineSimilarity":
        shape[axis if isinstance(axis, int) else -1] += 1
    shape = {"sequences": [shape[0], 6, 4], "embeddings": [7, 3]}.get(kind, shape)
    samples = np.zeros(shape).sum(axis).shape

    scores = (2 * rng.integers(-42, 42, shape) + 1) * np.float32(3 / 128)
    chances = np.abs(scores) / 2
    y_pred = scores if options.get("from_logits") else chances
    if kind == "real":
        return Case(
            pick(rng, [1, 0.25]) * rng.choice([-3, -1, 1, 2], shape), scores, options, samples
        )
    if kind == "counts":
        return Case(rng.integers(0, 5, shape), chances, options, samples)
    if kind == "signs":
        return Case(rng.choice([1, pick(rng, [0, -1])], shape), scores, options, samples)
    if kind == "binary":
        y_true = pick(rng, [rng.random(shape) < 0.5, rng.integers(0, 5, shape) / 4])
        return Case(y_true, y_pred, options, samples)
    if kind == "sequences":
        y_true = rng.integers(1, 4, (shape[0], 3)) * (
            np.arange(3) < rng.integers(1, 4, (shape[0], 1))
        )
        return Case(y_true, scores, options, (shape[0],))
    if kind == "embeddings":
        return Case(rng.integers(0, 4, pick(rng, [7, (7, 1)])), scores / 2, options, samples)

    classes = shape[axis]
    labels = rng.integers(0, classes, samples)
    if "alpha" in options and (kind == "labels" or axis == -1) and rng.random() < 0.5:
        options["alpha"] = (rng.integers(1, 5, classes) / 4).tolist()
    if kind != "labels":
        y_true = np.moveaxis(np.eye(classes, dtype=int)[labels], -1, axis)
        y_true = pick(rng, [y_true, y_true / 2 + 0.125])
        return Case(y_true, scores if kind == "scores" else y_pred, options, samples)
    if options.get("ignore_class") is not None:
        labels[rng.random(samples) < 0.3] = options["ignore_class"]
    if "Sparse" in name and rng.random() < 0.3:
        labels = np.expand_dims(labels, axis)
    return Case(labels.astype(pick(rng, ["int32", "int64", "float32"])), y_pred, options, samples)
