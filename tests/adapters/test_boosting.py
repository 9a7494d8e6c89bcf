"""Real training runs of both boosters, against their built-in objectives."""

import math
import pickle
import warnings
from functools import partial
from importlib import import_module
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xploss

xgboost = pytest.importorskip("xgboost")
lightgbm = pytest.importorskip("lightgbm")
pytestmark = [pytest.mark.parity, pytest.mark.filterwarnings("error::UserWarning")]

rng = np.random.default_rng(0)
N = 600
X, X_NEW = rng.normal(size=(2, N, 3))
F, F_NEW = (3 * x[:, 0] + 2 * np.sin(2 * x[:, 1]) for x in (X, X_NEW))
Y, Y_NEW = (100 + f + 0.5 * rng.standard_t(3, N) for f in (F, F_NEW))
W = rng.uniform(0.2, 3, N)
TWO, TWO_NEW = (1 * (f + 2 * rng.logistic(size=N) > 3) for f in (F, F_NEW))
THREE, THREE_NEW = (np.digitize(f + 2 * rng.normal(size=N), [-1, 3]) for f in (F, F_NEW))
COUNTS = rng.poisson(np.exp(F / 3 + 1))


@xploss.elementwise_loss
def cauchy(xp, prediction, target, scale=1.0):
    return xp.log1p(((prediction - target) / scale) ** 2)


class Kit:
    """What differs between the boosters."""

    def __init__(self):
        self.ours = import_module(f"xploss.boosting.{self.peer.__name__}")


class XGBoost(Kit):
    peer, settings = xgboost, {"max_depth": 3, "learning_rate": 0.3, "n_jobs": 1}
    Regressor, Classifier = "XGBRegressor", "XGBClassifier"
    names: ClassVar = {
        "l2": {"objective": "reg:squarederror"},
        "logistic": {"objective": "binary:logistic"},
        "softmax": {"objective": "multi:softprob"},
        "l1": {"objective": "reg:absoluteerror"},
        "q90": {"objective": "reg:quantileerror", "quantile_alpha": 0.9},
        "poisson": {"objective": "count:poisson"},
    }
    data, resume = xgboost.DMatrix, "xgb_model"
    random: ClassVar = {"subsample": 0.8, "colsample_bytree": 0.7, "random_state": 3}

    def predict(self, booster, x):
        return booster.predict(xgboost.DMatrix(x))

    def fit(self, model, y, x_new, y_new, weight):
        return model.fit(
            X, y, eval_set=[(x_new, y_new)], sample_weight_eval_set=[weight], verbose=False
        )

    def history(self, model):
        return model.evals_result()["validation_0"]


class LightGBM(Kit):
    peer = lightgbm
    settings: ClassVar = {
        "num_leaves": 8,
        "learning_rate": 0.3,
        "reg_lambda": 1,
        "n_jobs": 1,
        "verbose": -1,
    }
    Regressor, Classifier = "LGBMRegressor", "LGBMClassifier"
    names: ClassVar = {
        "l2": {"objective": "regression"},
        "logistic": {"objective": "binary"},
        "softmax": {"objective": "multiclass"},
        "l1": {"objective": "l1"},
        "q90": {"objective": "quantile", "alpha": 0.9},
        "poisson": {"objective": "poisson"},
    }
    data, resume = lightgbm.Dataset, "init_model"
    random: ClassVar = {"subsample": 0.8, "subsample_freq": 1, "random_state": 3}

    def predict(self, booster, x):
        return booster.predict(x)

    def fit(self, model, y, x_new, y_new, weight):
        return model.fit(X, y, eval_X=x_new, eval_y=y_new, eval_sample_weight=[weight])

    def history(self, model):
        return model.evals_result_["valid_0"]


@pytest.fixture(params=[XGBoost, LightGBM])
def kit(request):
    return request.param()


def chosen(kit, objective):
    """Our module for a loss, and the booster's own for the name of a built-in objective."""
    if isinstance(objective, str):
        return kit.peer, kit.names[objective]
    return kit.ours, {"objective": objective}


def estimator(kit, kind, objective, rounds=10, **settings):
    module, named = chosen(kit, objective)
    return getattr(module, getattr(kit, kind))(
        n_estimators=rounds, **kit.settings | named | settings
    )


