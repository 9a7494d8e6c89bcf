"""The regression scores, worked out by hand."""

import numpy as np
import pytest

import xploss
from tests.support.backends import MAIN, on
from tests.support.oracle import assert_close

pytestmark = on(*MAIN)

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
def test_the_worked_example_has_its_known_answers(backend, score, expected):
    assert_close(backend.value(score, PREDICTION, target=TARGET), expected)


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
def test_multioutput_combines_the_columns(backend, multioutput, expected):
    prediction, target = COLUMNS

    found = backend.value(xploss.r2, prediction, target=target, multioutput=multioutput)

    assert_close(found, expected)


@pytest.mark.parametrize("constant", [0.0, 0.1, 1e300])
def test_a_constant_column_scores_one_if_it_is_hit_and_zero_if_not(backend, constant):
    target = np.full((3, 2), constant)
    prediction = target + np.array([0, max(constant, 1)])

    assert_close(
        backend.value(xploss.r2, prediction, target=target, multioutput="raw_values"), [1, 0]
    )


def test_r2_of_one_sample_is_nan(backend):
    assert np.isnan(backend.value(xploss.r2, PREDICTION[:1], target=TARGET[:1]))


@pytest.mark.parametrize("unit", [0.0, 1e-200, 1.0], ids=["zeros", "tiny", "ordinary"])
@pytest.mark.parametrize("keyword", ["mask", "weight"])
@pytest.mark.parametrize("score", [xploss.r2, xploss.rmse])
def test_a_sample_that_does_not_count_leaves_any_scale_intact(backend, score, keyword, unit):
    prediction, target = np.append(unit * PREDICTION, 9.0), np.append(unit * TARGET, 1.0)
    selection = {keyword: np.array([1, 1, 1, 0], bool if keyword == "mask" else float)}
    expected = {xploss.r2: 0.75 if unit else 1.0, xploss.rmse: unit * (2 / 3) ** 0.5}[score]

    value, grad = backend.value_and_grad(score, prediction, target=target, **selection)

    assert_close(value, expected)
    assert np.isfinite(grad).all()
    assert grad[-1] == 0
