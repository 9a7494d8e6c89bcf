"""With ``logsumexp`` for its max function, the Fenchel-Young loss is the cross-entropy."""

import numpy as np
import pytest
from array_api_compat import array_namespace
from numpy.testing import assert_allclose

import xploss
from tests.support import backends as b
from tests.support.backends import on


def logsumexp(x):
    xp = array_namespace(x)
    return xp.log(xp.sum(xp.exp(x), axis=-1))


def softmax(x):
    return array_namespace(x).exp(x - logsumexp(x)[..., None])


FUNCTIONS = {"max_function": logsumexp, "max_gradient": softmax}
X = np.array([[0.0, np.log(3), -np.inf], [1.0, 1.0, 1.0], [np.nan, 0.0, np.inf]])
TARGET = np.array([[0.0, 1, 0], [0.5, 0.5, 0], [np.nan, 0, 0]])
SELECTION = {"weight": np.array([1.0, 3, np.nan]), "mask": np.array([1, 1, 0])}


@on(b.NUMPY_PORTABLE, b.STRICT, b.TORCH_PORTABLE, b.JAX_JIT, b.CUDA_PORTABLE)
def test_value_and_gradient_with_weights_a_mask_and_a_forbidden_class(backend):
    keywords = {"target": TARGET.T, "class_axis": 0, **SELECTION, **FUNCTIONS}
    value, slope = backend.derivatives(xploss.fenchel_young, X.T, 1, **keywords)
    assert_allclose(value, (np.log(4 / 3) + 3 * np.log(3)) / 4)
    assert_allclose(slope.T, np.array([[1, -1, 0], [-2, -2, 4], [0, 0, 0]]) / 16, atol=1e-15)


def test_the_target_has_a_gradient_and_total_weight_counts_rows():
    step = xploss.value_and_grad(xploss.fenchel_young, 1)
    x, target = np.arange(12.0).reshape(2, 2, 3), np.ones((2, 2, 3))
    value, slope = step(x, target, max_function=logsumexp, axis=0)
    assert_allclose(value, (logsumexp(x) - x.sum(-1)).mean(0))
    assert_allclose(slope, -x / 2)
    assert xploss.total_weight(xploss.fenchel_young, TARGET, **SELECTION) == 4
    assert xploss.total_weight(xploss.fenchel_young, target, class_axis=0) == 6


def test_errors_name_the_way_out():
    x = np.zeros((2, 3))
    with pytest.raises(ValueError, match=r"into shape \(\), but must give \(2,\)"):
        xploss.fenchel_young(x, x, max_function=np.max)
    with pytest.raises(TypeError, match="max_function is 'max'"):
        xploss.fenchel_young(x, x, max_function="max")
    with pytest.raises(TypeError, match="pass max_gradient"):
        xploss.value_and_grad(xploss.fenchel_young)(x, x, max_function=logsumexp)
