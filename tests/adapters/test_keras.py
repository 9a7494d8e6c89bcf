"""xploss.keras on plain arrays, against values worked out by hand. Keras is not needed."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import xploss
from xploss import keras as losses
from xploss._backends.numpy import NUMPY

Y_TRUE = np.zeros((3, 2))
Y_PRED = np.array([[1.0, -1.0], [2.0, -2.0], [3.0, -3.0]])  # squared errors of 1, 4 and 9
WEIGHT = [1, 2, 4]


class Masked(np.ndarray):
    """A prediction with a mask attached, as Keras's layers attach it."""


def masked(y_pred, mask):
    y_pred = np.array(y_pred).view(Masked)
    y_pred._keras_mask = np.array(mask)
    return y_pred


@pytest.fixture(autouse=True)
def portable():
    """These are conventions, which no kernel changes."""
    with xploss.engine("portable"):
        yield


@pytest.mark.parametrize(
    ("reduction", "expected"),
    [
        # plain, weighted, scalar weight, masked, masked and weighted
        ("sum_over_batch_size", [14 / 3, 15, 28 / 3, 2.5, 4.5]),
        ("mean", [14 / 3, 15, 28 / 3, 2.5, 4.5]),
        ("mean_with_sample_weight", [14 / 3, 45 / 7, 14, 2.5, 3]),
        ("sum", [14, 45, 28, 5, 9]),
        ("none", [[1, 4, 9], [1, 8, 36], [2, 8, 18], [1, 4, 0], [1, 8, 0]]),
        (None, [[1, 4, 9], [1, 8, 36], [2, 8, 18], [1, 4, 0], [1, 8, 0]]),
    ],
)
def test_each_reduction_has_its_own_divisor(reduction, expected):
    loss, two = losses.MeanSquaredError(reduction), masked(Y_PRED, [True, True, False])
    calls = [(Y_PRED, None), (Y_PRED, WEIGHT), (Y_PRED, 2), (two, None), (two, WEIGHT)]

    assert_allclose([loss(Y_TRUE, *call) for call in calls], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("function", "cls", "options", "expected"),
    [
        (losses.mean_squared_error, losses.MeanSquaredError, {}, 4.625),
        (losses.mean_absolute_error, losses.MeanAbsoluteError, {}, 1.75),
        (losses.huber, losses.Huber, {}, (0.125 + 2.5) / 2),
        (losses.huber, losses.Huber, {"delta": 2}, (0.125 + 4) / 2),
        (
            losses.mean_squared_logarithmic_error,
            losses.MeanSquaredLogarithmicError,
            {},
            (math.log(1.5) ** 2 + math.log(4) ** 2) / 2,
        ),
    ],
)
def test_functions_stop_after_the_last_axis(function, cls, options, expected):
    y_true, y_pred = [[0, 0], [1, 1]], [[0.5, 3], [1, 1]]

    assert_allclose(function(y_true, y_pred, **options), [expected, 0], rtol=1e-6)
    assert_allclose(cls(**options).call(y_true, y_pred), [expected, 0], rtol=1e-6)
    assert_allclose(cls(**options)(y_true, y_pred), expected / 2, rtol=1e-6)


def test_msle_lifts_both_arguments_to_epsilon_and_passes_nan_on():
    found = losses.mean_squared_logarithmic_error([0, -5, 0], [[-0.5], [0], [math.nan]])

    assert_allclose(found, [0, 0, math.nan])


def test_a_vector_beside_a_column_is_a_column():
    loss, column = losses.MeanSquaredError("none"), Y_PRED[:, :1]

    assert_allclose(loss(np.zeros(3), column), [1.0, 4, 9])
    assert_allclose(loss(np.zeros((3, 1)), column[:, 0]), [1.0, 4, 9])
    assert loss(Y_TRUE, Y_PRED, [[1], [2], [4]]).tolist() == [[1], [8], [36]]


@pytest.mark.parametrize("reduction", ["sum", "none", "mean_with_sample_weight"])
def test_two_vectors_are_one_sample(reduction):
    assert_allclose(losses.MeanSquaredError(reduction)([0, 0, 0], [1, 2, 3]), 14 / 3, rtol=1e-6)


def test_weights_on_two_vectors_only_rescale():
    assert_allclose(losses.MeanSquaredError()([0, 0, 0], [1, 2, 3], WEIGHT), 98 / 9, rtol=1e-6)


