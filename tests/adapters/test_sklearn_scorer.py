"""`xploss.sklearn.scorer` in scikit-learn's model selection."""

import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xploss
from xploss._core.registry import REGISTRY
from xploss.sklearn import mean_squared_error, scorer

sklearn = pytest.importorskip("sklearn")
pytestmark = pytest.mark.parity

from sklearn import metrics  # noqa: E402
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge  # noqa: E402
from sklearn.model_selection import GridSearchCV, cross_val_score  # noqa: E402
from sklearn.svm import LinearSVC  # noqa: E402
from sklearn.tree import DecisionTreeClassifier  # noqa: E402

rng = np.random.default_rng(0)
X, W = rng.normal(size=(90, 3)), rng.random(90) + 0.1
Y = np.exp(0.5 * X[:, 0] + 0.3 * rng.normal(size=90))
TWO = np.where(Y > 1, "yes", "no")
THREE = np.array(["c", "a", "b"])[np.digitize(Y, [0.8, 1.3])]
HINGE = metrics.make_scorer(
    metrics.hinge_loss, greater_is_better=False, response_method="decision_function"
)
BRIER = metrics.make_scorer(
    metrics.brier_score_loss,
    greater_is_better=False,
    response_method="predict_proba",
    scale_by_half=False,
)


@pytest.mark.parametrize(
    ("loss", "peer", "estimator", "y"),
    [
        (xploss.mse, "neg_mean_squared_error", Ridge(), Y),
        (xploss.mse, "neg_mean_squared_error", Ridge(), Y[:, None]),
        (xploss.mae, "neg_mean_absolute_error", Ridge(), np.c_[Y, X[:, 1]]),
        (xploss.mae, "neg_mean_absolute_error", LogisticRegression(), np.digitize(Y, [0.8, 1.3])),
        (xploss.rmse, "neg_root_mean_squared_error", Ridge(), Y),
        (xploss.r2, "r2", Ridge(), np.c_[Y, X[:, 1]]),
        (xploss.explained_variance, "explained_variance", Ridge(), Y),
        (xploss.median_absolute_error, "neg_median_absolute_error", Ridge(), Y),
        (xploss.d2_quantile, "d2_absolute_error_score", Ridge(), Y),
        (
            partial(xploss.tweedie_deviance, power=2),
            "neg_mean_gamma_deviance",
            PoissonRegressor(),
            Y,
        ),
        (xploss.binary_cross_entropy, "neg_log_loss", LogisticRegression(), TWO),
        (xploss.sigmoid_cross_entropy, "neg_log_loss", LogisticRegression(), TWO),
        (xploss.softmax_cross_entropy, "neg_log_loss", LogisticRegression(), TWO),
        (
            xploss.softmax_cross_entropy,
            "neg_log_loss",
            DecisionTreeClassifier(random_state=0),
            THREE,
        ),
        (xploss.categorical_cross_entropy, "neg_log_loss", LogisticRegression(), THREE),
        (xploss.nll, "neg_log_loss", LogisticRegression(), THREE),
        (xploss.kl_divergence, "neg_log_loss", LogisticRegression(), THREE),
        (xploss.d2_cross_entropy, "d2_log_loss_score", LogisticRegression(), THREE),
        (xploss.brier, BRIER, LogisticRegression(), THREE),
        (xploss.hinge, HINGE, LinearSVC(), TWO),
        (xploss.multiclass_hinge, HINGE, LinearSVC(), TWO),
        (xploss.multiclass_hinge, HINGE, LinearSVC(), THREE),
    ],
)
def test_it_matches_scikit_learns_scorer(loss, peer, estimator, y):
    fitted, peer = estimator.fit(X[:60], y[:60]), metrics.get_scorer(peer)
    ours = pickle.loads(pickle.dumps(scorer(loss)))
    for weight in (None, W[60:]):
        found = ours(fitted, X[60:], y[60:], sample_weight=weight)

        assert type(found) is float
        assert_allclose(found, peer(fitted, X[60:], y[60:], sample_weight=weight), rtol=1e-9)


def test_every_loss_and_score_prefers_the_better_model_or_is_refused():
    refused = set()
    for name, entry in REGISTRY.items():
        try:
            ours = scorer(entry.function)
        except TypeError:
            refused.add(name)
            continue
        if name in ("hinge_embedding", "margin_ranking", "cosine_embedding"):
            continue  # their target is not what a model should predict
        if ours.method == "predict":
            y = np.c_[Y, 1 / Y]
            models = [Oracle(y), Oracle(y[::-1])]
        else:
            y = TWO
            models = [LogisticRegression().fit(X, labels) for labels in (y, y[::-1])]
        good, bad = (ours(model, X, y) for model in models)
        assert good > bad, name

    formulas = {name for name in refused if hasattr(REGISTRY[name].definition, "formula")}
    assert formulas == {"residual", "sst", "triplet_margin"}


