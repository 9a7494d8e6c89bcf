"""The sequence and pair losses under JAX's transformations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xploss

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.jax


def test_ctcs_program_does_not_grow_with_the_frames():
    def lines(time):
        shapes = ((2, time, 5), "float32"), ((2, 3), "int32")
        step = jax.jit(jax.grad(xploss.ctc)).lower(*(jax.ShapeDtypeStruct(*s) for s in shapes))
        return step.as_text().count("\n")

    assert lines(10) == lines(1000)


@pytest.mark.parametrize(
    ("name", "shape", "labels"),
    [
        ("ctc", (2, 1, 5, 3), [[[1, 1]], [[2, 1]]]),
        ("ntxent", (2, 4, 3), [[0, 0, 1, 1], [0, 1, 0, 0]]),
    ],
)
def test_vmap_of_forward_mode(name, shape, labels):
    loss = getattr(xploss, name)
    x, tangent = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    push = jax.vmap(lambda x, y, t: jax.jvp(lambda x: loss(x, y), (x,), (t,)))
    values, slopes = jax.jit(push)(x, np.array(labels), tangent)
    for i in range(2):
        value, gradient = xploss.value_and_grad(loss)(x[i], labels[i])
        assert_allclose([values[i], slopes[i]], [value, np.vdot(gradient, tangent[i])], rtol=1e-4)


def test_ntxent_at_32768_plans_for_a_sliver_of_the_similarities():
    count = 32_768
    shapes = ((count, 128), "float32"), ((count,), "int32"), ((), "float32")
    step = jax.jit(jax.grad(lambda x, y, t: xploss.ntxent(x, y, temperature=t), (0, 2)))
    lowered = step.lower(*(jax.ShapeDtypeStruct(*s) for s in shapes))
    assert "HIGHEST" in lowered.as_text()
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 4 * count**2 / 10