def test_weights_are_summed_before_they_are_broadcast():
    loss = losses.MeanSquaredError("mean_with_sample_weight")

    assert_allclose(loss(np.zeros((2, 5, 3)), np.ones((2, 5, 3)), [[1], [3]]), 5, rtol=1e-6)


@pytest.mark.parametrize("reduction", ["mean", "mean_with_sample_weight", "sum"])
def test_nothing_to_count_gives_0_but_an_empty_batch_stays_empty(reduction):
    loss = losses.MeanSquaredError(reduction)

    assert loss(Y_TRUE, Y_PRED, [0, 0, 0]) == 0
    assert loss(Y_TRUE, masked(Y_PRED, [False] * 3)) == 0
    assert loss(Y_TRUE[:0], Y_PRED[:0]).shape == (0,)


def test_nan_under_the_mask_is_dropped():
    y_pred = masked([[2.0], [math.nan]], [True, False])

    assert losses.MeanSquaredError()([[0], [math.nan]], y_pred) == 4


def test_classes_return_their_dtype_and_functions_the_predictions():
    half = Y_PRED.astype(np.float16)

    assert losses.Huber()(Y_TRUE, Y_PRED).dtype == np.float32
    assert losses.Huber()(Y_TRUE, half).dtype == np.float32
    assert losses.Huber(dtype="float64")(Y_TRUE, half).dtype == np.float64
    assert losses.Huber(dtype="mixed_float16")(Y_TRUE, Y_PRED, WEIGHT).dtype == np.float16
    assert losses.huber(Y_TRUE, half).dtype == np.float16
    assert losses.huber(half, Y_PRED).dtype == np.float64


def test_integer_predictions_do_not_truncate_the_target():
    assert losses.mean_absolute_error([[0.5]], np.array([[2]])).tolist() == [1.5]


THIN = {
    "MeanAbsolutePercentageError": {},
    "MeanSquaredLogarithmicError": {},
    "KLDivergence": {},
    "CosineSimilarity": {},
    "BinaryCrossentropy": {"label_smoothing": 0.1},
    "CategoricalFocalCrossentropy": {"from_logits": True},
    "SparseCategoricalCrossentropy": {"ignore_class": 0},
}


@pytest.mark.parametrize("name", THIN)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_loss_is_one_reduced_core_call_on_the_callers_arrays(name, dtype, monkeypatch):
    calls = []
    monkeypatch.setattr(NUMPY, "evaluate", lambda _, call: calls.append(call) or np.float32(0))
    y_pred, y_true = np.ones((3, 2), dtype), np.ones(3 if "Sparse" in name else (3, 2), np.int64)
    getattr(losses, name)(**THIN[name])(y_true, y_pred, WEIGHT)

    (call,) = calls
    assert call["prediction"] is y_pred
    assert call["target"] is y_true
    assert "denominator" in call
    assert "axis" not in call


def test_ignored_labels_leave_the_divisor_whatever_their_rows_hold():
    loss = losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)
    logits = [[0, 0], [0, 0], [math.nan, 0]]

    assert_allclose(loss([0, 1, -1], logits, WEIGHT), 3 * math.log(2) / 2, rtol=1e-6)
    assert_allclose(loss([math.nan, 1, -1], masked(logits, [0, 1, 1])), math.log(2), rtol=1e-6)
    with pytest.raises(
        ValueError, match=r"Crossentropy: y_true\[0\] .* class number.*ignore_class"
    ):
        loss([math.nan, 1, -1], logits)


def test_one_class_is_warned_of():
    with pytest.warns(SyntaxWarning, match="with one class.*binary_crossentropy"):
        losses.categorical_crossentropy([[1]], [[0.5]])


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("CategoricalCrossentropy", (3, 1), "use a sparse loss"),
        ("BinaryCrossentropy", (3, 1), "Give them one shape"),
        ("SparseCategoricalCrossentropy", (3, 2), r"class numbers of shape \(3,\)"),
        ("CTC", (3, 2), r"\(batch, time, classes\)"),
        ("Circle", (3, 2), r"\(batch, features\)"),
    ],
)
def test_targets_of_the_wrong_kind_are_refused(name, shape, message):
    with pytest.raises(ValueError, match=f"{name}: y_pred has shape .*{message}"):
        getattr(losses, name)()(np.zeros(shape, int), Y_PRED)


def test_get_takes_names_aliases_and_classes():
    assert losses.get("MSE") is losses.mse is losses.mean_squared_error
    assert type(losses.get("Huber")) is type(losses.get(losses.Huber)) is losses.Huber
    assert losses.get(None) is None
    for wrong in ("mean_squared", "get", 3):
        with pytest.raises(ValueError, match=f"get: identifier is {wrong!r}"):
            losses.get(wrong)


