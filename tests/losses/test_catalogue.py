"""Edges of the wider catalogue, with values worked out by hand."""

import math

import numpy as np
import pytest

import xploss
from tests.support import textbook
from tests.support.backends import JAX_JIT, MAIN, NUMPY, NUMPY_FUSED, STRICT, TORCH_FUSED, on
from tests.support.oracle import assert_all_close, assert_close

INF, LN2 = math.inf, math.log(2)
PROBABLE = {"target": [0]}

# The function, its prediction and keywords, then the unreduced loss and its gradient.
EDGES = [
    ("mape", [0.0, 3.0], {"target": [0.0, -2.0]}, [0, 2.5], [0, 0.5]),
    ("smooth_l1", [0.0, -2.0], {"target": [0.0, 0.0], "beta": 0.0}, [0, 2], [0, -1]),
    ("quantile", [1.0, 3.0], {"target": [1.0, 1.0], "level": 0.75}, [0, 0.5], [0, 0.25]),
    ("hinge", [1.0, INF, 2.0], {"target": [1.0, 1.0, 0.0]}, [0, 0, 3], [-1, 0, 1]),
    ("multiclass_hinge", [[0.0] * 3], {**PROBABLE, "margin": 0}, [0], [[-1, 0.5, 0.5]]),
    ("sparsemax", [INF, -INF], {"target": [1.0, 0.0]}, [0, 0], [0, 0]),
    ("binary_focal", [0.0, 1.0], {"target": [0.0, 1.0], "gamma": 0.5}, [0, 0], [0, 0]),
    ("gaussian_crps", [1e30], {"target": [0.0], "scale": 1e-300}, [1e30], [1]),
    ("negative_binomial_nll", [0.0, 1.0], {"target": [0.0, 0.0]}, [0, LN2], [1, 0.5]),
    ("tweedie_deviance", [4.0, 4.0], {"target": [0.0, 4.0]}, [8, 0], [1, 0]),
    ("tweedie_deviance", [-1.0], {"target": [-3.0], "power": 0}, [4], [4]),
    ("tweedie_deviance", [3.0], {"target": [-1.0], "power": -1.0}, [27], [24]),
    ("nll", [[-2.0, -INF]], {"target": [[1.0, 0.0]]}, [2], [[-1, 0]]),
    ("kl_divergence", [[0.5, 0.0]], {"target": [[1.0, 0.0]]}, [LN2], [[-2, 0]]),
    (
        "log_kl_divergence",
        [[-1.0, -INF]],
        {"target": [[0.0, -INF]], "log_target": True},
        [1],
        [[-1, 0]],
    ),
    ("generalized_cross_entropy", [[0.0, 1.0]], PROBABLE, [2], [[0, 0]]),
    (
        "categorical_cross_entropy",
        [[2.0, 2.0]],
        {**PROBABLE, "normalize": True},
        [LN2],
        [[-0.25, 0.25]],
    ),
    ("multiclass_hinge", [[0.0, 1.0, 1.0, -INF]], PROBABLE, [2], [[-1, 0.5, 0.5, 0]]),
    ("multiclass_hinge", [[5.0]], PROBABLE, [0], [[0]]),
    ("multiclass_sparsemax", [[1.0, 1.0, -INF]], PROBABLE, [0.25], [[-0.5, 0.5, 0]]),
    (
        "multilabel_margin",
        [[1e6, 1e6, -INF, 0.0]],
        {"target": [[1.0, 0, 0, 0]]},
        [0.25],
        [[-0.25, 0.25, 0, 0]],
    ),
    ("multilabel_margin", [[1.0, 2.0]] * 2, {"target": [[0.0, 0], [1, 1]]}, [0, 0], [[0, 0]] * 2),
    (
        "triplet_margin",
        [[0.0, 0.0]],
        {"target": [[0.0, 0.0]], "negative": [[0.5, 0.0]]},
        [0.5],
        [[1, 0]],
    ),
    (
        "triplet_margin",
        [[0.0, 0.0]],
        {"target": [[3e200, 4e200]], "negative": [[0.0, 0.0]]},
        [5e200],
        [[-0.6, -0.8]],
    ),
    ("cosine_embedding", [[0.0, 0.0]], {"target": [[1.0, 0.0]], "similar": [False]}, [0], [[0, 0]]),
]


@on(*NUMPY, STRICT, TORCH_FUSED, JAX_JIT)
@pytest.mark.parametrize(
    ("name", "x", "keywords", "value", "slope"), EDGES, ids=[e[0] for e in EDGES]
)
def test_an_edge_has_its_value_and_slope(backend, name, x, keywords, value, slope):
    keywords = {k: np.array(v) if isinstance(v, list) else v for k, v in keywords.items()}

    found = backend.value_and_grad(getattr(xploss, name), np.array(x), reduction="none", **keywords)

    assert_all_close(found, (value, slope))


