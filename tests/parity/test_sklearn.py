"""Values against scikit-learn's metrics, with and without sample weights."""

from functools import partial
from itertools import product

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
        ("rmsle", metrics.root_mean_squared_log_error),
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
@pytest.mark.parametrize("force_finite", [True, False])
@pytest.mark.parametrize("name", ["r2", "explained_variance"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning:sklearn", "ignore::RuntimeWarning:numpy")
def test_columns_and_constant_targets_are_treated_alike(
    name, force_finite, multioutput, constant, weight
):
    case = make("r2", shape=(6, 3))
    prediction, target = case.x.copy(), case.keywords["target"].copy()
    target[:, constant] = prediction[:, constant[1:]] = 2.0
    rows = None if weight is None else weight[:, None]

    options = {"multioutput": multioutput, "force_finite": force_finite}

    found = getattr(xploss, name)(prediction, target=target, weight=rows, **options)

    metric = getattr(metrics, f"{name}_score")
    expected = metric(target, prediction, sample_weight=weight, **options)
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def _max_error(target, prediction, sample_weight):
    kept = slice(None) if sample_weight is None else sample_weight > 0
    return metrics.max_error(target[kept], prediction[kept])


METRICS = [
    (xploss.rmsle, metrics.root_mean_squared_log_error),
    (xploss.max_error, _max_error),
    (xploss.median_absolute_error, metrics.median_absolute_error),
    (xploss.explained_variance, metrics.explained_variance_score),
    (xploss.d2_quantile, metrics.d2_absolute_error_score),
    (partial(xploss.d2_quantile, level=0.8), partial(metrics.d2_pinball_score, alpha=0.8)),
    *(
        (partial(xploss.d2_tweedie, power=p), partial(metrics.d2_tweedie_score, power=p))
        for p in (-1, 0, 1, 1.5, 2, 3)
    ),
    (xploss.d2_cross_entropy, metrics.d2_log_loss_score),
    (xploss.d2_brier, metrics.d2_brier_score),
]


@pytest.mark.parametrize(("score", "metric"), METRICS)
def test_a_score_agrees_in_value_and_slope(score, metric, weight):
    rng = np.random.default_rng(0)
    prediction, target, step = rng.uniform(0.5, 3, (3, 6))
    if score in (xploss.d2_cross_entropy, xploss.d2_brier):
        prediction, other = rng.dirichlet(np.ones(3), (2, 6))
        target, step = np.array([0, 1, 2, 2, 0, 0]), other - prediction

    with xploss.engine("portable"):
        value, grad = xploss.value_and_grad(score)(prediction, target=target, weight=weight)

    below, at, above = (
        metric(target, prediction + h * step, sample_weight=weight) for h in (-1e-6, 0, 1e-6)
    )
    assert_close(value, at)
    np.testing.assert_allclose(np.sum(grad * step), (above - below) / 2e-6, rtol=1e-6)


@pytest.mark.parametrize("multioutput", ["raw_values", "uniform_average", [1.0, 3.0]], ids=str)
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_quantiles_agree_among_ties(library, multioutput, weight):
    rng, array = np.random.default_rng(0), pytest.importorskip(library).asarray
    for count, level in product([2, 3, 4, 7, 10], [0, 0.1, 0.5, 0.75, 1]):
        prediction, target = rng.integers(0, 6, (2, count, 2)).astype(float)
        weights = None if weight is None else np.append(rng.integers(0, 3, count - 2), [1.0, 1.0])
        rows = None if weight is None else weights[:, None]
        ours = {"target": target, "weight": rows, "multioutput": multioutput}
        theirs = {"sample_weight": weights, "multioutput": multioutput}

        median = xploss.median_absolute_error(array(prediction), **ours)
        d2 = xploss.d2_quantile(array(prediction), level=level, **ours)

        expected = metrics.median_absolute_error(target, prediction, **theirs)
        np.testing.assert_allclose(median, expected, atol=1e-12)
        expected = metrics.d2_pinball_score(target, prediction, alpha=level, **theirs)
        np.testing.assert_allclose(d2, expected, atol=1e-12)


def test_cross_entropy_on_probabilities_is_log_loss(weight):
    probabilities = np.random.default_rng(0).dirichlet(np.ones(3), 6)
    labels = np.arange(6) % 3

    found = xploss.categorical_cross_entropy(probabilities, labels, weight=weight)

    assert_close(found, metrics.log_loss(labels, probabilities, sample_weight=weight))
