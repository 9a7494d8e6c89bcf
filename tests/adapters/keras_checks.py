"""xploss.keras beside the real Keras, on the backend that KERAS_BACKEND names.

test_keras_backends.py runs this file. To run it alone:

    KERAS_BACKEND=jax pytest tests/adapters/keras_checks.py
"""

import inspect
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xploss

keras = pytest.importorskip("keras")
pytestmark = pytest.mark.parity

ours, ops = xploss.keras, keras.ops
CLASSES = ["MeanSquaredError", "MeanAbsoluteError", "MeanSquaredLogarithmicError", "Huber"]
FUNCTIONS = ["mean_squared_error", "mean_absolute_error", "mean_squared_logarithmic_error", "huber"]
REDUCTIONS = ["sum_over_batch_size", "mean", "mean_with_sample_weight", "sum", "none", None]


@pytest.fixture
def portable():
    """Spares the checks of conventions a kernel for each combination. Training uses kernels."""
    with xploss.engine("portable"):
        yield


def normal(shape, seed):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def tensor(x, mask=None):
    x = ops.convert_to_tensor(x)
    if mask is not None:
        keras.src.backend.common.masking.set_keras_mask(x, ops.convert_to_tensor(mask))
    return x


def assert_same(found, expected, note=""):
    found, expected = ops.convert_to_numpy(found), ops.convert_to_numpy(expected)
    assert_allclose(found, expected, rtol=1e-5, atol=1e-6, strict=True, err_msg=note)


@pytest.mark.parametrize("name", ours.__all__)
def test_signatures_match(name):
    def defaults(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(parameter.name, parameter.default) for parameter in parameters]

    assert defaults(ours) == defaults(keras.losses)


@pytest.mark.parametrize("name", ours.__all__)
def test_values_and_gradients_match(name, portable):
    y_true, y_pred = tensor(normal((3, 4, 2), 0)), tensor(normal((3, 4, 2), 1))
    options = {"delta": 0.7} if name.lower() == "huber" else {}

    def run(module):
        loss = getattr(module, name)
        if name in FUNCTIONS:
            return xploss.value_and_grad(lambda x: loss(y_true, x, **options))(y_pred)
        return xploss.value_and_grad(lambda x: loss(**options)(y_true, x, normal((3, 4), 2)))(
            y_pred
        )

    for found, expected in zip(run(ours), run(keras.losses), strict=True):
        assert_same(found, expected)


SHAPES = [
    # y_true, y_pred, the sample weights, the masks
    ((3, 2), (3, 2), [(), (3,), (3, 1), (1,)], [(3,)]),
    ((3,), (3, 1), [(3,)], []),
    ((3, 1), (3, 2), [], []),
    ((3,), (3,), [(), (3,), (1,)], [()]),
    ((1, 2), (1, 2), [(), (1,)], [(1,)]),
    ((3, 4, 2), (3, 4, 2), [(3, 1), (3, 4, 1)], [(3, 4), (3, 1)]),
    ((3, 4, 2), (3, 4, 2), [(4,)], [(3, 4)]),
    ((3, 4), (3, 4, 1), [(3,)], []),
    ((3, 1, 2), (3, 1, 2), [(3,), (3, 4)], [(3, 1)]),
    ((0, 2), (0, 2), [(0,)], []),
]
if keras.backend.backend() == "jax":  # where Keras compiles each operation for each shape
    SHAPES = [((3, 4, 2), (3, 4, 2), [(3, 4)], [(3, 4)])]


@pytest.mark.parametrize(("true", "pred", "weights", "masks"), SHAPES)
def test_reductions_weights_and_masks_match(true, pred, weights, masks, portable):
    y_true, y_pred = normal(true, 0), normal(pred, 1)
    for reduction, w, m in itertools.product(REDUCTIONS, [None, *weights], [None, *masks]):
        weight = None if w is None else np.asarray(np.abs(normal(w, 2)))
        mask = None if m is None else np.arange(np.prod(m)).reshape(m) % 3 != 1
        found, expected = (
            module.MeanSquaredError(reduction)(y_true, tensor(y_pred, mask), weight)
            for module in (ours, keras.losses)
        )
        assert_same(found, expected, f"{reduction}, weight {w}, mask {m}")


@pytest.mark.parametrize("dtype", ["float16", "mixed_bfloat16", keras.DTypePolicy("float16")])
def test_dtypes_and_configs_match(dtype, portable):
    x = tensor(normal((3, 2), 0))
    found, expected = ours.Huber(dtype=dtype), keras.losses.Huber(dtype=dtype)

    assert found(x, x).dtype == expected(x, x).dtype
    assert found.get_config() == expected.get_config()
    assert ours.Huber.from_config(found.get_config()).dtype == expected.dtype


def test_msle_follows_the_configured_epsilon(portable):
    keras.config.set_epsilon(1.0)
    try:
        assert_allclose(ours.mean_squared_logarithmic_error([[3]], [[0]]), np.log(2) ** 2, 1e-6)
    finally:
        keras.config.set_epsilon(1e-7)


