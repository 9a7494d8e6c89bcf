"""Arrays of different libraries in one call."""

import numpy as np
import pytest

import xploss
from tests.support.backends import JAX_EAGER, NUMPY_PORTABLE, TORCH_PORTABLE

pd = pytest.importorskip("pandas")

pytestmark = pytest.mark.parity


@pytest.mark.parametrize(
    ("first", "second"), [(TORCH_PORTABLE, JAX_EAGER), (JAX_EAGER, TORCH_PORTABLE)]
)
def test_torch_with_jax_is_refused(first, second):
    ones = np.ones(3, np.float32)
    message = (
        f"^mse: target comes from {second.suite}, but another argument comes from {first.suite}"
    )

    with pytest.raises(TypeError, match=message):
        xploss.mse(first.array(ones), second.array(ones))


@pytest.mark.parametrize(
    "backend", [NUMPY_PORTABLE, TORCH_PORTABLE, JAX_EAGER], ids=lambda b: b.name
)
def test_pandas_columns_go_beside_any_prediction(backend):
    frame = pd.DataFrame({"target": [0, 3, 9], "weight": [3.0, 1, 1], "keep": [True, True, False]})
    prediction = backend.array(np.ones(3, np.float32))

    value = xploss.mse(prediction, frame.target, weight=frame.weight, mask=frame.keep)

    assert backend.numpy(value) == np.float32(7 / 4)


@pytest.mark.parametrize("backend", [TORCH_PORTABLE, JAX_EAGER], ids=lambda b: b.name)
def test_a_numpy_prediction_takes_the_backend_of_its_target(backend):
    target = backend.array(np.zeros(2, np.float32))

    value = xploss.mse(np.array([1, 3], np.float32), target)

    assert type(value) is type(target)
    assert float(value) == 5
