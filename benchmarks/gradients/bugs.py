"""Functions with a planted fault in their gradient."""

import math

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

BUGS = []
case = collector(BUGS)
COUNT = math.prod(SHAPE)


@case(two)
def mse_without_the_2(k):
    return by_error(k, k.xp.square, lambda e: e)


@case(two)
def flipped_sign(k):
    return by_error(k, k.xp.abs, lambda e: -k.xp.sign(e))


@case(two)
def mean_forward_and_sum_backward(k):
    return by_error(k, k.xp.square, lambda e: 2 * COUNT * e)


@case(two)
def target_gets_the_prediction_gradient(k):
    return k.custom(lambda p, t: k.xp.sum((p - t) ** 2), lambda u, p, t: (2 * u * (p - t),) * 2)


@case(two)
def upstream_ignored(k):
    return k.custom(lambda p, t: k.xp.sum((p - t) ** 2), lambda u, p, t: (2 * (p - t), 2 * (t - p)))


@case(one)
def upstream_averaged(k):
    return k.custom(k.xp.sin, lambda u, x: k.xp.mean(u) * k.xp.cos(x))


@case(one)
def regulariser_misses_upstream(k):
    return k.custom(
        lambda x: k.xp.sum(k.xp.sin(x) + 0.005 * x * x), lambda u, x: u * k.xp.cos(x) + 0.01 * x
    )


@case(one)
def second_output_dropped(k):
    return k.custom(lambda x: (k.xp.sin(x), k.xp.sum(x * x)), lambda u, _, x: u * k.xp.cos(x))


@case(two)
def rmse_is_nan_at_zero_error(k):
    return lambda p, t: k.xp.sqrt(k.xp.mean((p - t) ** 2))


@case(two)
def distance_is_nan_for_equal_rows(k):
    return lambda p, t: k.xp.sqrt(k.xp.sum((p - t) ** 2, axis=-1))


@case(one)
def where_hides_nan_from_the_value_only(k):
    return lambda x: k.xp.where(x == 0, 1.0, k.xp.sin(x) / x)


@case(one)
def softplus_overflows_in_the_dropped_branch(k):
    return lambda x: k.xp.where(x > 20, x, k.xp.log1p(k.xp.exp(x)))


@case(one)
def naive_sigmoid(k):
    return lambda x: 1 / (1 + k.xp.exp(-x))


@case(lambda rng: [*one(rng), np.where(np.eye(*SHAPE), np.nan, one(rng)[0])])
def nan_targets_masked_after_the_loss(k):
    return lambda p, t: k.xp.sum(k.xp.where(k.xp.isnan(t), 0.0, (p - t) ** 2))


@case(binary)
def logit_loss_is_wrong_at_zero(k):
    return lambda x, t: k.xp.mean(k.nn.relu(x) - x * t + k.xp.log1p(k.xp.exp(-x * k.xp.sign(x))))


@case(scaled(two, 0.1))
def huber_is_wrong_beyond_delta(k):
    xp = k.xp
    return by_error(
        k,
        lambda e: xp.where(xp.abs(e) < 2, e * e / 2, 2 * xp.abs(e) - 2),
        lambda e: xp.where(xp.abs(e) < 2, e, xp.sign(e)),
    )


@case(one)
def clamp_missing_from_the_backward(k):
    return pointwise(k, lambda x: k.xp.clip(x, -15, 15) ** 2, lambda x: 2 * k.xp.clip(x, -15, 15))


@case(one)
def every_tied_maximum_gets_the_gradient(k):
    return k.custom(k.xp.max, lambda u, x: u * (x == k.xp.max(x)))


@case(one)
def both_branches_count_at_the_kink(k):
    return pointwise(
        k, lambda x: k.xp.where(x > 0, x, 0.2 * x), lambda x: 1.0 * (x >= 0) + 0.2 * (x <= 0)
    )


@case(one)
def softmax_without_cross_terms(k):
    return pointwise(k, k.softmax, lambda x: k.softmax(x) * (1 - k.softmax(x)))