def trained(kit, objective, data, rounds=10, params=None, **keywords):
    module, named = chosen(kit, objective)
    return module.train(kit.settings | named | (params or {}), data, rounds, **keywords)


TWINS = [
    (xploss.mse, "l2", Y),
    (xploss.sigmoid_cross_entropy, "logistic", TWO),
    (xploss.binary_cross_entropy, "logistic", TWO),
    (xploss.softmax_cross_entropy, "logistic", TWO),
    (xploss.softmax_cross_entropy, "softmax", THREE),
    (xploss.categorical_cross_entropy, "softmax", THREE),
]


@pytest.mark.parametrize("weight", [None, W], ids=["plain", "weighted"])
@pytest.mark.parametrize(("loss", "name", "y"), TWINS)
def test_train_matches_the_built_in_objective(kit, loss, name, y, weight):
    params = kit.random | ({"num_class": 3} if y is THREE else {})
    ours, theirs = (
        trained(kit, x, kit.data(X, y, weight=weight), params=params) for x in (loss, name)
    )

    assert_allclose(kit.predict(ours, X_NEW), kit.predict(theirs, X_NEW), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("weight", [None, W], ids=["plain", "weighted"])
@pytest.mark.parametrize(("loss", "name", "y"), TWINS)
def test_estimators_match_the_built_in_objective(kit, loss, name, y, weight):
    kind, method = ("Regressor", "predict") if y is Y else ("Classifier", "predict_proba")
    ours, theirs = (
        estimator(kit, kind, x, **kit.random).fit(X, y, sample_weight=weight) for x in (loss, name)
    )

    assert_allclose(
        getattr(ours, method)(X_NEW), getattr(theirs, method)(X_NEW), rtol=1e-5, atol=1e-5
    )
    assert_allclose(ours.predict(X_NEW), theirs.predict(X_NEW), rtol=1e-5)
    assert ours.get_params()["objective"] is loss


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("case", ["mae", "quantile", "huber", "cauchy"])
def test_losses_without_a_useful_hessian_learn_at_any_scale(kit, case, scale):
    q90 = partial(xploss.quantile, level=0.9)
    loss, name, judge = {
        "mae": (xploss.mae, "l1", xploss.mae),
        "quantile": (q90, "q90", q90),
        "huber": (xploss.huber, "l1", xploss.mae),
        "cauchy": (cauchy, "l1", xploss.mae),
    }[case]
    ours = estimator(kit, "Regressor", loss, 40).fit(X, scale * Y).predict(X_NEW) / scale
    theirs = estimator(kit, "Regressor", name, 40).fit(X, Y).predict(X_NEW)

    assert judge(ours, Y_NEW) < 1.15 * judge(theirs, Y_NEW)


@pytest.mark.parametrize("case", ["outliers", "ties"])
def test_outliers_and_ties_do_not_upset_the_stand_in(kit, case):
    y, y_new = Y + 1e5 * (np.arange(N) % 10 == 0), Y_NEW
    if case == "ties":
        y, y_new = (1e6 * np.maximum(x - 101, 0) for x in (Y, Y_NEW))
    models = (estimator(kit, "Regressor", x, 40).fit(X, y) for x in (xploss.huber, "l1"))
    ours, theirs = (xploss.mae(model.predict(X_NEW), y_new) for model in models)

    assert ours < 1.25 * theirs


@pytest.mark.parametrize(
    ("loss", "name", "y", "y_new"),
    [
        (xploss.sigmoid_focal, "logistic", TWO, TWO_NEW),
        (xploss.hinge, "logistic", TWO, TWO_NEW),
        (xploss.softmax_focal, "softmax", THREE, THREE_NEW),
    ],
)
def test_focal_and_margin_losses_classify_as_well(kit, loss, name, y, y_new):
    ours, theirs = (
        estimator(kit, "Classifier", x).fit(X, y).score(X_NEW, y_new) for x in (loss, name)
    )

    assert ours > theirs - 0.03


@pytest.mark.parametrize(
    "loss",
    [
        xploss.poisson,
        xploss.log_poisson,
        pytest.param(xploss.tweedie_deviance, marks=pytest.mark.exhaustive),
    ],
)
def test_a_saved_model_of_means_predicts_them_without_xploss(kit, loss, tmp_path):
    model, path = trained(kit, loss, kit.data(X, COUNTS), 20), str(tmp_path / "model.json")
    model.save_model(path)
    ours = kit.predict(kit.peer.Booster(model_file=path), X_NEW)
    theirs = kit.predict(trained(kit, "poisson", kit.data(X, COUNTS), 20), X_NEW)
    truth = np.exp(F_NEW / 3 + 1)

    assert_allclose(ours, estimator(kit, "Regressor", loss, 20).fit(X, COUNTS).predict(X_NEW), 1e-5)
    assert xploss.mae(np.log(ours), np.log(truth)) < 1.1 * xploss.mae(np.log(theirs), np.log(truth))


def test_a_link_that_no_model_can_hold_is_applied_or_announced(kit):
    expected = np.expm1(estimator(kit, "Regressor", "l2").fit(X, np.log1p(COUNTS)).predict(X))
    with pytest.warns(UserWarning, match="inverse_link"):
        raw = kit.predict(trained(kit, xploss.msle, kit.data(X, COUNTS)), X)
    found = estimator(kit, "Regressor", xploss.msle).fit(X, COUNTS).predict(X)

    assert_allclose(found, expected, rtol=1e-4)
    assert_allclose(kit.ours.Objective(xploss.msle).inverse_link(raw), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("kind", "loss", "y", "y_new", "judge"),
    [
        ("Regressor", xploss.huber, Y, Y_NEW, xploss.huber),
        ("Regressor", xploss.log_poisson, COUNTS, COUNTS, xploss.poisson),
        (
            "Classifier",
            xploss.softmax_cross_entropy,
            TWO,
            TWO_NEW,
            xploss.categorical_cross_entropy,
        ),
        ("Classifier", xploss.softmax_focal, THREE, THREE_NEW, xploss.categorical_focal),
    ],
)
def test_the_default_metric_is_the_weighted_loss_of_the_predictions(
    kit, kind, loss, y, y_new, judge
):
    model = kit.fit(estimator(kit, kind, loss), y, X_NEW, y_new, W)
    predicted = (model.predict if kind == "Regressor" else model.predict_proba)(X_NEW)
    ((name, values),) = kit.history(model).items()

    assert name == f"xploss_{loss.__name__}"
    assert_allclose(values[-1], judge(predicted, y_new, weight=W), rtol=1e-5)


@pytest.mark.parametrize("objective", [xploss.sigmoid_focal, "logistic"])
@pytest.mark.parametrize(
    ("metric", "judge"),
    [(xploss.sigmoid_cross_entropy, xploss.binary_cross_entropy), (xploss.mse, xploss.mse)],
)
def test_any_metric_reads_any_objectives_output(kit, objective, metric, judge):
    data, history = kit.data(X, TWO, weight=W), {}
    if kit.peer is xgboost:
        watch = {"evals": [(data, "a")], "custom_metric": metric, "evals_result": history}
    else:
        watch = {"valid_sets": [data], "valid_names": ["a"], "feval": metric}
        watch["callbacks"] = [lightgbm.record_evaluation(history)]
    named = kit.names.get(objective, {"objective": objective})
    model = kit.ours.train(kit.settings | named, data, 3, **watch)

    expected = judge(kit.predict(model, X), TWO, weight=W)
    assert_allclose(history["a"][f"xploss_{metric.__name__}"][-1], expected, rtol=1e-4)


def test_early_stopping_matches_and_the_datasets_stay_as_they_were(kit):
    data, valid = kit.data(X, Y), kit.data(X_NEW, Y_NEW)
    if kit.peer is xgboost:
        watch = {"evals": [(valid, "a")], "early_stopping_rounds": 3, "verbose_eval": False}
    else:
        watch = {"valid_sets": [valid], "params": {"early_stopping_round": 3}}
    ours, theirs = (trained(kit, x, data, 200, **watch) for x in (xploss.mse, "l2"))

    assert 5 < ours.best_iteration == theirs.best_iteration < 190
    assert_allclose(kit.predict(ours, X), kit.predict(theirs, X), rtol=1e-5)
    if kit.peer is lightgbm:
        assert data.get_init_score() is valid.get_init_score() is None


def test_training_goes_on_from_a_model(kit):
    loss = xploss.sigmoid_cross_entropy
    half = trained(kit, loss, kit.data(X, TWO), 5)
    whole = kit.predict(trained(kit, loss, kit.data(X, TWO)), X)
    resumed = trained(kit, loss, kit.data(X, TWO), 5, **{kit.resume: half})
    refitted = estimator(kit, "Classifier", loss, 5).fit(X, TWO, **{kit.resume: half})

    assert_allclose(kit.predict(resumed, X), whole, atol=1e-5)
    assert_allclose(refitted.predict_proba(X)[:, 1], whole, atol=1e-5)


def test_the_callers_own_offsets_replace_the_start(kit):
    offset = {"base_margin" if kit.peer is xgboost else "init_score": 100 + X[:, 2]}
    models = [trained(kit, x, kit.data(X, Y, **offset)) for x in (xploss.mse, "l2")]
    if kit.peer is xgboost:
        ours, theirs = (model.predict(kit.data(X, **offset)) for model in models)
    else:
        ours, theirs = (model.predict(X) for model in models)

    assert_allclose(ours, theirs, atol=1e-4)


def test_estimators_clone_pickle_refit_and_search(kit):
    from sklearn.model_selection import GridSearchCV

    grid = {"objective": [kit.ours.Objective(cauchy, scale=2.0), xploss.mse]}
    search = GridSearchCV(estimator(kit, "Regressor", xploss.mae), grid, cv=2, error_score="raise")
    best = search.fit(X, Y, sample_weight=W).best_estimator_
    copy = pickle.loads(pickle.dumps(best))

    assert min(search.cv_results_["mean_test_score"]) > 0.8
    assert_allclose(copy.predict(X), best.predict(X))
    assert_allclose(copy.fit(X, Y, sample_weight=W).predict(X), best.predict(X))


def test_a_loss_that_does_not_suit_the_estimator_is_refused(kit):
    for kind, loss, y, advice in [
        ("Classifier", xploss.mse, TWO, "use the regressor"),
        ("Classifier", xploss.sigmoid_focal, THREE, "softmax loss"),
        ("Regressor", xploss.softmax_focal, THREE, "use the classifier"),
    ]:
        with pytest.raises(ValueError, match=advice):
            estimator(kit, kind, loss).fit(X, y)


def test_a_parameter_that_would_be_ignored_is_refused(kit):
    balance = {"scale_pos_weight": 3}
    with pytest.raises(ValueError, match="scale_pos_weight is 3"):
        estimator(kit, "Classifier", xploss.sigmoid_focal, **balance).fit(X, TWO)
    with pytest.raises(ValueError, match="scale_pos_weight is 3"):
        trained(kit, xploss.sigmoid_focal, kit.data(X, TWO), params=balance)


def test_categories_and_string_labels_survive_in_lightgbm():
    pd, kit = pytest.importorskip("pandas"), LightGBM()
    x = pd.DataFrame({"a": X[:, 1], "b": pd.Categorical(np.array(["u", "v", "w"])[THREE])})
    y, new = np.where(TWO, "yes", "no"), x.assign(b=x.b.cat.reorder_categories(["w", "u", "v"]))
    losses = xploss.sigmoid_cross_entropy, "logistic"
    ours, theirs = (estimator(kit, "Classifier", loss).fit(x, y) for loss in losses)

    assert_allclose(ours.predict_proba(new), theirs.predict_proba(new), atol=1e-5)
    assert (ours.predict(new) == theirs.predict(new)).all()


def test_xgboost_learns_tiny_targets_but_rounds_their_metric():
    kit, y = XGBoost(), 1e-6 * Y
    ours, theirs = (kit.fit(estimator(kit, "Regressor", x), y, X, y, W) for x in (xploss.mse, "l2"))

    assert theirs.score(X, y) < 0.01 < 0.9 < ours.score(X, y)
    assert kit.history(ours)["xploss_mse"] == [0.0] * 10


def test_bare_callables_serve_xgboosts_own_train_and_estimator():
    from xploss.boosting.xgboost import Objective

    kit, objective = XGBoost(), Objective(xploss.mse)
    data, start = xgboost.DMatrix(X, Y, weight=W), objective.params(Y, W)
    expected = kit.predict(trained(kit, "l2", data), X)
    native = xgboost.train(kit.settings | start, data, obj=objective)
    model = xgboost.XGBRegressor(objective=objective, n_estimators=10, **kit.settings)
    with pytest.warns(UserWarning, match="the best constant is 99.6"):
        model.fit(X, Y)
    model.set_params(base_score=objective.start(Y, W), eval_metric=objective.metric(xploss.mae))
    model.fit(X, Y, sample_weight=W, eval_set=[(X, Y)], verbose=False)

    assert_allclose(kit.predict(native, X), expected, rtol=1e-5)
    assert_allclose(model.predict(X), expected, rtol=1e-5)
    assert_allclose(kit.history(model)["xploss_mae"][-1], abs(expected - Y).mean(), rtol=1e-4)


def test_bare_callables_serve_lightgbms_own_but_never_silently():
    from xploss.boosting.lightgbm import Objective

    kit, objective = LightGBM(), Objective(xploss.mse)
    start, params = objective.start(Y, W), kit.settings | {"objective": objective}
    expected = trained(kit, "l2", kit.data(X, Y, weight=W)).predict(X)
    with pytest.warns(UserWarning, match="starts from 0"):
        lightgbm.train(params, kit.data(X, Y), 1)
    with pytest.warns(UserWarning, match="leaves init_score out of predict"):
        native = lightgbm.train(params, kit.data(X, Y, weight=W, init_score=np.full(N, start)), 10)
    model = lightgbm.LGBMRegressor(n_estimators=10, **params)
    with pytest.warns(UserWarning, match="leaves init_score out of predict"):
        model.fit(X, Y, W, np.full(N, start), eval_X=X, eval_y=Y, eval_metric=objective.metric())

    assert_allclose(native.predict(X) + start, expected, rtol=1e-6)
    assert_allclose(model.predict(X) + start, expected, rtol=1e-6)
    assert_allclose(
        model.best_score_["training"]["xploss_mse"], xploss.mse(expected, Y, weight=W), 1e-4
    )


def test_xgboost_fits_several_outputs():
    kit, y = XGBoost(), np.c_[Y, -3 * Y]
    ours, theirs = (
        estimator(kit, "Regressor", x).fit(X, y, sample_weight=W) for x in (xploss.mse, "l2")
    )
    levels = partial(xploss.quantile, level=[0.1, 0.9])
    bounds = kit.predict(trained(kit, levels, kit.data(X, np.c_[Y, Y]), 30), X)

    assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-5)
    assert_allclose((Y[:, None] < bounds).mean(0), [0.1, 0.9], atol=0.04)


