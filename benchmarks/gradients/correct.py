"""Functions whose gradient is right, and awkward to check."""

import numpy as np

from benchmarks.gradients.cases import (
    SHAPE,
    binary,
    by_error,
    collector,
    labelled,
    log_softmax,
    one,
    one_hot,
    pointwise,
    positive,
    scaled,
    two,
)

CORRECT = []
case = collector(CORRECT)


def integers(rng):
    return [rng.integers(-2, 3, SHAPE).astype(float) for _ in range(2)]


def _mse(k):
    return lambda p, t: k.xp.mean((p - t) ** 2)


def _cross_entropy(k):
    return lambda x, y: -k.xp.sum(one_hot(k, y, x) * log_softmax(k, x)) / len(x)


def _layer_norm(k):
    def layer_norm(x):
        x = x - k.xp.mean(x, axis=-1, keepdims=True)
        return x / k.xp.sqrt(k.xp.mean(x * x, axis=-1, keepdims=True) + 1e-5)

    return layer_norm


@case(two)
def mse(k):
    return _mse(k)


@case(two, dtype="bfloat16")
def mse_in_bfloat16(k):
    return _mse(k)


@case(two, dtype="float16")
def mse_in_float16(k):
    return _mse(k)


@case(scaled(two, 1e-7))
def mse_of_tiny_inputs(k):
    return _mse(k)


@case(scaled(two, 1e9))
def mse_of_huge_inputs(k):
    return _mse(k)


@case(scaled(two, offset=1e4))
def cauchy_of_offset_inputs(k):
    return by_error(k, lambda e: k.xp.log1p(e * e), lambda e: 2 * e / (1 + e * e))


@case(labelled)
def cross_entropy(k):
    return _cross_entropy(k)


@case(labelled, dtype="bfloat16")
def cross_entropy_in_bfloat16(k):
    return _cross_entropy(k)


@case(scaled(labelled, 50), fixed_dtype=True)
def float32_kernel_on_saturated_logits(k):
    return _cross_entropy(k)


@case(labelled)
def cross_entropy_casts_to_float32_inside(k):
    return lambda x, y: _cross_entropy(k)(k.cast(x, "float32"), y)


@case(one)
def residual_branch_rounds_to_bfloat16(k):
    return lambda x: x + k.xp.astype(k.xp.tanh(k.cast(x, "bfloat16")), x.dtype)


@case(two, dtype="bfloat16", fixed_dtype=True)
def bfloat16_kernel(k):
    return by_error(k, k.xp.square, lambda e: 2 * e)


@case(two)
def mae(k):
    return lambda p, t: k.xp.mean(k.xp.abs(p - t))


@case(integers)
def mae_on_its_kinks(k):
    return mae(k)


@case(integers, fixed_dtype=True)
def float32_kernel_picks_an_odd_subgradient(k):
    return by_error(k, k.xp.abs, lambda e: k.xp.where(e == 0, 0.3, k.xp.sign(e)))


@case(integers)
def hinge_on_its_kinks(k):
    return lambda p, t: k.xp.sum(k.nn.relu(1 - p * t))


@case(two)
def huber(k):
    xp = k.xp
    return by_error(
        k,
        lambda e: xp.where(xp.abs(e) < 1, e * e / 2, xp.abs(e) - 0.5),
        lambda e: xp.clip(e, -1, 1),
    )


@case(lambda rng: integers(rng)[:1])
def maximum_of_ties(k):
    return lambda x: k.xp.max(x, axis=-1)


@case(lambda rng: integers(rng)[:1])
def sort_of_ties(k):
    return lambda x: k.xp.sort(x, axis=-1)


@case(two)
def median_absolute_error(k):
    return lambda p, t: k.xp.sort(k.xp.abs(p - t).reshape(-1))[11]


@case(two)
def safe_rmse(k):
    def rmse(p, t):
        mean = k.xp.mean((p - t) ** 2)
        return k.xp.where(mean > 0, k.xp.sqrt(k.xp.where(mean > 0, mean, 1.0)), 0.0)

    return rmse


@case(positive)
def square_root(k):
    return k.xp.sqrt


@case(lambda rng: [10 ** rng.uniform(-9, 6, SHAPE)])
def log_across_fifteen_decades(k):
    return lambda x: k.xp.sum(k.xp.log(x))


@case(lambda rng: [rng.uniform(0.001, 0.999, SHAPE), binary(rng)[1]])
def cross_entropy_of_probabilities(k):
    return lambda p, t: -k.xp.mean(t * k.xp.log(p) + (1 - t) * k.xp.log1p(-p))


@case(one)
def fast_oscillation(k):
    return pointwise(k, lambda x: k.xp.sin(4096 * x), lambda x: 4096 * k.xp.cos(4096 * x))


@case(one)
def large_constant_in_the_value(k):
    return lambda x: 1e9 + k.xp.sum(k.xp.tanh(x))


@case(one)
def layer_norm(k):
    return _layer_norm(k)


@case(one, dtype="bfloat16")
def layer_norm_in_bfloat16(k):
    return _layer_norm(k)


@case(lambda rng: [*one(rng), rng.normal(size=(6, 5)), rng.normal(size=(5, 2))], dtype="bfloat16")
def relu_network_in_bfloat16(k):
    return lambda x, a, b: k.nn.relu(x @ a) @ b


@case(lambda rng: [*one(rng), np.where(np.eye(*SHAPE), np.nan, one(rng)[0])])
def nan_targets_masked_before_the_loss(k):
    return lambda p, t: k.xp.sum((p - k.xp.where(k.xp.isnan(t), p, t)) ** 2)


@case(one)
def two_outputs_and_an_index(k):
    return lambda x: (k.softmax(x), k.xp.sum(x * x), k.xp.argmax(x))


@case(one, frameworks=("torch",))
def dropout(k):
    return lambda x: k.nn.dropout(k.xp.tanh(x), 0.3)
