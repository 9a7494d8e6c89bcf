"""`engine`, `explain`, `value_and_grad`, `hessian_diagonal` and `total_weight`."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import xploss
from tests.support.backends import AUTODIFF, LIBRARIES, MAIN, TORCH_FUSED, on
from tests.support.oracle import assert_all_close, assert_close

PREDICTION, TARGET = np.array([0.5, 3.0]), np.zeros(2)
MSE_AND_GRAD = xploss.value_and_grad(xploss.mse)


def path(function=xploss.mse):
    return xploss.explain(function, PREDICTION, TARGET).path


def test_auto_keeps_the_value_of_a_small_numpy_array_off_the_kernels():
    assert path() == "portable"


def test_auto_uses_a_kernel_for_a_gradient():
    assert path(MSE_AND_GRAD) == "numba"


def test_auto_uses_a_kernel_for_the_value_of_a_large_numpy_array():
    large = np.zeros(2**22)

    assert xploss.explain(xploss.mse, large, large).path == "numba"


@on(TORCH_FUSED)
def test_auto_uses_a_kernel_for_a_small_tensor(backend):
    assert xploss.explain(xploss.mse, backend.array(PREDICTION), TARGET).path == "numba"


def test_engines_nest():
    with xploss.engine("fused"):
        with xploss.engine("portable"):
            inner = path()
        outer = path()

    assert (inner, outer, path()) == ("portable", "numba", "portable")


def test_an_exception_restores_the_engine():
    with pytest.raises(KeyError), xploss.engine("fused"):
        raise KeyError

    assert path() == "portable"


def test_an_engine_holds_in_its_own_thread_only():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # started earlier, so that it cannot inherit the choice
        with xploss.engine("fused"):
            assert (path(), pool.submit(path).result()) == ("numba", "portable")


def test_an_unknown_engine_is_refused():
    with pytest.raises(ValueError, match=r"^engine: name is 'fast'"), xploss.engine("fast"):
        pass


def test_explain_gives_a_line_with_a_reason_for_each_function():
    def step(p, t):
        return xploss.mse(p, t) + xploss.mse(p, t) + xploss.mae(p, t)

    lines = xploss.explain(step, PREDICTION, TARGET).splitlines()

    assert [line.partition(", because ")[:2] for line in lines] == [
        ("mse: portable path", ", because "),
        ("mae: portable path", ", because "),
    ]


def test_explain_joins_different_paths():
    assert path(lambda p, t: (MSE_AND_GRAD(p, t), xploss.mae(p, t))) == "numba+portable"


def test_explain_says_when_nothing_of_ours_ran():
    assert xploss.explain(np.add, 1, 2) == "no xploss function ran in Python"


@pytest.mark.parametrize("tool", [xploss.explain, xploss.value_and_grad, xploss.hessian_diagonal])
def test_a_tool_refuses_an_array_in_place_of_a_function(tool):
    with pytest.raises(TypeError, match=f"^{tool.__name__}: the first argument is a ndarray"):
        tool(PREDICTION)


@on(*MAIN)
def test_value_and_grad_sees_through_a_partial(backend):
    found = backend.value_and_grad(partial(xploss.huber, delta=2.0), PREDICTION, target=TARGET)

    assert_all_close(found, ((0.125 + 4) / 2, [0.5 / 2, 2 / 2]))


@on(*AUTODIFF)
def test_value_and_grad_takes_any_function_that_the_framework_differentiates(backend):
    def loss(x, target):
        return 3 * xploss.mse(2 * x, target)

    assert_all_close(backend.value_and_grad(loss, PREDICTION, target=TARGET), (55.5, [6, 36]))


@on(*LIBRARIES)
def test_the_gradient_by_integers_is_in_floats(backend):
    _, grad = backend.value_and_grad(xploss.mse, np.array([1, 0, 0, 0], np.uint8), target=[0] * 4)

    assert grad.dtype == np.float32
    assert_close(grad, [0.5, 0, 0, 0])


@on(TORCH_FUSED)
def test_value_and_grad_leaves_the_tensor_and_its_graph_alone(backend):
    import torch

    x = backend.array(PREDICTION).requires_grad_()

    with torch.no_grad():
        value, grad = MSE_AND_GRAD(x, TARGET)

    assert (x.grad, value.requires_grad, grad.tolist()) == (None, False, [0.5, 3.0])


@pytest.mark.parametrize("tool", [xploss.value_and_grad, xploss.hessian_diagonal])
@pytest.mark.parametrize(
    "function",
    [lambda p: xploss.mse(2 * p, TARGET), lambda p: xploss.mse(p, TARGET) + 1, np.sum],
    ids=["before", "after", "instead"],
)
def test_arithmetic_that_numpy_cannot_differentiate_is_refused(tool, function):
    with pytest.raises(TypeError, match="does arithmetic of its own"):
        tool(function)(PREDICTION)


def test_a_function_that_ignores_its_argument_is_refused():
    with pytest.raises(TypeError, match=r"^value_and_grad: the function returned a float"):
        xploss.value_and_grad(lambda _: 1.0)(PREDICTION)


def test_total_weight_counts_class_weights_of_labels_that_are_not_ignored():
    labels, class_weight = np.array([2, -100, 0, 2]), [0.5, 1.0, 3.0]

    assert (
        xploss.total_weight(xploss.softmax_cross_entropy, labels, class_weight=class_weight) == 6.5
    )


@pytest.mark.parametrize("function", [xploss.r2, xploss.sse, np.sum, PREDICTION])
def test_total_weight_refuses_what_has_no_mean(function):
    with pytest.raises(TypeError, match=r"^total_weight: loss is .* Pass an xploss loss first"):
        xploss.total_weight(function, TARGET)