def test_variables_are_read_and_symbolic_tensors_refused(portable):
    assert ours.MeanSquaredError()([[0.0]], keras.Variable([[3.0]])) == 9
    with pytest.raises(TypeError, match="MeanSquaredError: y_pred is a KerasTensor"):
        ours.MeanSquaredError()([[0.0]], keras.Input((1,)))


def test_a_subclass_can_override_call(portable):
    class Doubled(ours.MeanSquaredError):
        def call(self, y_true, y_pred):
            return 2 * super().call(y_true, y_pred)

    assert float(Doubled("sum")(np.zeros((2, 1)), np.ones((2, 1)), np.array([1.0, 2.0]))) == 6


def test_masks_still_apply_if_keras_moves_its_private_table(monkeypatch, portable):
    monkeypatch.setattr("xploss.keras._host.SEES_MASKS", False)
    monkeypatch.setattr("xploss.keras._host.mask_of", lambda y_pred: None)
    y_pred = tensor([[2.0], [5.0]], mask=[True, False])

    assert ours.MeanSquaredError()(np.zeros((2, 1)), y_pred) == 4


def test_the_differences_from_keras_are_as_documented(portable):
    def both(name, y_true, y_pred):
        return [getattr(module, name)()(y_true, y_pred) for module in (ours, keras.losses)]

    zeros = np.zeros((2, 1), np.float32)
    found, theirs = both("MeanSquaredError", zeros, tensor([[2.0], [np.nan]], [True, False]))
    assert (found, ops.isnan(theirs)) == (4, True)
    found, theirs = both("MeanSquaredError", zeros[:, :0], tensor(zeros[:, :0]))
    assert (found, ops.isnan(theirs)) == (0, True)
    infinite = tensor(zeros + np.inf)
    assert keras.losses.MeanSquaredLogarithmicError()(zeros, infinite) == np.inf
    with pytest.raises(ValueError, match="must be finite"):
        ours.MeanSquaredLogarithmicError()(zeros, infinite)
    assert keras.losses.mean_absolute_error([[0.5]], np.array([[2]])) == 2
    _, slope = xploss.value_and_grad(lambda x: ours.mean_absolute_error(zeros, x))(tensor(zeros))
    assert not slope.any()


def test_the_saved_form_never_changes():
    """Models on users' disks hold exactly this."""
    names = ["mean_squared_error", "mean_absolute_error", "mean_squared_logarithmic_error"]
    for cls, name in zip(CLASSES, [*names, "huber_loss"], strict=True):
        own = {"delta": 1.0} if cls == "Huber" else {}
        saved = {
            "module": "xploss.keras",
            "class_name": cls,
            "config": {"name": name, "reduction": "sum_over_batch_size", **own},
            "registered_name": f"xploss>{cls}",
        }
        assert keras.saving.serialize_keras_object(getattr(ours, cls)()) == saved
        assert type(keras.saving.deserialize_keras_object(saved)) is getattr(ours, cls)
    for name in FUNCTIONS:
        saved = {
            "module": "xploss.keras",
            "class_name": "function",
            "config": f"xploss>{name}",
            "registered_name": f"xploss>{name}",
        }
        assert keras.saving.serialize_keras_object(getattr(ours, name)) == saved
        assert keras.saving.deserialize_keras_object(saved) is getattr(ours, name)


def test_a_model_trains_as_with_keras_then_saves_and_loads(tmp_path):
    """One output has a mask and takes a class. The other has flat targets and takes a function."""
    x = normal((16, 3, 2), 0)
    x[::2, -1] = 0  # padding
    data = x, [x @ normal((2, 2), 1), x.sum((1, 2))]
    weights = {"sample_weight": [np.abs(normal((16, 3), 2)), np.abs(normal(16, 3))]}

    def train(module):
        keras.utils.set_random_seed(0)
        inputs = keras.Input((3, 2))
        steps = keras.layers.Dense(2)(keras.layers.Masking()(inputs))
        total = keras.layers.Dense(1)(keras.layers.Flatten()(inputs))
        model = keras.Model(inputs, [steps, total])
        model.compile(keras.optimizers.SGD(0.1), [module.Huber(0.5), module.mean_squared_error])
        history = model.fit(*data, **weights, batch_size=8, epochs=3, shuffle=False, verbose=0)
        return model, history.history["loss"]

    model, history = train(ours)
    assert_allclose(history, train(keras.losses)[1], rtol=1e-5)
    assert history[-1] < history[0]

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert (type(loaded.loss[0]), loaded.loss[0].delta) == (ours.Huber, 0.5)
    assert loaded.loss[1] is ours.mean_squared_error
    assert_allclose(
        *(m.evaluate(*data, **weights, batch_size=8, verbose=0) for m in (loaded, model))
    )
