"""The logits are never all in memory, and JAX's transformations still apply."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xploss
from tests.linear import reference
from tests.linear.reference import CHUNKED, arguments, gradient

TOKENS, CLASSES, BUDGET = 2000, 3000, 1 << 20


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_numpy_stays_near_its_budget(reduction):
    hidden, projection = np.ones((TOKENS, 4), np.float32), np.ones((CLASSES, 4), np.float32)
    step = xploss.value_and_grad(xploss.linear_cross_entropy, (0, 1))
    keywords = {"target": np.zeros(TOKENS, int), "reduction": reduction, "memory_budget": BUDGET}
    step(hidden, projection, **keywords)
    tracemalloc.start()
    try:
        step(hidden, projection, **keywords)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.3 * BUDGET


@pytest.mark.jax
@pytest.mark.parametrize("name", reference.PAIRS)
def test_xla_plans_for_a_fraction_of_the_logits(name):
    import jax

    def loss(hidden, projection, labels):
        others = {"target": labels}
        if name == "kl_divergence":
            others = {"teacher_hidden": 2 * hidden, "teacher_projection": projection}
        function = reference.PAIRS[name][0]
        return function(hidden, projection=projection, **others, memory_budget=BUDGET).sum()

    shapes = [((TOKENS, 4), "float32"), ((CLASSES, 4), "float32"), ((TOKENS,), "int32")]
    step = jax.jit(jax.grad(loss, (0, 1))).lower(*(jax.ShapeDtypeStruct(*s) for s in shapes))
    assert step.compile().memory_analysis().temp_size_in_bytes < 4 * BUDGET


@pytest.mark.jax
def test_forward_mode_vmap_and_hessians_in_jax():
    import jax

    keywords = arguments("cross_entropy", reduction="sum")
    hidden, projection, labels = (keywords[key] for key in ("hidden", "projection", "target"))

    def loss(x, y=labels):
        return xploss.linear_cross_entropy(x, projection, y, reduction="sum", **CHUNKED)

    def slope(x):
        return gradient(reference.cross_entropy, keywords | {"hidden": x}, "hidden")

    direction = np.random.default_rng(3).normal(size=hidden.shape)
    with jax.enable_x64():
        x = jax.numpy.asarray(hidden)
        assert_allclose(jax.jvp(loss, (x,), (direction,))[1], np.vdot(slope(hidden), direction))
        assert_allclose(jax.vmap(jax.grad(loss))(x, labels), slope(hidden), atol=1e-13)
        curvature = jax.jvp(jax.grad(loss), (x,), (direction,))[1]
    difference = (slope(hidden + 1e-5 * direction) - slope(hidden - 1e-5 * direction)) / 2e-5
    assert_allclose(curvature, difference, atol=1e-7)
