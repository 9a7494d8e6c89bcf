"""Links, starting scores and derivatives, which need no booster."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import xploss
from xploss._core.registry import REGISTRY
from xploss._patterns import Classes, Elementwise
from xploss.boosting._objective import Objective as Shared


class Objective(Shared):
    def _damping(self, classes):
        return 1.0


@pytest.fixture(autouse=True)
def portable():
    """test_boosting.py runs the kernels. Here each loss would compile its own."""
    with xploss.engine("portable"):
        yield


@xploss.elementwise_loss
def cauchy(xp, prediction, target, scale=1.0):
    return xp.log1p(((prediction - target) / scale) ** 2)


rng = np.random.default_rng(0)
Y = np.float32(rng.lognormal(size=41)).astype(float)
W = rng.uniform(0.1, 2, 41)
YES, LABELS = 1.0 * (Y > 1.5), np.digitize(Y, [0.4, 2.0])


@pytest.mark.parametrize(
    ("loss", "options", "expected"),
    [
        (xploss.mse, {}, -1.0),
        (xploss.mae, {}, -1.0),
        (xploss.mape, {}, -1.0),
        (xploss.quantile, {"level": 1.0}, -1.0),
        (cauchy, {}, -1.0),
        (xploss.tweedie_deviance, {"power": 0}, -1.0),
        (xploss.tweedie_deviance, {}, 1 / math.e),
        (xploss.poisson, {}, 1 / math.e),
        (xploss.log_poisson, {}, 1 / math.e),
        (xploss.negative_binomial_nll, {}, 1 / math.e),
        (xploss.msle, {}, 1 / math.e - 1),
        (xploss.binary_focal, {}, 1 / (1 + math.e)),
        (xploss.sigmoid_focal, {"alpha": 0.25}, 1 / (1 + math.e)),
        (xploss.hinge, {}, 1 / (1 + math.e)),
    ],
)
def test_the_link_follows_from_the_loss(loss, options, expected):
    assert_allclose(Objective(loss, **options).inverse_link([-1.0]), expected)


@pytest.mark.parametrize(("low", "high"), [(2, 6), (-math.inf, 6), (2, math.inf)])
def test_a_users_domain_confines_the_predictions(low, high):
    @xploss.elementwise_loss(domains={"prediction": (low, high)})
    def squared(xp, prediction, target):
        return (prediction - target) ** 2

    objective = Objective(squared)
    ends = objective.inverse_link([-1e9, 1e9])

    assert ((low < ends) & (ends < high)).all()
    assert_allclose(objective.inverse_link(objective.start([3, 4.5])), 3.75)


def test_a_users_loss_on_logits_is_recognised_and_a_dead_zone_is_not():
    logistic = xploss.elementwise_loss(lambda xp, x, y: xp.log1p(xp.exp(x)) - y * x)
    tube = xploss.elementwise_loss(lambda xp, x, y: xp.maximum(xp.abs(x - y) - 1.1, 0.0))

    assert Objective(logistic).inverse_link([0.0]) == 0.5
    assert Objective(tube).inverse_link([0.0]) == 0.0


@pytest.mark.parametrize(
    ("loss", "options", "y", "expected"),
    [
        (xploss.mse, {}, Y, np.average(Y, weights=W)),
        (xploss.poisson, {}, Y, np.average(Y, weights=W)),
        (xploss.tweedie_deviance, {"power": 2}, 2.0**40 * Y, 2.0**40 * np.average(Y, weights=W)),
        (xploss.mae, {}, Y, np.quantile(Y, 0.5, weights=W, method="inverted_cdf")),
        (xploss.quantile, {"level": 0.9}, Y, np.quantile(Y, 0.9, weights=W, method="inverted_cdf")),
        (xploss.mape, {}, Y, np.quantile(Y, 0.5, weights=W / Y, method="inverted_cdf")),
        (xploss.sigmoid_cross_entropy, {}, YES, np.average(YES, weights=W)),
        (xploss.brier, {}, LABELS, np.bincount(LABELS, W) / W.sum()),
        (xploss.mse, {}, np.full(41, 7.0), 7.0),
    ],
)
def test_the_start_is_the_textbook_constant(loss, options, y, expected):
    objective = Objective(loss, **options)
    found = objective.inverse_link(objective.start(y, W)[None])[0]

    assert_allclose(found, expected, rtol=1e-6)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(-200, 200), min_size=1, max_size=12), st.sampled_from([0.1, 3.0, 50.0]))
def test_the_start_is_the_lowest_of_many_minima(values, scale):
    y = np.array(values, float)

    def total(x):
        return np.log1p(((np.reshape(x, (-1, 1)) - y) / scale) ** 2).sum(1).min()

    assert (
        total(Objective(cauchy, scale=scale).start(y)) <= total(np.arange(-200, 200, 0.02)) + 1e-9
    )


SERVED = [
    name
    for name, (_, definition, _) in REGISTRY.items()
    if isinstance(definition, Elementwise | Classes)
    and definition.reduction == "mean"
    and "reduction" in definition.keywords
    and name not in ("hinge_embedding", "margin_ranking", "nll")
]


@pytest.mark.parametrize("name", SERVED)
def test_every_loss_has_a_best_start_and_a_positive_hessian_at_any_score(name):
    objective, rng = Objective(REGISTRY[name].function), np.random.default_rng(0)
    y = LABELS if objective.over_classes else YES if objective.link.name == "logit" else Y
    start = objective.start(y, W)

    def mean(row):
        return objective.mean(np.stack([row] * 41), objective.link, objective.targets(y), W)

    lowest = mean(start)
    for size in (0.01, 0.1, 1.0):
        assert all(
            mean(start + size * rng.normal(size=start.shape)) > lowest - 1e-9 for _ in range(4)
        )
    for size in (0.0, 3.0, 1e4):
        gradient, hessian = objective.derivatives(y, size * rng.normal(size=(41, *start.shape)), W)
        assert np.isfinite(np.float32([gradient, hessian])).all()
        assert (hessian > 0).all()


def test_derivatives_have_the_stated_scale():
    x = rng.normal(size=41)
    p, mean = 1 / (1 + np.exp(-x)), np.exp(x / 9)
    unit = np.average(mean, weights=W)
    counts = Objective(xploss.poisson).derivatives(YES, x / 9, W)

    assert_allclose(Objective(xploss.mse).derivatives(Y, x, W), [W * (x - Y), W])
    assert_allclose(counts, [W * (mean - YES) / unit, W * mean / unit])
    for loss in (xploss.sigmoid_cross_entropy, xploss.binary_cross_entropy):
        assert_allclose(Objective(loss).derivatives(YES, x, W), [W * (p - YES), W * p * (1 - p)])


def test_derivatives_come_from_kernels():
    with xploss.engine("auto"):
        assert xploss.explain(Objective(xploss.poisson).derivatives, Y, Y).path.endswith("numba")


def test_an_objective_pickles_with_its_options():
    copy = pickle.loads(pickle.dumps(Objective(cauchy, scale=2.0)))

    assert repr(copy) == "Objective(cauchy, scale=2.0)"
    assert copy.start(Y) == Objective(cauchy, scale=2.0).start(Y)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: Objective(xploss.r2), TypeError, "element-wise or softmax"),
        (lambda: Objective(xploss.sse), TypeError, "element-wise or softmax"),
        (lambda: Objective(xploss.d2_brier), TypeError, "element-wise or softmax"),
        (lambda: Objective(xploss.nll), TypeError, "without end"),
        (lambda: Objective(xploss.mse, weight=W), TypeError, "go to the booster"),
        (lambda: Objective(xploss.huber, dleta=1), TypeError, "dleta"),
        (lambda: Objective(xploss.huber, delta=0), ValueError, "delta is 0"),
        (lambda: Objective(xploss.hinge_embedding).start([1, 1]), ValueError, "without end"),
        (lambda: Objective(xploss.poisson).start([1, -1]), ValueError, "Pass counts"),
        (lambda: Objective(xploss.mse).start([1, np.nan]), ValueError, "not finite"),
        (lambda: Objective(xploss.mse).start([1, 2], [1, -1]), ValueError, "at least 0"),
        (lambda: Objective(xploss.mse).start([1, 2], [0, 0]), ValueError, "all 0"),
        (lambda: Objective(xploss.brier).start([0, 0.5]), ValueError, "class numbers"),
        (lambda: Objective(xploss.brier).start([0, 3], classes=3), ValueError, "from 0 to 2"),
        (lambda: Objective(xploss.mape).derivatives([1, 0], [1, 1]), ValueError, "for sample 1"),
        (lambda: Objective(xploss.mse).derivatives(Y, np.ones((41, 3))), ValueError, "softmax"),
    ],
)
def test_mistakes_are_named(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()
