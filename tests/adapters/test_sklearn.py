"""`xploss.sklearn`'s metrics against scikit-learn's own."""

import inspect
import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xploss
import xploss.sklearn as ours

theirs = pytest.importorskip("sklearn.metrics")
pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.parity

OFFERED = sorted(set(ours.__all__) - {"Scorer", "scorer"})
ON_CLASSES = ["brier_score_loss", "d2_brier_score", "d2_log_loss_score", "hinge_loss", "log_loss"]
REGRESSION = [name for name in OFFERED if name not in ON_CLASSES]
LEFT_OUT = {  # all of them count hard predictions
    "accuracy_score",
    "balanced_accuracy_score",
    "class_likelihood_ratios",
    "classification_report",
    "cohen_kappa_score",
    "confusion_matrix",
    "f1_score",
    "fbeta_score",
    "hamming_loss",
    "jaccard_score",
    "matthews_corrcoef",
    "multilabel_confusion_matrix",
    "precision_recall_fscore_support",
    "precision_score",
    "recall_score",
    "zero_one_loss",
}


def test_every_regression_and_classification_metric_is_offered_or_left_out():
    homes = ("sklearn.metrics._regression", "sklearn.metrics._classification")
    found = {x for x in theirs.__all__ if getattr(getattr(theirs, x), "__module__", "") in homes}

    assert found == {*OFFERED, *LEFT_OUT}


@pytest.mark.parametrize("name", OFFERED)
def test_the_signature_is_scikit_learns(name):
    def outline(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(p.name, p.kind, p.default) for p in parameters]

    assert outline(ours) == outline(theirs)


MORE = pytest.param(range(100, 400), marks=pytest.mark.exhaustive)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def contained(rng, x):
    frame = pd.Series if x.ndim == 1 else pd.DataFrame
    shuffled = frame(x, index=rng.permutation(len(x)))  # position counts, not the index
    return pick(rng, x, x, np.asfortranarray(x), x.tolist(), shuffled, shuffled.astype(object))


def weights(rng, n):
    whole = np.r_[1, 2, rng.integers(0, 4, n - 2)]
    return pick(rng, None, rng.random(n) + 0.1, np.float32(rng.random(n) + 0.1), whole, list(whole))


def agree(name, y_true, y_pred, options, rtol):
    expected = getattr(theirs, name)(y_true, y_pred, **options)
    found = getattr(ours, name)(y_true, y_pred, **options)

    assert type(found) is type(expected)
    assert np.shape(found) == np.shape(expected)
    assert_allclose(found, expected, rtol=rtol, atol=rtol, err_msg=str(options))
    return found, expected


@pytest.mark.parametrize("name", REGRESSION)
@pytest.mark.parametrize("seeds", [range(16), MORE])
def test_regression_metrics_agree_over_shapes_dtypes_and_options(name, seeds):
    takes = inspect.signature(getattr(ours, name)).parameters
    for seed in seeds:
        rng = np.random.default_rng(seed)
        n, outputs = rng.integers(3, 40), pick(rng, 1, 2, 5) if "multioutput" in takes else 1
        dtypes = [pick(rng, "float64", "float64", "float32", "int64", "int8") for _ in range(2)]
        shapes = [(n, outputs) if outputs > 1 else pick(rng, (n,), (n, 1)) for _ in range(2)]
        y_true, y_pred = (
            rng.uniform(1, 40, s).astype(d) for s, d in zip(shapes, dtypes, strict=True)
        )
        modes = ["uniform_average", "raw_values", *[rng.random(outputs)] * (outputs > 1)]
        modes += ["variance_weighted"] * ("force_finite" in takes)
        options = {
            "sample_weight": weights(rng, n),
            "multioutput": pick(rng, *modes),
            "alpha": pick(rng, 0.1, 0.5, 0.9, rng.random()),
            "power": pick(rng, -1, 0, 1, 1.0, 1.5, 2, 3),
            "force_finite": pick(rng, True, False),
        }
        options = {key: value for key, value in options.items() if key in takes}
        single = "float32" in dtypes or getattr(options.get("sample_weight"), "dtype", 0) == "f4"
        rtol = 1e-4 if single else 1e-10

        agree(name, contained(rng, y_true), contained(rng, y_pred), options, rtol)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_raw_values_have_the_inputs_dtype(dtype):
    y = np.arange(1, 7, dtype=dtype).reshape(3, 2)
    for name in ("mean_squared_error", "root_mean_squared_error", "r2_score"):
        found, expected = agree(name, y, y[::-1], {"multioutput": "raw_values"}, 1e-6)
        assert found.dtype == expected.dtype


