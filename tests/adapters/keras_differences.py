"""Each case in which docs/migration.md says that xploss.keras differs from Keras.

test_keras_backends.py runs this file.
"""

from math import inf, log, nan

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xploss
from tests.adapters.keras_cases import ON_JAX, eager, keras, numbers, ours, tensor

pytestmark = pytest.mark.parity

LOGITS, CLIPPED = {"from_logits": True}, -log(1e-7)
FOCAL = {"alpha": 1.0, **LOGITS}
GCE = "categorical_generalized_cross_entropy"
BALANCED = {"alpha": [1.0, 3.0], "gamma": 0.0, "axis": 0}


@pytest.fixture(autouse=True)
def portable():
    with xploss.engine("portable"):
        yield


def check(call, found, theirs):
    for module, expected in ((ours, found), (keras.losses, theirs)):
        if isinstance(expected, type):
            with pytest.raises(expected):
                call(module)
        else:
            assert_allclose(numbers(call(module)), expected, rtol=1e-4, err_msg=module.__name__)


def on_jax(there, on_torch):
    return there if ON_JAX else on_torch


ON_BOTH = [
    # function, y_true, y_pred, options, ours, Keras's
    ("binary_focal_crossentropy", [1], [-50], LOGITS, 50, CLIPPED),
    ("categorical_focal_crossentropy", [1, 0], [-50, 0], FOCAL, 50, CLIPPED),
    ("sparse_categorical_focal_crossentropy", 0, [-50, 0], FOCAL, 50, CLIPPED),
    ("binary_crossentropy", [0], [1], {}, CLIPPED, 15.9424),
    ("log_cosh", [0], [1e-4], {}, 5e-9, 0),
    ("cosine_similarity", [1, 0], [1e30, 0], {}, -1, 0),
    ("hinge", [1, 0, -1], [2, -2, -2], {}, 0, 1 / 3),
    ("hinge", [0, 1], [[-2], [2]], {}, [0, 0], [1.5, 1.5]),
    ("poisson", [0, 1], [[1], [2]], {}, [1, 2 - log(2)], [1, 2 - log(2) / 2]),
    (GCE, [[0], [1]], np.eye(2), {"q": 0.5}, [0, 0], 2 - 2 * np.eye(2)),
    (
        "categorical_focal_crossentropy",
        [[1, 1], [0, 0]],
        np.ones((2, 2)),
        BALANCED,
        [log(2)] * 2,
        [log(2), log(8)],
    ),
    ("mean_squared_error", np.zeros((1, 0)), np.zeros((1, 0)), {}, [0], [nan]),
    ("mean_squared_logarithmic_error", [0], [inf], {}, ValueError, inf),
    ("categorical_crossentropy", [-1, 0], [0, 0], LOGITS, ValueError, -log(2)),
    (GCE, 0, [4, 0], {"q": 0.5}, ValueError, -2),
    ("poisson", [-1], [1], {}, ValueError, 1),
    ("huber", [0], [1], {"delta": 0.0}, ValueError, 0),
]
BY_BACKEND = [
    ("categorical_crossentropy", [1, 0], [0, -inf], LOGITS, 0, nan),
    ("sparse_categorical_crossentropy", 0, [0, -inf], LOGITS, 0, on_jax(nan, 0)),
    ("sparse_categorical_crossentropy", 2, [0, 0], LOGITS, ValueError, on_jax(0, IndexError)),
    ("sparse_categorical_crossentropy", -100, [0, 0], LOGITS, ValueError, 0),
    (
        "sparse_categorical_crossentropy",
        [0],
        [[0], [0]],
        {"axis": 0, **LOGITS},
        [log(2)],
        on_jax(ValueError, [log(2)]),
    ),
    pytest.param(
        *("ctc", [[1, 1]], np.zeros((1, 2, 2)), {}, [inf], on_jax([1e5], [inf])),
        marks=[pytest.mark.exhaustive] * ON_JAX,
    ),
]


@pytest.mark.parametrize(
    ("name", "y_true", "y_pred", "options", "found", "theirs"),
    [*(pytest.param(*row, marks=eager) for row in ON_BOTH), *BY_BACKEND],
)
def test_values(name, y_true, y_pred, options, found, theirs):
    y_true, y_pred = (tensor(np.array(x, np.float32)) for x in (y_true, y_pred))

    check(lambda module: getattr(module, name)(y_true, y_pred, **options), found, theirs)


@pytest.mark.parametrize(
    ("name", "y_true", "y_pred", "ours", "theirs"),
    [
        ("mean_absolute_error", [0], [0], [0], on_jax([-1], [0])),
        ("hinge", [1], [1], [-1], [-0.5]),
    ],
)
def test_the_slope_at_a_kink(name, y_true, y_pred, ours, theirs):
    y_true, y_pred = (tensor(np.array(x, np.float32)) for x in (y_true, y_pred))

    def slope(module):
        return xploss.value_and_grad(lambda x: getattr(module, name)(y_true, x))(y_pred)[1]

    check(slope, ours, theirs)


@eager
@pytest.mark.parametrize(
    ("name", "own", "value", "slope"),
    [("Huber", {}, 0.5, 1), ("Dice", {"axis": 1}, -1 / 3, -2 / 9)],
)
def test_nan_under_a_mask_reaches_neither_value_nor_gradient(name, own, value, slope):

    def run(module):
        def loss(x):
            return getattr(module, name)(**own)(np.ones((2, 1)), tensor(x + 0, [True, False]))

        return xploss.value_and_grad(loss)(tensor([[2.0], [nan]]))

    check(lambda module: run(module)[0], value, nan)
    check(lambda module: run(module)[1], [[slope], [0]], [[slope], [nan]])


@eager
def test_dtypes():
    logits, half = tensor(np.eye(300, dtype=np.float32)[[257]] * 99), tensor([[300.0, 0]])
    sparse = {"from_logits": True, "dtype": "bfloat16"}

    check(lambda m: m.SparseCategoricalCrossentropy(**sparse)(tensor([257]), logits), 0, 99)
    check(lambda m: m.mean_absolute_error([[0.5]], np.array([[2]])), [1.5], [2])
    check(lambda m: m.MeanSquaredError(dtype="float16")(0 * half, half), 44992, inf)
    for module, size in ((ours, 8), (keras.losses, 4)):
        assert module.MeanSquaredError(dtype="float64")(0 * half, half).dtype.itemsize == size
    assert type(ours.huber([[0]], [[1]])) is np.ndarray
    assert keras.ops.is_tensor(keras.losses.huber([[0]], [[1]]))


@eager
def test_options_and_symbolic_tensors():
    check(lambda m: m.Huber(2)(tensor([[0.0]]), tensor([[1.0]])), 0.5, ValueError)
    assert keras.losses.Huber(dtype="int32").dtype == "int32"
    with pytest.raises(ValueError, match="dtype is 'int32'"):
        ours.Huber(dtype="int32")
    symbol = keras.Input((2,))
    assert keras.losses.sparse_categorical_crossentropy(keras.Input(()), symbol).shape == (None,)
    with pytest.raises(TypeError, match="KerasTensor"):
        ours.sparse_categorical_crossentropy(keras.Input(()), symbol)
