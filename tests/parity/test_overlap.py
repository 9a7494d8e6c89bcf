"""Dice and Tversky against optax and Keras, in value and gradient."""

import numpy as np
import pytest

import xploss

pytestmark = pytest.mark.parity

_RNG = np.random.default_rng(0)
LOGITS = _RNG.normal(size=(2, 5, 3)).astype(np.float32)
ONE_HOT = np.eye(3, dtype=np.float32)[_RNG.integers(3, size=(2, 5))]


def assert_same(ours, theirs):
    """Two losses of the logits. Ours takes their softmax."""
    import jax

    found = jax.jit(jax.value_and_grad(lambda x: ours(jax.nn.softmax(x)).sum()))(LOGITS)
    expected = jax.jit(jax.value_and_grad(lambda x: theirs(x).sum()))(LOGITS)
    for x, y in zip(found, expected, strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-5, atol=1e-7)


def test_dice_is_that_of_optax():
    import optax

    options = {"alpha": 0.3, "beta": 0.7, "smooth": 1.0}
    assert_same(
        lambda p: 1 - xploss.dice(p, target=ONE_HOT, axis=1, **options),
        lambda x: optax.losses.dice_loss(x, ONE_HOT, reduction="none", **options),
    )


def test_generalized_dice_per_class_is_that_of_optax():
    import optax

    options = {"axis": 1, "smooth": 1.0, "epsilon": 1e-7, "per_class": True}
    assert_same(
        lambda p: 1 - xploss.generalized_dice(p, target=ONE_HOT, **options),
        lambda x: optax.losses.multiclass_generalized_dice_loss(x, ONE_HOT),
    )


@pytest.mark.parametrize(
    ("name", "options"), [("dice", {}), ("tversky", {"alpha": 0.3, "beta": 0.7, "axis": (1, 2)})]
)
def test_dice_and_tversky_are_those_of_keras(name, options, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")  # unless another test has imported it already
    import keras

    probabilities = keras.ops.softmax(LOGITS)

    found = xploss.value_and_grad(lambda p: 1 - xploss.dice(p, target=ONE_HOT, **options))
    expected = xploss.value_and_grad(lambda p: getattr(keras.losses, name)(ONE_HOT, p, **options))

    for x, y in zip(found(probabilities), expected(probabilities), strict=True):
        np.testing.assert_allclose(np.asarray(x), np.asarray(y), rtol=1e-5)
