"""Values against scikit-learn's metrics, with and without sample weights."""

import numpy as np
import pytest

import xploss
from tests.support.cases import frozen, make
from tests.support.oracle import assert_close

metrics = pytest.importorskip("sklearn.metrics")

pytestmark = [
    pytest.mark.parity,
    pytest.mark.parametrize(
        "weight", [None, frozen([1, 0.5, 0, 2, 3, 1])], ids=["plain", "weighted"]
    ),
]


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("mse", metrics.mean_squared_error),
        ("mae", metrics.mean_absolute_error),
        ("msle", metrics.mean_squared_log_error),
        ("rmse", metrics.root_mean_squared_error),
        ("r2", metrics.r2_score),
    ],
)
def test_a_regression_score_agrees(name, metric, weight):
    case = make(name, shape=(6,))
    target = case.keywords["target"]

    found = case.function(case.x, target=target, weight=weight)

    assert_close(found, metric(target, case.x, sample_weight=weight))


@pytest.mark.parametrize(
    "multioutput", ["raw_values", "uniform_average", "variance_weighted", [1.0, 0.0, 3.0]], ids=str
)
@pytest.mark.parametrize("constant", [[], [0], [0, 1], [0, 1, 2]], ids=str)
def test_r2_treats_columns_and_constant_targets_alike(multioutput, constant, weight):
    case = make("r2", shape=(6, 3))
    prediction, target = case.x.copy(), case.keywords["target"].copy()
    target[:, constant] = prediction[:, constant[1:]] = 2.0
    rows = None if weight is None else weight[:, None]

    found = xploss.r2(prediction, target=target, weight=rows, multioutput=multioutput)

    expected = metrics.r2_score(target, prediction, sample_weight=weight, multioutput=multioutput)
    assert_close(found, expected)


def test_cross_entropy_on_probabilities_is_log_loss(weight):
    probabilities = np.random.default_rng(0).dirichlet(np.ones(3), 6)
    labels = np.arange(6) % 3

    found = xploss.categorical_cross_entropy(probabilities, labels, weight=weight)

    assert_close(found, metrics.log_loss(labels, probabilities, sample_weight=weight))
