"""Names, configs, training and saving, beside the real Keras.

test_keras_backends.py runs this file on each backend. To run it alone:

    KERAS_BACKEND=jax pytest tests/adapters/keras_checks.py
"""

import inspect
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xploss
from tests.adapters.keras_cases import (
    LOSSES,
    draw,
    eager,
    generator,
    keras,
    normal,
    numbers,
    ours,
    tensor,
)

pytestmark = pytest.mark.parity

FUNCTIONS = [function for function, _ in LOSSES.values()]
LEFT_OUT = {"LossFunctionWrapper"}
"""Keras can look this up by name, but does not export it."""


@pytest.fixture
def portable():
    """Spares the checks of conventions a kernel for each combination. Training uses kernels."""
    with xploss.engine("portable"):
        yield


def test_every_name_in_keras_is_offered_or_listed_as_left_out():
    exported = {name for name in dir(keras.losses) if not name.startswith("_")}
    looked_up = keras.src.losses.ALL_OBJECTS_DICT

    assert exported - set(ours.__all__) <= LEFT_OUT
    assert set(ours.__all__) == {*LOSSES, *FUNCTIONS, "Loss", "get", "serialize", "deserialize"}
    assert ours.Loss is keras.losses.Loss
    for name in looked_up.keys() - LEFT_OUT - {"Loss"}:
        found = ours.get(name)
        found = found if inspect.isfunction(found) else type(found)
        assert found is getattr(ours, name) is getattr(ours, looked_up[name].__name__)


def test_signatures_match():
    def defaults(loss):
        return [(p.name, p.default, p.kind) for p in inspect.signature(loss).parameters.values()]

    for name in ours.__all__:
        assert defaults(getattr(ours, name)) == defaults(getattr(keras.losses, name)), name


@pytest.mark.parametrize("name", LOSSES)
def test_configs_match_and_survive_json(name):
    for seed in range(3):
        options = draw(name, generator(name, seed)).options | {"reduction": "sum", "name": "own"}
        loss = getattr(ours, name)(**options)
        loaded = ours.deserialize(json.loads(json.dumps(ours.serialize(loss))))

        assert loss.get_config() == getattr(keras.losses, name)(**options).get_config()
        assert type(loaded) is type(loss)
        assert json.dumps(loaded.get_config()) == json.dumps(loss.get_config())
    assert getattr(ours, name)().get_config() == getattr(keras.losses, name)().get_config()


def test_get_and_deserialize_find_these_losses():
    huber = ours.get({"class_name": "Huber", "config": {"delta": 2.0}})

    assert (type(huber), huber.delta) == (ours.Huber, 2.0)
    assert ours.get(huber) is huber
    assert ours.deserialize("kld") is ours.get(ours.serialize(ours.kld)) is ours.kl_divergence
    assert ours.deserialize("mine", {"mine": huber}) is huber
    assert type(ours.get(keras.losses.serialize(keras.losses.Huber()))) is keras.losses.Huber
    assert pickle.loads(pickle.dumps(ours.hinge)) is ours.hinge


@eager
@pytest.mark.parametrize("dtype", ["float16", "mixed_bfloat16", keras.DTypePolicy("float16")])
def test_dtypes_and_configs_match(dtype, portable):
    x = tensor(normal((3, 2), 0))
    found, expected = ours.Huber(dtype=dtype), keras.losses.Huber(dtype=dtype)

    assert found(x, x).dtype == expected(x, x).dtype
    assert found.get_config() == expected.get_config()
    assert ours.Huber.from_config(found.get_config()).dtype == expected.dtype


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


def test_an_option_may_be_a_variable(portable):
    alpha = keras.Variable([1.0, 3.0])
    loss = ours.SparseCategoricalFocalCrossentropy(alpha, gamma=0.0)

    assert_allclose(numbers(loss([1], [[0.5, 0.5]])), 3 * np.log(2), rtol=1e-6)
    assert loss.get_config()["alpha"] == [1, 3]