class Oracle(sklearn.base.BaseEstimator):
    def __init__(self, answers):
        self.answers = answers

    def predict(self, X):
        return self.answers


def test_a_loss_on_log_rates_gets_the_logarithm():
    fitted = PoissonRegressor().fit(X, Y)

    assert_allclose(scorer(xploss.log_poisson)(fitted, X, Y), scorer(xploss.poisson)(fitted, X, Y))


def test_a_fold_may_lack_classes_but_not_add_one():
    fitted = LogisticRegression().fit(X, THREE)
    ours, only = scorer(xploss.categorical_cross_entropy), THREE == "b"

    assert_allclose(
        ours(fitted, X[only], THREE[only]), np.log(fitted.predict_proba(X[only])[:, 1]).mean()
    )
    with pytest.raises(ValueError, match="holds 'd'"):
        ours(fitted, X[:2], ["a", "d"])


def test_a_binary_loss_scores_each_class_or_label_against_the_rest():
    ours = scorer(xploss.binary_cross_entropy)
    indicator = 1 * (THREE[:, None] == np.array(["a", "b", "c"]))
    for y in (THREE, indicator):
        fitted = DecisionTreeClassifier(max_depth=1, random_state=0).fit(X, y)
        p = fitted.predict_proba(X)
        p = p if y is THREE else np.array(p)[..., 1].T

        assert_allclose(ours(fitted, X, y), -metrics.log_loss(indicator.ravel(), p.ravel()))


def test_a_parallel_search_with_a_users_loss_and_routed_weights_matches():
    @xploss.elementwise_loss
    def power(xp, prediction, target, exponent=1.0):
        return xp.abs(prediction - target) ** exponent

    with sklearn.config_context(enable_metadata_routing=True):
        scoring = {"ours": scorer(power, exponent=2.0), "mse": scorer(xploss.mse)}
        scoring["theirs"] = metrics.get_scorer("neg_mean_squared_error")
        scoring = {k: x.set_score_request(sample_weight=True) for k, x in scoring.items()}
        model, grid = Ridge().set_fit_request(sample_weight=False), {"alpha": [0.1, 10, 1000]}
        search = GridSearchCV(model, grid, scoring=scoring, refit="ours", cv=3, n_jobs=2)
        results = search.fit(X, Y, sample_weight=W).cv_results_

    assert_allclose(results["mean_test_ours"], results["mean_test_theirs"], equal_nan=False)
    assert_allclose(results["mean_test_mse"], results["mean_test_theirs"], equal_nan=False)
    assert search.best_index_ == results["mean_test_theirs"].argmax()


def test_a_search_without_routing_passes_weights_as_to_scikit_learns_scorer():
    def scores(scoring, key="score"):
        search = GridSearchCV(Ridge(), {"alpha": [1]}, scoring=scoring, refit=False, cv=2)
        return search.fit(X, Y, sample_weight=W).cv_results_[f"mean_test_{key}"]

    assert_allclose(scores(scorer(xploss.r2)), scores("r2"), equal_nan=False)
    assert_allclose(scores({"a": scorer(xploss.r2)}, "a"), scores("r2"), equal_nan=False)


def test_routed_weights_must_be_asked_for_and_may_have_another_name():
    with sklearn.config_context(enable_metadata_routing=True):
        model = Ridge().set_fit_request(sample_weight=True)
        with pytest.raises(sklearn.exceptions.UnsetMetadataPassedError):
            cross_val_score(model, X, Y, scoring=scorer(xploss.r2), params={"sample_weight": W})
        found, expected = (
            cross_val_score(
                model, X, Y, scoring=x.set_score_request(sample_weight="w"), params={"w": W}
            )
            for x in (scorer(xploss.r2), metrics.get_scorer("r2"))
        )

    assert_allclose(found, expected, equal_nan=False)


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="make_scorer"):
        scorer(mean_squared_error)
    with pytest.raises(TypeError, match="sample_weight"):
        scorer(xploss.mse, weight=W)
    with pytest.raises(ValueError, match="delta is -1"):
        scorer(xploss.huber, delta=-1)
    with pytest.raises(AttributeError, match="LinearSVC has no predict_proba"):
        scorer(xploss.brier)(LinearSVC().fit(X, TWO), X, TWO)
    with pytest.raises(ValueError, match="one number"):
        scorer(xploss.mse, reduction="none")(Ridge().fit(X, Y), X, Y)