@given(st.integers(0, 2**32), st.sampled_from(["Huber", "KLDivergence", "Dice"]))
@settings(max_examples=20, deadline=None, derandomize=True, database=None)
def test_a_mask_is_the_same_as_leaving_samples_out(seed, name):
    rng = np.random.default_rng(seed)
    (y_true, y_pred), weight = rng.random((2, 6, 3)), rng.random(6)
    keep = rng.permutation(6) <= rng.integers(6)
    y_pred[~keep] = math.nan
    for reduction in ("mean", "mean_with_sample_weight", "sum"):
        own = {"axis": 1} if name == "Dice" else {}
        loss = getattr(losses, name)(reduction=reduction, dtype="float64", **own)
        found = loss(y_true, masked(y_pred, keep), weight)
        assert_allclose(found, loss(y_true[keep], y_pred[keep], weight[keep]))


def test_a_loss_survives_its_config_and_pickling():
    config = {"name": "robust", "reduction": "sum", "dtype": "float64", "delta": 2.0}
    loss = pickle.loads(pickle.dumps(losses.Huber.from_config(config)))

    assert loss.get_config() == config
    assert loss(Y_TRUE, Y_PRED) == 0.5 + 2 + 4
    assert losses.MeanSquaredError().get_config() == {
        "name": "mean_squared_error",
        "reduction": "sum_over_batch_size",
    }


TENSORFLOW = type("EagerTensor", (), {"__module__": "tensorflow.python.framework.ops"})()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((Y_TRUE, TENSORFLOW), TypeError, "y_pred is a TensorFlow tensor.*KERAS_BACKEND"),
        ((None, Y_PRED), TypeError, "y_true has dtype object"),
        ((Y_TRUE, Y_PRED + 1j), TypeError, "y_pred has dtype complex128"),
        (([["1"]], [[1]]), TypeError, "y_true has dtype str"),
        (([[1], [1, 2]], Y_PRED), ValueError, "y_true is a ragged list"),
        ((1, 2), ValueError, "y_true and y_pred are scalars"),
        ((np.zeros(3), Y_PRED), ValueError, r"y_pred has shape \(3, 2\) but y_true .* \(3,\)"),
        ((Y_TRUE, Y_PRED, Y_TRUE), ValueError, r".*Give sample_weight the shape \(3,\)"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=f"MeanSquaredError: {message}"):
        losses.MeanSquaredError()(*arguments)


@pytest.mark.parametrize(
    ("name", "value"),
    [("reduction", "avg"), ("dtype", "int32"), ("dtype", "flaot"), ("delta", 0), ("delta", "1")],
)
def test_bad_options_are_refused_at_construction(name, value):
    with pytest.raises(ValueError, match=f"Huber: {name} is {value!r}. Pass"):
        losses.Huber(**{name: value})


@pytest.mark.parametrize("name", [x for x in losses.__all__ if x[0].isupper() and x != "Loss"])
def test_every_loss_refuses_tensorflow(name):
    with pytest.raises(TypeError, match=f"{name}: y_true is a TensorFlow tensor.*KERAS_BACKEND"):
        getattr(losses, name)()(TENSORFLOW, Y_PRED)


BROKEN_KERAS = """
import sys, types, warnings, xploss
assert "xploss.keras" not in sys.modules
assert not hasattr(xploss, "kerass")
print(xploss.keras.MeanSquaredError()([[0]], [[2]]), "keras.config" in sys.modules)

class Doubled(xploss.keras.Huber):
    def call(self, y_true, y_pred):
        return 2 * super().call(y_true, y_pred)
try:
    Doubled()([[0]], [[2]])
except TypeError as error:
    print(error)
try:
    xploss.keras.serialize(Doubled())
except ImportError as error:
    print(error)

sys.modules["keras"] = types.ModuleType("keras")  # as if imported since, on another backend
xploss.keras.Huber()
"""


def test_it_loads_on_demand_even_if_keras_lacks_its_backend(tmp_path):
    (tmp_path / "keras").mkdir()
    (tmp_path / "keras/config.py").touch()
    (tmp_path / "keras/__init__.py").write_text("import keras.config, keras.missing_backend")
    script = tmp_path / "script.py"
    script.write_text(BROKEN_KERAS)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("4.0 False\nDoubled: overriding call needs Keras")
    assert "serialize needs Keras 3" in done.stdout
    assert "Set KERAS_BACKEND to jax or torch before importing xploss.keras" in done.stderr