@case(labelled)
def smoothing_missing_from_the_backward(k):
    return k.custom(
        lambda x, y: -k.xp.sum((0.99 * one_hot(k, y, x) + 0.01 / 6) * log_softmax(k, x)),
        lambda u, x, y: (u * (k.softmax(x) - one_hot(k, y, x)), None),
    )


@case(lambda rng: [*one(rng), np.array([2, -100, 0, 5])])
def ignored_rows_get_a_gradient(k):
    return k.custom(
        lambda x, y: -k.xp.sum(one_hot(k, y, x) * log_softmax(k, x)),
        lambda u, x, y: (u * (k.softmax(x) - one_hot(k, y, x)), None),
    )


@case(one)
def detached_focal_factor(k):
    return lambda x: k.xp.mean(k.detach(k.sigmoid(-x)) ** 2 * k.nn.softplus(-x))


@case(one)
def gelu_slope_from_the_tanh_form(k):
    def slope(x):
        inner = k.xp.tanh(0.7978845608 * (x + 0.044715 * x**3))
        return (1 + inner + x * (1 - inner**2) * 0.7978845608 * (1 + 0.134145 * x**2)) / 2

    return pointwise(k, lambda x: x * (1 + k.erf(x / math.sqrt(2))) / 2, slope)


@case(lambda rng: [rng.normal(size=2000)])
def variance_divides_by_n_and_by_n_minus_1(k):
    return k.custom(
        lambda x: k.xp.sum((x - k.xp.mean(x)) ** 2) / 1999,
        lambda u, x: u * 2 * (x - k.xp.mean(x)) / 2000,
    )


@case(lambda rng: [rng.normal(size=2049)])
def kernel_skips_the_last_block(k):
    return k.custom(
        lambda x: k.xp.mean(x * x), lambda u, x: u * 2 * x / 2049 * (k.xp.arange(2049) < 2048)
    )


@case(one)
def norm_epsilon_differs_in_the_backward(k):
    def root(x, epsilon):
        return k.xp.sqrt(k.xp.mean(x * x, axis=-1, keepdims=True) + epsilon)

    def backward(u, x):
        r = root(x, 1e-6)
        return u / r - x * k.xp.mean(u * x, axis=-1, keepdims=True) / r**3

    return k.custom(lambda x: x / root(x, 1e-5), backward)


@case(lambda rng: [rng.normal(size=(4, 4)), rng.normal(size=(4, 4))])
def transpose_missing_from_a_product(k):
    return k.custom(lambda a, b: a @ b, lambda u, a, b: (u @ b, a.T @ u))


@case(scaled(two, 1e-7), dtype="float32")
def factor_lost_on_tiny_inputs(k):
    return by_error(k, k.xp.square, lambda e: e)


@case(scaled(two, offset=1e4))
def factor_lost_on_offset_inputs(k):
    return by_error(k, lambda e: k.xp.log1p(e * e), lambda e: e / (1 + e * e))


@case(positive, fixed_dtype=True)
def float32_kernel_is_off_by_2_percent(k):
    return pointwise(k, k.xp.log, lambda x: 1.02 / x)


@case(two, dtype="bfloat16", fixed_dtype=True)
def bfloat16_kernel_without_the_2(k):
    return by_error(k, k.xp.square, lambda e: e)


@case(one)
def only_the_float32_path_is_wrong(k):
    def slope(x):
        return k.xp.cos(x) * (0.9 if x.dtype == k.xp.float32 else 1.0)

    return pointwise(k, k.xp.sin, slope)


@case(two, frameworks=("torch",))
def forward_overwrites_the_prediction(k):
    def loss(p, t):
        value = ((p - t) ** 2).mean()
        p.data.sub_(t.data)
        return value

    return loss


@case(one, frameworks=("torch",))
def backward_overwrites_its_input(k):
    return k.custom(k.xp.sin, lambda u, x: u * x.data.cos_())


@case(lambda rng: [one(rng)[0].T], frameworks=("torch",))
def backward_assumes_contiguous_memory(k):
    return pointwise(k, k.xp.sin, lambda x: x.as_strided(x.shape, (x.shape[1], 1)).cos())