@on(*MAIN, STRICT)
def test_quantile_scores_several_levels_against_one_target(backend):
    forecasts = np.array([[1.0, 2.0, 4.0], [0.0, 1.0, 2.0], [np.nan] * 3])
    target, level = np.array([2.0, 3.0, np.nan]), np.array([0.25, 0.5, 0.75])
    keywords = {"target": target, "level": level, "mask": ~np.isnan(target)[:, None]}

    value, slope = backend.value_and_grad(xploss.quantile, forecasts, axis=0, **keywords)

    assert_close(value, [0.5, 0.5, 0.625])
    assert_close(slope, np.array([[-0.25, 0, 0.25], [-0.25, -0.5, -0.75], [0, 0, 0]]) / 2)
    assert xploss.total_weight(xploss.quantile, **keywords) == 6
    _, by_target = xploss.value_and_grad(xploss.quantile, "target")(forecasts, **keywords)
    assert_close(by_target, [0, 0.25, 0])


@on(NUMPY_FUSED, TORCH_FUSED)
@pytest.mark.parametrize("classes", [1, 3, 40])
def test_kernels_sum_each_class_over_many_rows(backend, classes):
    rng = np.random.default_rng(classes)
    x, labels = rng.dirichlet(np.ones(classes), 5001), rng.integers(classes, size=5001)
    hot = np.eye(classes)[labels]
    weights = hot.sum(0) ** -2

    found = backend.value(xploss.generalized_dice, x, target=labels)

    assert_close(found, 2 * weights @ (x * hot).sum(0) / (weights @ (x + hot).sum(0)))


def test_quantile_says_what_shape_its_levels_need():
    with pytest.raises(ValueError, match=r"3 levels .* Pass a prediction of shape \(4, 3\)"):
        xploss.quantile(np.zeros((4, 2)), np.zeros(4), level=[0.1, 0.5, 0.9])


@on(NUMPY_FUSED, TORCH_FUSED, JAX_JIT)
def test_a_kernel_gives_the_gradient_by_a_predicted_variance_and_drops_its_nan(backend):
    def by_variance(variance, **keywords):
        return xploss.gaussian_nll(variance=variance, **keywords)

    keywords = {"prediction": np.full(3, 2.0), "target": np.zeros(3), "mask": np.arange(3) < 2}

    found = backend.value_and_grad(by_variance, np.array([1.0, 4.0, np.nan]), **keywords)

    assert_all_close(found, ((2 + 0.5 + LN2) / 2, [-0.75, 0, 0]))


@on(*MAIN)
def test_an_array_of_powers_reaches_the_poisson_and_gamma_limits(backend):
    x, y = np.array([2.0, 3.0, 0.5, -1.0]), np.array([3.0, 3.25, 7.0, 2.0])
    power = np.array([1.0, 2.0, 2.0, 0.0])

    value, slope = backend.value_and_grad(
        xploss.tweedie_deviance, x, target=y, power=power, reduction="none"
    )

    assert_close(value, [float(textbook.tweedie(*one)) for one in zip(x, y, power, strict=True)])
    assert_close(slope, 2 * (x - y) / x**power)


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("tweedie_deviance", {"power": 0.5}, "power is 0.5, but must be at most 0, or at least 1"),
        (
            "tweedie_deviance",
            {"target": [[-1.0, 1.0]]},
            r"target\[0, 0\] is -1, but must be at least 0",
        ),
        ("hinge", {"target": [[1.0, 0.5]]}, r"target\[0, 1\] is 0.5, but must be 1, 0 or -1"),
        ("multiclass_hinge", {}, r"target has shape \(1, 2\), as a distribution would"),
        ("triplet_margin", {"negative": [1.0, 2.0]}, r"negative has shape \(2,\) but target has"),
        ("ranking_softmax", {"item_mask": [True]}, r"item_mask has shape \(1,\) but target has"),
    ],
)
def test_a_bad_argument_is_named(name, keywords, message):
    with pytest.raises(ValueError, match=f"^{name}: {message}"):
        getattr(xploss, name)(np.ones((1, 2)), **{"target": [[1.0, 0.0]], **keywords})


@on(*MAIN, STRICT)
def test_padding_reaches_nothing_in_a_ranking(backend):
    scores = np.array([[0.0, 0.0, np.nan], [np.nan] * 3])
    relevance = np.array([[2.0, 1.0, -1.0], [np.nan] * 3])
    keywords = {"target": relevance, "item_mask": relevance >= 0}

    found = backend.value_and_grad(xploss.ranking_softmax, scores, **keywords)

    assert_all_close(found, (3 * LN2, [[-0.5, 0.5, 0], [0, 0, 0]]))
    assert xploss.total_weight(xploss.ranking_softmax, **keywords) == 1
