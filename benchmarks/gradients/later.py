"""Cases that were written after the checker, to show that it is not tuned to the others."""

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

BUGS, CORRECT = [], []
bug, correct = collector(BUGS), collector(CORRECT)


def _rows(k, x):
    return k.xp.sum(x, axis=-1, keepdims=True)


@bug(one)
def silu_without_the_product_rule(k):
    return pointwise(k, lambda x: x * k.sigmoid(x), k.sigmoid)


@bug(one)
def cumulative_sum_not_reversed(k):
    return k.custom(lambda x: k.xp.cumsum(x, axis=-1), lambda u, x: k.xp.cumsum(u, axis=-1))


@bug(one)
def upstream_clipped_to_be_positive(k):
    return k.custom(k.xp.tanh, lambda u, x: k.nn.relu(u) * (1 - k.xp.tanh(x) ** 2))


@bug(two)
def quantile_sides_swapped(k):
    return by_error(
        k,
        lambda e: k.xp.where(e > 0, 0.45 * e, -0.55 * e),
        lambda e: 0.55 * (e > 0) - 0.45 * (e < 0),
    )


@bug(labelled)
def soft_cap_missing_from_the_chain(k):
    return k.custom(
        lambda x, y: -k.xp.sum(one_hot(k, y, x) * log_softmax(k, 30 * k.xp.tanh(x / 30))),
        lambda u, x, y: (u * (k.softmax(30 * k.xp.tanh(x / 30)) - one_hot(k, y, x)), None),
    )


@bug(one)
def log_sum_exp_backward_is_not_shifted(k):
    def value(x):
        return k.xp.sum(x - log_softmax(k, x)) / SHAPE[-1]

    return k.custom(value, lambda u, x: u * k.xp.exp(x) / _rows(k, k.xp.exp(x)))


@bug(one)
def standard_deviation_is_nan_for_a_constant(k):
    return lambda x: k.xp.sqrt(k.xp.mean((x - k.xp.mean(x)) ** 2))


@bug(scaled(positive, 0.3), dtype="float16")
def dice_detaches_its_denominator(k):
    return lambda p: 1 - 2 * k.xp.sum(p[0] * p[1]) / k.detach(k.xp.sum(p[0] + p[1]) + 1)


@bug(one, fixed_dtype=True)
def float32_kernel_has_the_wrong_series_near_zero(k):
    return pointwise(k, k.xp.expm1, lambda x: k.xp.where(k.xp.abs(x) < 1e-2, x, k.xp.exp(x)))


@bug(one, dtype="bfloat16")
def bfloat16_roll_goes_the_wrong_way(k):
    return k.custom(
        lambda x: k.xp.roll(x * x, 1, axis=1), lambda u, x: 2 * x * k.xp.roll(u, 1, axis=1)
    )


@correct(one)
def gelu(k):
    return k.nn.gelu


@correct(binary, dtype="bfloat16")
def focal_loss_in_bfloat16(k):
    def focal(x, t):
        miss = t * k.sigmoid(-x) + (1 - t) * k.sigmoid(x)
        return k.xp.mean(miss**2 * (k.nn.softplus(x) - t * x))

    return focal


@correct(two, fixed_dtype=True)
def float32_cosine_kernel(k):
    def unit(x):
        return x / k.xp.sqrt(_rows(k, x * x) + 1e-12)

    return lambda p, t: 1 - _rows(k, unit(p) * unit(t))


@correct(lambda rng: [*two(rng), *one(rng)])
def attention(k):
    return lambda q, key, v: k.softmax(q @ key.T / 2) @ v


@correct(two)
def hardest_three_errors(k):
    return lambda p, t: k.xp.sum(k.xp.sort(k.xp.abs(p - t), axis=-1)[:, -3:])


@correct(scaled(two, offset=1000.0), fixed_dtype=True)
def float32_r2_of_offset_inputs(k):
    return lambda p, t: 1 - k.xp.sum((p - t) ** 2) / (k.xp.sum((t - k.xp.mean(t)) ** 2) + 1e-3)


@correct(one)
def fractional_part(k):
    return lambda x: (x - k.xp.floor(x) - 0.5) ** 2


@correct(scaled(two, 0.2))
def clipped_policy_objective(k):
    def objective(log_ratio, advantage):
        ratio = k.xp.exp(k.xp.clip(log_ratio, -20, 20))
        return k.xp.mean(k.xp.minimum(ratio * advantage, k.xp.clip(ratio, 0.8, 1.2) * advantage))

    return objective


@correct(lambda rng: [np.where(np.eye(*SHAPE), -np.inf, one(rng)[0])])
def softmax_with_forbidden_classes(k):
    return k.softmax


@correct(one, dtype="float16", fixed_dtype=True)
def float16_softmax_kernel(k):
    return k.custom(k.softmax, lambda u, x: k.softmax(x) * (u - _rows(k, u * k.softmax(x))))