@pytest.mark.parametrize("name", ["r2_score", "explained_variance_score"])
@pytest.mark.parametrize("force_finite", [True, False])
def test_constant_targets_score_as_in_scikit_learn(name, force_finite):
    options = {"multioutput": "raw_values", "force_finite": force_finite}
    with np.errstate(all="ignore"):
        agree(name, np.ones((3, 2)), np.array([[1, 1], [1, 2], [1, 4]]), options, 0)


@pytest.mark.parametrize("name", ON_CLASSES)
@pytest.mark.parametrize("seeds", [range(36), MORE])
def test_class_metrics_agree_over_labels_dtypes_and_options(name, seeds):
    takes = inspect.signature(getattr(ours, name)).parameters
    for seed in seeds:
        rng = np.random.default_rng(seed)
        count, n = pick(rng, 2, 2, 3, 5), pick(rng, 8, 30, 700)
        numbers = np.arange(count)
        names = pick(
            rng, numbers, numbers, 2 * numbers - 1, numbers + 3.0, np.array([*"abcde"[:count]])
        )
        names = names.astype(bool) if count == 2 and seed % 5 == 0 and names is numbers else names
        codes, options = rng.integers(count, size=n), {"sample_weight": weights(rng, n)}
        codes[:count] = numbers
        if seed % 3 == 0:
            options["labels"] = list(names)
            codes = codes % max(2, count - 1)
        if seed % 7 == 0:
            codes[count:] = 0  # rare classes
        dtype = pick(rng, "float64", "float32")
        x = rng.dirichlet(np.ones(count), n).astype(dtype)
        if name == "hinge_loss":
            x = 6 * x - 3
        if count == 2 and (name == "hinge_loss" or seed % 2):
            x = pick(rng, x[:, 1], x[:, 1:])
            if "pos_label" in takes:
                options["pos_label"] = pick(rng, *names, *[None] * (names.dtype.kind != "U"))
        y_true = names[codes]
        y_true = pick(rng, y_true, y_true.tolist(), pd.Series(y_true), pd.Categorical(y_true))
        options |= {
            "normalize": pick(rng, True, False),
            "scale_by_half": pick(rng, "auto", True, False),
        }
        options = {key: value for key, value in options.items() if key in takes}
        single = dtype == "float32" or getattr(options["sample_weight"], "dtype", 0) == "f4"

        agree(name, y_true, pick(rng, x, pd.DataFrame(x)), options, 1e-4 if single else 1e-10)