def test_the_saved_names_never_change():
    """Models on users' disks hold exactly these."""
    for name, (function, _) in LOSSES.items():
        config = getattr(ours, name)().get_config()
        for key, kind, content in [(name, name, config), (function, "function", None)]:
            loss = getattr(ours, key)
            saved = {
                "module": "xploss.keras",
                "class_name": kind,
                "config": content or f"xploss>{key}",
                "registered_name": f"xploss>{key}",
            }
            loaded = keras.saving.deserialize_keras_object(saved)
            assert (type(loaded) if content else loaded) is loss
            assert keras.saving.serialize_keras_object(loaded) == saved


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
def test_a_model_saved_by_the_first_release_loads_whole(portable):
    """That release saved the archive and computed these losses. Never write it anew."""
    model = keras.saving.load_model(Path(__file__).with_name("keras_first_release.keras"))
    x = np.arange(8, dtype="float32").reshape(4, 2) / 4
    found = model.evaluate(x, [x[::-1].copy()] * 8, verbose=0, return_dict=True)

    assert [(type(loss), *loss.get_config().values()) for loss in model.loss[:4]] == [
        (ours.MeanSquaredError, "squares", "sum"),
        (ours.MeanAbsoluteError, "mean_absolute_error", "mean_with_sample_weight", "float64"),
        (ours.MeanSquaredLogarithmicError, "mean_squared_logarithmic_error", "sum_over_batch_size"),
        (ours.Huber, "huber_loss", "mean", "mixed_float16", 0.5),
    ]
    assert list(model.loss[4:]) == [ours.mse, ours.mae, ours.msle, ours.huber]
    assert int(model.optimizer.iterations.numpy()) == 1
    assert_allclose(
        [found[f"identity{f'_{i}' if i else ''}_loss"] for i in range(8)],
        [7.221362, 1.226725, 0.3993186, 0.4953613, 1.805341, 1.226725, 0.3993186, 0.7855625],
        rtol=1e-5,
    )


def test_a_model_trains_as_with_keras_then_saves_and_loads(tmp_path):
    """It has masked outputs, ignored labels, flat targets, sample weights and a function."""
    x = normal((16, 3, 2), 0)
    x[::2, -1] = 0  # padding
    labels = np.where(x[..., 0] > 1, -1, x.argmax(-1))
    data = x, [x @ normal((2, 2), 1), labels, x.sum((1, 2)) > 0]
    weights = [np.abs(normal(shape, 2)) for shape in [(16, 3), (16, 3), 16]]
    keywords = {"sample_weight": weights, "batch_size": 8, "verbose": 0}

    def train(module):
        keras.utils.set_random_seed(0)
        inputs, layers = keras.Input((3, 2)), keras.layers
        steps = layers.Dense(2)(layers.Masking()(inputs))
        chance = layers.Dense(1, "sigmoid")(layers.Flatten()(inputs))
        model = keras.Model(inputs, [steps, layers.Dense(3)(steps), chance])
        sparse = module.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1)
        losses = [module.Huber(0.5), sparse, module.binary_crossentropy]
        model.compile(keras.optimizers.SGD(0.1), losses)
        return model, model.fit(*data, **keywords, epochs=3, shuffle=False).history["loss"]

    model, history = train(ours)
    assert_allclose(history, train(keras.losses)[1], rtol=1e-5)
    assert history[-1] < history[0]

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert (type(loaded.loss[0]), loaded.loss[0].delta) == (ours.Huber, 0.5)
    assert loaded.loss[1].ignore_class == -1
    assert loaded.loss[2] is ours.binary_crossentropy
    assert_allclose(*(m.evaluate(*data, **keywords) for m in (loaded, model)))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_trains_as_keras_own_does(name):
    cases = (draw(name, generator(name, seed)) for seed in range(9))
    y_true, y_pred, options, _ = next(x for x in cases if x.options.get("axis", -1) == -1)

    def train(module):
        scale = keras.layers.Dense(y_pred.shape[-1], use_bias=False, kernel_initializer="identity")
        model = keras.Sequential([keras.Input(y_pred.shape[1:]), scale])
        model.compile(keras.optimizers.SGD(1e-3), getattr(module, name)(**options))
        return model.fit(y_pred, y_true, epochs=3, shuffle=False, verbose=0).history["loss"]

    assert_allclose(train(ours), train(keras.losses), rtol=1e-4, atol=1e-6)
