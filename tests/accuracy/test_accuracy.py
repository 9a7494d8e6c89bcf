"""Values and derivatives over each dtype's whole range, against mpmath.

``pytest tests/accuracy --seed 3`` draws other cases, and ``--exhaustive`` runs every function
in every dtype on the backends that compile.
"""

import numpy as np
import pytest

import xploss
from tests.accuracy import elements, rows, wholes
from tests.accuracy.referee import FLOATS, complaints, passes, point
from tests.support.backends import JAX_EAGER, JAX_KERNELS, MAIN


def everywhere(*dtypes):
    """Runs a test with each `backend` and `dtype`."""

    def marks(backend, dtype):
        yield getattr(pytest.mark, backend.suite)
        if backend is JAX_EAGER and dtype != "float32":
            yield pytest.mark.exhaustive  # the same formula as under jit, in many more programs

    pairs = [
        pytest.param(backend, dtype, id=f"{dtype}-{backend.name}", marks=[*marks(backend, dtype)])
        for dtype in dtypes
        for backend in (*MAIN, JAX_EAGER)
    ]
    return pytest.mark.parametrize(("backend", "dtype"), pairs)


@pytest.fixture
def seed(request):
    return request.config.getoption("seed")


def assert_accurate(backend, name, batches, **keywords):
    found, judged = [], 0
    for batch in batches:
        order = len(batch.truths) - 1
        arguments = {"target": batch.target, **batch.options, **keywords}
        answers = backend.derivatives(getattr(xploss, name), batch.prediction, order, **arguments)
        assert len(answers) == len(batch.truths)
        found += complaints(batch, answers)
        judged += len(batch.regimes)
    assert judged
    assert not found, "\n".join(found)


@everywhere(*FLOATS)
@pytest.mark.parametrize("name", elements.LOSSES)
def test_an_element_wise_loss_is_accurate_to_its_second_derivative(backend, name, dtype, seed):
    assert_accurate(backend, name, elements.batches(name, dtype, seed), reduction="none")


@everywhere(*FLOATS)
@pytest.mark.parametrize("name", rows.LOSSES)
def test_a_softmax_loss_and_its_gradient_are_accurate(backend, name, dtype, seed):
    assert_accurate(backend, name, rows.batches(name, dtype, seed), reduction="none")


@everywhere(*FLOATS, "uint8")
@pytest.mark.parametrize("name", wholes.SCORES)
def test_a_score_of_a_whole_array_and_its_gradient_are_accurate(backend, name, dtype, seed):
    assert_accurate(backend, name, wholes.batches(name, dtype, seed))


@pytest.mark.jax
@pytest.mark.parametrize("name", ["msle", "sigmoid_focal"])
def test_the_kernels_are_as_accurate_inside_xla_which_flushes_subnormals(name, seed):
    batches = [x for x in elements.batches(name, "float32", seed) if x.prediction.size >= 64]
    assert_accurate(JAX_KERNELS, name, batches, reduction="none")


def test_the_referee_allows_32_rounding_errors_and_nothing_worse():
    eps = float(np.finfo(np.float32).eps)
    answers = np.array([1 + 32 * eps, 1 + 33 * eps, np.nan, np.inf, 0.0])

    assert passes(answers, point(np.ones(5)), "float32").tolist() == [True] + [False] * 4
