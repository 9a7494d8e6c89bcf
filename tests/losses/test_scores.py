"""The scores, worked out by hand and in mpmath."""

import numpy as np
import pytest
from mpmath import mp

import xploss
from tests.support.backends import MAIN, on
from tests.support.oracle import assert_close
from tests.support.textbook import exact
from tests.support.textbook_scores import SCORES

everywhere = on(*MAIN)
# Each kernel and XLA program takes a while to compile, so most of these are opt-in.
mostly_portable = pytest.mark.parametrize(
    "backend",
    [
        pytest.param(
            b,
            id=b.name,
            marks=[
                getattr(pytest.mark, b.suite),
                *[pytest.mark.exhaustive] * (b.path != "portable"),
            ],
        )
        for b in MAIN
    ],
)

PREDICTION, TARGET = np.array([4.0, 5, 6]), np.array([3.0, 5, 7])
# The columns have an SSE of 2 and 1, an SST of 8 and 2, and so an R² of 0.75 and 0.5.
COLUMNS = np.stack([PREDICTION, [1, 1, 2]], 1), np.stack([TARGET, [0, 1, 2]], 1)


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        (xploss.residual, [-1, 0, 1]),
        (xploss.sse, 2),
        (xploss.rmse, (2 / 3) ** 0.5),
        (xploss.r2, 0.75),
    ],
)
@everywhere
def test_the_worked_example_has_its_known_answers(backend, score, expected):
    assert_close(backend.value(score, PREDICTION, target=TARGET), expected)


@everywhere
def test_sst_measures_each_column_from_its_own_mean(backend):
    assert_close(backend.value(xploss.sst, COLUMNS[1]), 8 + 2)


@pytest.mark.parametrize(
    ("multioutput", "expected"),
    [
        ("raw_values", [0.75, 0.5]),
        ("uniform_average", 0.625),
        ("variance_weighted", 0.7),
        (np.array([1.0, 3.0]), 0.5625),
    ],
    ids=str,
)
@everywhere
def test_multioutput_combines_the_columns(backend, multioutput, expected):
    prediction, target = COLUMNS

    found = backend.value(xploss.r2, prediction, target=target, multioutput=multioutput)

    assert_close(found, expected)


@pytest.mark.parametrize("constant", [0.0, 0.1, 1e300])
@everywhere
def test_a_constant_column_scores_one_if_it_is_hit_and_zero_if_not(backend, constant):
    target = np.full((3, 2), constant)
    prediction = target + np.array([0, max(constant, 1)])

    assert_close(
        backend.value(xploss.r2, prediction, target=target, multioutput="raw_values"), [1, 0]
    )


@everywhere
def test_r2_of_one_sample_is_nan(backend):
    assert np.isnan(backend.value(xploss.r2, PREDICTION[:1], target=TARGET[:1]))


@pytest.mark.parametrize("unit", [0.0, 1e-200, 1.0], ids=["zeros", "tiny", "ordinary"])
@pytest.mark.parametrize("keyword", ["mask", "weight"])
@pytest.mark.parametrize("score", [xploss.r2, xploss.rmse])
@everywhere
def test_a_sample_that_does_not_count_leaves_any_scale_intact(backend, score, keyword, unit):
    prediction, target = np.append(unit * PREDICTION, 9.0), np.append(unit * TARGET, 1.0)
    selection = {keyword: np.array([1, 1, 1, 0], bool if keyword == "mask" else float)}
    expected = {xploss.r2: 0.75 if unit else 1.0, xploss.rmse: unit * (2 / 3) ** 0.5}[score]

    value, grad = backend.value_and_grad(score, prediction, target=target, **selection)

    assert_close(value, expected)
    assert np.isfinite(grad).all()
    assert grad[-1] == 0


@pytest.mark.parametrize("heavy", [1.0, 1e6], ids=["even", "one-heavy-sample"])
def test_the_weighted_median_of_long_columns_is_that_of_numpy(heavy):
    rng = np.random.default_rng(0)
    errors, weight = rng.uniform(size=(2, 100_000, 2))
    errors[1], weight[1] = [0.01, 0.99], heavy

    found = xploss.median_absolute_error(
        errors, 0 * errors, weight=weight, multioutput="raw_values"
    )

    assert_close(found, np.quantile(errors, 0.5, 0, weights=weight, method="inverted_cdf"))
    errors[7] = np.nan
    assert np.isnan(xploss.median_absolute_error(errors, 0 * weight, weight=weight))