@pytest.mark.parametrize("name", [name for name in ON_CLASSES if name != "hinge_loss"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_certain_predictions_and_indicator_targets_agree(name, dtype):
    x = np.eye(3, dtype=dtype)[[0, 1, 1, 2]]

    agree(name, [0, 1, 2, 2], x, {}, 1e-6)
    agree(name, np.eye(3, dtype=int)[[0, 1, 2, 2]], x, {}, 1e-6)
    agree(name, [0, 1, 0, 1], x[:, 1], {}, 1e-6)


@pytest.mark.parametrize("label", [0, 1, -1, 7])
def test_the_brier_score_of_one_class_agrees(label):
    agree("brier_score_loss", [label] * 2, [0.25, 0.5], {}, 1e-12)


def test_y_pred_is_another_name_for_y_proba():
    assert ours.log_loss([0, 1], y_pred=[0.5, 0.5]) == pytest.approx(math.log(2))


@pytest.mark.parametrize("name", ["mean_squared_error", "r2_score", "log_loss", "brier_score_loss"])
def test_large_inputs_take_one_kernel_call(name):
    rng = np.random.default_rng(0)
    y_true, y_pred = rng.integers(2, size=40_000), rng.random(40_000)

    agree(name, y_true, y_pred, {}, 1e-10)
    routes = xploss.explain(getattr(ours, name), y_true, y_pred).routes
    assert [route.path for route in routes] == ["numba"]


Y, P = [1.0, 2.0, 4.0], [0.25, 0.5, 0.75]
RARE = np.r_[0, 1, 2, np.arange(2000) % 2 * (np.arange(2000) % 3 > 0)]
REFUSED = [
    *((name, [1, np.nan, 2], Y, {}, "y_true contains NaN") for name in REGRESSION),
    *((name, Y, [1, np.nan, 2], {}, "y_pred contains NaN") for name in REGRESSION),
    *(
        (name, y, P, {"sample_weight": w}, "sample_weight")
        for names, y in ((REGRESSION, Y), (ON_CLASSES, [0, 1, 1]))
        for name in names
        for w in ([0, 0, 0], [1, 2])
        if name not in ("max_error", "hinge_loss")
    ),
    *((name, [0, 1, 1], [0.5, 1.5, 0.5], {}, "y_proba") for name in ON_CLASSES if "hi" not in name),
    ("mean_squared_error", Y, [1, np.inf, 2], {}, "y_pred contains infinity"),
    ("mean_squared_error", Y, P, {"sample_weight": [1, np.nan, 1]}, "sample_weight contains NaN"),
    ("mean_squared_error", Y, P[:2], {}, "y_true has 3 samples"),
    ("mean_squared_error", [], [], {}, "neither empty"),
    ("mean_squared_error", np.ones((2, 2, 2)), np.ones((2, 2, 2)), {}, "one or two axes"),
    ("mean_squared_error", np.ones((3, 2)), Y, {}, "as many outputs"),
    ("mean_squared_error", ["a", "b", "c"], Y, {}, "real numbers"),
    ("mean_squared_error", pd.array([1, None, 2], "Float64"), Y, {}, "y_true"),
    ("mean_squared_error", Y, P, {"multioutput": "variance_weighted"}, "multioutput"),
    ("mean_squared_error", Y, P, {"multioutput": [1.0]}, "multioutput"),
    ("d2_pinball_score", Y, P, {"multioutput": "variance_weighted"}, "multioutput"),
    ("max_error", np.ones((3, 2)), np.ones((3, 2)), {}, "one output"),
    ("mean_pinball_loss", Y, P, {"alpha": 2}, "alpha is 2"),
    ("mean_squared_log_error", Y, [1, -1, 1], {}, r"y_pred\[1\] is -1"),
    ("mean_poisson_deviance", Y, [1, 0, 1], {}, r"y_pred\[1\] is 0"),
    ("mean_gamma_deviance", [1, 0, 1], Y, {}, "y_true holds 0"),
    ("d2_tweedie_score", [1, 0, 1], Y, {"power": 2}, "y_true holds 0"),
    ("mean_tweedie_deviance", Y, P, {"power": 0.5}, "power"),
    ("log_loss", [1, 1, 1], P, {}, "every class as labels"),
    ("log_loss", [1, 2, 1], np.full((3, 3), 1 / 3), {}, "every class as labels"),
    ("log_loss", ["a", "b", "c"], P, {"labels": ["a", "b"]}, "holds 'c'"),
    ("log_loss", [0, 1, -100], np.full((3, 2), 0.5), {"labels": [0, 1]}, "-100"),
    ("log_loss", [0, 0.5, 1], P, {}, "fractions"),
    ("log_loss", RARE, np.full(len(RARE), 0.5), {}, "y_true"),
    ("log_loss", RARE + 1.0, np.full(len(RARE), 0.5), {}, "y_true"),
    ("brier_score_loss", ["a", "b", "a"], P, {}, "pos_label"),
    ("brier_score_loss", [0, 1, 2], P, {}, "a column for each class"),
    ("hinge_loss", [0, 1, 2], P, {}, "every class as labels"),
]


@pytest.mark.parametrize(("name", "y_true", "y_pred", "options", "words"), REFUSED)
def test_what_scikit_learn_refuses_is_refused(name, y_true, y_pred, options, words):
    with pytest.raises(ValueError, match=r"."):
        getattr(theirs, name)(y_true, y_pred, **options)
    with pytest.raises(ValueError, match=f"^{name}: .*{words}"):
        getattr(ours, name)(y_true, y_pred, **options)


@pytest.mark.parametrize("name", [name for name in OFFERED if name.endswith("_score")])
def test_one_sample_scores_nan_with_a_warning(name):
    from sklearn.exceptions import UndefinedMetricWarning

    with pytest.warns(UndefinedMetricWarning):
        assert math.isnan(getattr(ours, name)([1], [0.5]))


def test_suspect_probabilities_and_labels_warn():
    with pytest.warns(UserWarning, match="sum to one"):
        ours.log_loss([0, 1], np.full((2, 2), 0.25))
    with pytest.warns(UserWarning, match="not sorted"):
        assert ours.log_loss(["a"], [[1.0, 0.0]], labels=["b", "a"]) < 1e-15


def outcome(module, name, *args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return getattr(module, name)(*args, **options)
        except (ValueError, ZeroDivisionError) as error:
            return type(error)


f2, f4, u1 = np.float16, np.float32, np.uint8
DIFFERENCES = [
    ("mean_squared_error", f2([0, 0]), f2([300, 300]), {}, 90_000),
    ("mean_squared_error", f4([0, 0]), f4([2.0**70] * 2), {}, 2.0**140),
    ("root_mean_squared_error", [0, 0], [3e200, 3e200], {}, 3e200),
    ("root_mean_squared_error", [0, 0], [3e-200, 3e-200], {}, 3e-200),
    ("r2_score", [0, 2e200], [1e200, 2e200], {}, 0.5),
    ("r2_score", [0.1] * 3, [0.2] * 3, {}, 0.0),
    ("max_error", u1([1]), u1([2]), {}, 1),
    ("median_absolute_error", u1([2]), u1([1]), {}, 1),
    ("mean_poisson_deviance", [2.0**30], [2.0**30 + 1], {}, 2.0**-30),
    ("d2_tweedie_score", [2, 2], [2, 2], {}, 1),
    ("d2_brier_score", [1, 1], [0.5, 0.5], {}, 0),
    ("d2_log_loss_score", [1, 1], [0.5, 0.5], {"labels": [0, 1]}, 0),
    ("hinge_loss", [1, 1], [2.0, 2.0], {}, 0),
    ("hinge_loss", ["b", "b"], [2.0, 2.0], {"labels": ["a", "b"]}, 0),
    ("hinge_loss", ["b", "b"], [2.0, 2.0], {}, ValueError),
    ("explained_variance_score", [1], [5], {}, math.nan),
    ("r2_score", [1, 2], [3, 2], {"sample_weight": [1, 0]}, math.nan),
    ("r2_score", Y, P, {"sample_weight": [1, -1, 3]}, ValueError),
    ("median_absolute_error", Y, [1, 2, np.inf], {}, 0),
    ("d2_brier_score", [[1, 1], [0, 1]], np.full((2, 2), 0.5), {}, ValueError),
]
"""The rows of the migration page."""


@pytest.mark.parametrize(("name", "y_true", "y_pred", "options", "right"), DIFFERENCES)
def test_known_differences(name, y_true, y_pred, options, right):
    if isinstance(right, int | float):
        right = pytest.approx(right, rel=1e-8, abs=0, nan_ok=True)

    assert outcome(ours, name, y_true, y_pred, **options) == right
    assert outcome(theirs, name, y_true, y_pred, **options) != right


def test_long_float32_columns_do_not_drift():
    y = np.full((1_000_000, 2), 0.1, np.float32)
    errors = [x.mean_absolute_error(y, 0 * y, multioutput="raw_values") for x in (ours, theirs)]

    assert_allclose(errors[0], 0.1, rtol=1e-6)
    assert abs(errors[1][0] - 0.1) > 5e-4


def test_only_some_rows_are_checked_for_their_sum():
    x = np.full((100, 2), 0.5)
    x[1] = 0.25
    with pytest.warns(UserWarning, match="sum to one"):
        expected = theirs.log_loss(np.arange(100) % 2, x)
    with warnings.catch_warnings(action="error"):
        assert ours.log_loss(np.arange(100) % 2, x) == pytest.approx(expected)


def test_the_mean_losses_take_negative_weights():
    agree("mean_absolute_error", Y, P, {"sample_weight": [1, -1, 3]}, 1e-12)