@pytest.mark.parametrize(
    "settings",
    [{"linear_tree": True}, {"min_split_gain": math.exp(30)}, {"class_weight": "balanced"}],
)
def test_lightgbm_keeps_the_start_in_every_kind_of_first_tree(settings):
    kit, y = LightGBM(), np.array(["c", "a", "b"])[THREE]
    losses = xploss.softmax_cross_entropy, "softmax"
    ours, theirs = (estimator(kit, "Classifier", x, 3, **settings).fit(X, y) for x in losses)

    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)
    assert (ours.predict(X) == theirs.predict(X)).mean() > 0.99


def test_lightgbm_draws_other_columns_for_any_custom_objective():
    from xploss.boosting.lightgbm import train

    def by_hand(scores, data):
        return scores - Y, np.ones(N)

    params = LightGBM.settings | {"colsample_bytree": 0.7, "boost_from_average": False}
    ours, custom, built_in = (
        train(params | {"objective": x}, lightgbm.Dataset(X, Y), 10).predict(X)
        for x in (xploss.mse, by_hand, "l2")
    )

    assert_allclose(ours, custom, rtol=1e-5)
    assert abs(custom - built_in).max() > 0.1


def test_lightgbms_limits_are_announced():
    from xploss.boosting.lightgbm import train

    params = LightGBM.settings | {"objective": xploss.sigmoid_cross_entropy}
    with pytest.warns(UserWarning, match="binary_logloss on raw scores"):
        train(params | {"metric": "auc,binary_logloss"}, lightgbm.Dataset(X, TWO), 1)
    with warnings.catch_warnings(action="error"):
        train(params | {"metric": "auc"}, lightgbm.Dataset(X, TWO), 1)
    with pytest.raises(ValueError, match="init_model"):
        train(params, lightgbm.Dataset(X, TWO), 1, keep_training_booster=True)