_NOISE = np.random.default_rng(0).uniform(-1, 1, (2, 12))
_RARE = np.append(np.zeros(11, int), 1)
EXTREMES = [
    ("r2", 1e7 + 3 * _NOISE, {}),
    ("explained_variance", 1e6 + _NOISE + [[3e5], [0]], {}),
    ("explained_variance", 1e30 * _NOISE, {}),
    ("rmsle", 1e-30 * _NOISE, {}),
    ("rmsle", 1e6 + _NOISE, {}),
    ("max_error", 1e38 * _NOISE, {}),
    ("median_absolute_error", 1e38 * (2.5 + _NOISE / 2) * [[1], [0]], {}),
    ("d2_quantile", 1e38 * _NOISE, {"level": 0.75}),
    ("d2_tweedie", 1e4 + _NOISE, {"power": 1}),
    ("d2_tweedie", 1e4 + _NOISE, {"power": 1.5}),
    ("d2_tweedie", np.exp(20 * _NOISE), {"power": 1.5}),
    ("d2_tweedie", (2 + _NOISE) * [np.ones(12), _RARE], {"power": 1.5}),
    ("d2_tweedie", _NOISE + np.array([[2], [0.5]]), {"power": -1.0}),
    ("dice", 1e-12 * np.abs(_NOISE), {}),
]


@pytest.mark.parametrize(("name", "data", "options"), EXTREMES, ids=[row[0] for row in EXTREMES])
@mostly_portable
def test_float32_agrees_with_mpmath_at_extremes(backend, name, data, options):
    prediction, target = data.astype(np.float32)
    with mp.workdps(50):
        expected = float(SCORES[name](exact(prediction), exact(target), **options))

    found = backend.value(getattr(xploss, name), prediction, target=target, **options)

    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("score", [xploss.d2_cross_entropy, xploss.d2_brier])
@mostly_portable
def test_a_rare_class_keeps_its_digits(backend, score):
    rare, q = 2.0**-27, 2.0**-22
    prediction = np.float32([[1, 0], [1 - q, q]])
    share = rare / (1 + rare)
    expected = {
        xploss.d2_brier: 1 - rare * (1 - q) ** 2 / share,
        xploss.d2_cross_entropy: 1 - rare * np.log(q) / (rare * np.log(share) + np.log1p(-share)),
    }

    found = backend.value(score, prediction, target=np.arange(2), weight=np.float32([1, rare]))

    np.testing.assert_allclose(found, expected[score], atol=1e-6)


@pytest.mark.parametrize(
    ("score", "options"), [(xploss.d2_tweedie, {"power": 1.5}), (xploss.d2_quantile, {})]
)
@mostly_portable
def test_d2_scores_a_constant_column_as_r2_does(backend, score, options):
    target = np.tile([0.1, 0.1, 0.0], (3, 1))
    prediction = target + np.array([0, 1, 1])

    found = backend.value(score, prediction, target=target, multioutput="raw_values", **options)

    assert_close(found, [1, 0, 0])


@everywhere
def test_one_class_scores_as_a_constant_column(backend):
    labels = np.zeros(4, int)

    assert backend.value(xploss.d2_brier, np.ones((4, 1)), target=labels) == 1
    assert backend.value(xploss.d2_brier, np.full((4, 2), 0.5), target=labels) == 0


@pytest.mark.parametrize(
    ("score", "errors", "slopes"),
    [
        (xploss.max_error, [3.0, -3, 1, 2], [0.5, -0.5, 0, 0]),
        (xploss.median_absolute_error, [9.0, -3, 1, 2], [0, -0.5, 0, 0.5]),
        (xploss.median_absolute_error, [9.0, -2, 1, 2], [0, -0.5, 0, 0.5]),
    ],
)
@everywhere
def test_an_order_statistic_has_its_slope_where_it_is_found(backend, score, errors, slopes):
    _, grad = backend.value_and_grad(score, np.array(errors), target=np.zeros(4))

    assert_close(grad, slopes)


@everywhere
def test_dice_of_an_empty_target_predicted_empty_is_perfect(backend):
    prediction = np.array([[0.0, 0], [0.5, 0]])

    value, grad = backend.value_and_grad(xploss.dice, prediction, target=np.zeros((2, 2)), axis=1)

    assert_close(value, [1, 0])
    assert not grad.any()


@mostly_portable
def test_an_absent_class_weighs_as_much_as_the_smallest(backend):
    prediction, labels = np.eye(3)[[0, 2, 1]], np.array([0, 0, 1])

    found = backend.value(xploss.generalized_dice, prediction, target=labels)

    assert_close(found, (1 / 4 + 1) / (1.5 / 4 + 1 + 0.5))


@mostly_portable
def test_an_option_may_vary_by_result_but_not_by_sample(backend):
    prediction, target, alpha = np.ones((2, 2)), np.eye(2), np.array([1.0, 3.0])

    found = backend.value(xploss.dice, prediction, target=target, alpha=alpha, axis=0)

    assert_close(found, [0.5, 0.25])
    with pytest.raises(ValueError, match=r"^dice: alpha has shape \(2,\), so it varies among"):
        backend.value(xploss.dice, prediction, target=target, alpha=alpha, axis=1)
