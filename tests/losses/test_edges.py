"""Kinks, infinities and the ends of domains, worked out by hand."""

from math import inf, log, nan

import numpy as np

import xploss
from tests.support.backends import MAIN, on

pytestmark = on(*MAIN)


def check(backend, loss, rows, **options):
    """Each row is a prediction, a target, the loss, and its slope or None where it has none."""
    prediction, target, values, slopes = zip(*rows, strict=True)
    keywords = {"target": np.array(target), "reduction": "none", **options}

    value, grad = backend.derivatives(loss, np.array(prediction, np.float64), 1, **keywords)

    defined = [i for i, slope in enumerate(slopes) if slope is not None]
    np.testing.assert_allclose(value, values, rtol=1e-14)
    np.testing.assert_allclose(grad[defined], [slopes[i] for i in defined], rtol=1e-14)


def test_mse_of_an_infinite_error_is_infinite(backend):
    check(backend, xploss.mse, [(inf, 0.0, inf, inf), (0, inf, inf, -inf), (inf, inf, nan, None)])


def test_mae_has_slope_zero_at_a_tie_and_one_at_infinity(backend):
    check(backend, xploss.mae, [(2, 2.0, 0, 0), (-0.0, 0, 0, 0), (-inf, 0, inf, -1)])


def test_huber_meets_itself_at_delta(backend):
    rows = [(2, 0.0, 2, 2), (-2, 0, 2, -2), (0, 0, 0, 0), (5, 0, 8, 2), (-inf, 0, inf, None)]

    check(backend, xploss.huber, rows, delta=2.0)


def test_log_cosh_is_flat_at_zero_and_straight_far_away(backend):
    rows = [(0, 0.0, 0, 0), (-1000, 0, 1000 - log(2), -1), (inf, 0, inf, 1)]

    check(backend, xploss.log_cosh, rows)


def test_msle_clips_nothing_above_minus_one(backend):
    rows = [(-0.5, 0.0, log(2) ** 2, -4 * log(2)), (-0.5, -0.5, 0, 0), (0, 0, 0, 0)]

    check(backend, xploss.msle, rows)


def test_poisson_with_a_rate_of_zero_allows_only_a_count_of_zero(backend):
    check(backend, xploss.poisson, [(0, 0.0, 0, 1), (0, 2, inf, -inf), (1, 3, 1, -2)])


def test_log_poisson_takes_minus_infinity_for_a_rate_of_zero(backend):
    check(backend, xploss.log_poisson, [(-inf, 0.0, 0, 0), (-inf, 2, inf, -2), (0, 3, 1, -2)])


def test_sigmoid_cross_entropy_takes_infinite_logits_for_certainty(backend):
    rows = [(inf, 1.0, 0, 0), (-inf, 0, 0, 0), (inf, 0, inf, 1), (-inf, 0.25, inf, -0.25)]

    check(backend, xploss.sigmoid_cross_entropy, rows)


def test_pos_weight_scales_only_the_positive_term(backend):
    rows = [(0, 1.0, 3 * log(2), -1.5), (0, 0, log(2), 0.5), (-inf, 1, inf, -3), (inf, 1, 0, 0)]

    check(backend, xploss.sigmoid_cross_entropy, rows, pos_weight=3.0)


def test_sigmoid_focal_takes_infinite_logits_for_certainty(backend):
    rows = [(inf, 1.0, 0, 0), (-inf, 0, 0, 0), (inf, 0, inf, None)]

    check(backend, xploss.sigmoid_focal, rows)


def test_sigmoid_focal_without_focusing_is_cross_entropy(backend):
    rows = [(0, 1.0, log(2), -0.5), (800, 0, 800, 1), (800, 1, 0, 0)]

    check(backend, xploss.sigmoid_focal, rows, gamma=0.0)


def test_binary_cross_entropy_hides_no_epsilon(backend):
    rows = [
        (0, 1.0, inf, -inf),
        (1, 0, inf, inf),
        (1, 1, 0, -1),
        (0, 0, 0, 1),
        (0.5, 1, log(2), -2),
    ]

    check(backend, xploss.binary_cross_entropy, rows)


def test_epsilon_clips_both_ends_even_where_one_minus_it_rounds_to_one(backend):
    rows = [(0, 1.0, 100 * log(2), 0), (1, 0, 100 * log(2), 0), (0.5, 0, log(2), 2)]

    check(backend, xploss.binary_cross_entropy, rows, epsilon=2.0**-100)


def test_softmax_cross_entropy_takes_minus_infinity_for_a_forbidden_class(backend):
    rows = [
        ([0, 0, -inf], 0, log(2), [-0.5, 0.5, 0]),
        ([7, -inf, -inf], 0, 0, [0, 0, 0]),
        ([0, 0, -inf], 2, inf, None),
    ]

    check(backend, xploss.softmax_cross_entropy, rows)


def test_softmax_cross_entropy_shows_nan_from_any_class(backend):
    rows = [([nan, 0, 0], 1, nan, None), ([0, 0, -nan], 1, nan, None), ([1, 0, nan], 2, nan, None)]

    check(backend, xploss.softmax_cross_entropy, [*rows, ([0, 0, -inf], 1, log(2), [0.5, -0.5, 0])])


def test_a_single_class_costs_nothing(backend):
    check(backend, xploss.softmax_cross_entropy, [([3], 0, 0, [0])])


def test_kl_divergence_is_infinite_only_where_a_forbidden_class_is_wanted(backend):
    rows = [
        ([0, 0, -inf], [1.0, 0, 0], log(2), [-0.5, 0.5, 0]),
        ([0, 0, -inf], [0.5, 0.25, 0.25], inf, None),
    ]

    check(backend, xploss.softmax_kl_divergence, rows)


def test_categorical_cross_entropy_neither_clips_nor_normalises(backend):
    rows = [([0.25, 0, 0.25], 0, log(4), [-4, 0, 0]), ([0, 1, 0], 0, inf, [-inf, 0, 0])]

    check(backend, xploss.categorical_cross_entropy, rows)


def test_cosine_distance_ignores_length_and_is_one_for_a_zero_vector(backend):
    rows = [
        ([2.0**600, 0], [2.0**-600, 0], 0, [0, 0]),
        ([2, 0], [0, 5], 1, [0, -0.5]),
        ([-1, 0], [4, 0], 2, [0, 0]),
        ([0, 0], [3, 4], 1, [0, 0]),
        ([3, 4], [0, 0], 1, [0, 0]),
    ]

    check(backend, xploss.cosine_distance, rows)


def test_rounding_does_not_take_cosine_distance_out_of_its_range(backend):
    vectors = np.random.default_rng(0).normal(size=(200, 3))
    parallel = vectors * np.linspace(-3, 3, 200)[:, None]

    value, _ = backend.derivatives(
        xploss.cosine_distance, vectors, 1, target=parallel, reduction="none"
    )

    assert (value.min(), value.max()) == (0, 2)
