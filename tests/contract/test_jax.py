"""JAX's transformations. The other contract tests already run under `jit`."""

from functools import partial

import numpy as np
import pytest

import xploss
from tests.support import oracle
from tests.support.backends import JAX, JAX_EAGER, on
from tests.support.cases import FULL, PLAIN, each, leaders
from tests.support.oracle import assert_all_close, assert_close, assert_near_difference

jax = pytest.importorskip("jax")


def jitted(backend, program, case, *arrays):
    """``program(function, x, *arrays)`` under `jit`, with the keywords bound to `function`."""
    with backend.active(case.x):
        function = partial(case.function, **backend.arrays(case.keywords))
        return jax.jit(partial(program, function))(*map(backend.array, (case.x, *arrays)))


@on(*JAX)
@each(FULL)
def test_vmap_gives_each_member_its_own_value_and_gradient(backend, case):
    other = case.changed(np.flip, [case.first])

    def program(function, x, y):
        return jax.vmap(xploss.value_and_grad(function))(jax.numpy.stack([x, y]))

    values, grads = jitted(backend, program, case, other.x)

    assert_all_close((values[0], grads[0]), oracle.value_and_grad(case))
    assert_all_close((values[1], grads[1]), oracle.value_and_grad(other))


@on(*JAX)
@each(FULL)
def test_forward_mode_matches_finite_differences(backend, case):
    direction = case.rng().uniform(-1, 1, case.x.shape)

    _, tangent = jitted(backend, lambda f, x, v: jax.jvp(f, (x,), (v,)), case, direction)

    assert_near_difference(np.asarray(tangent), oracle.directional(case, direction))


@on(*JAX)
@each(leaders(FULL))
def test_checkpointing_keeps_the_gradient(backend, case):
    found = jitted(backend, lambda f, x: xploss.value_and_grad(jax.checkpoint(f))(x), case)

    assert_all_close(found, oracle.value_and_grad(case))


@pytest.mark.jax
@each(PLAIN)
@pytest.mark.parametrize("x64", [False, True])
def test_float32_stays_float32_with_x64_on_or_off(case, x64):
    case = case.astype(np.float32)

    with jax.enable_x64(x64):
        both = partial(xploss.value_and_grad(case.function), **case.keywords)
        value, grad = jax.eval_shape(both, case.x)

    assert (value.dtype, grad.dtype) == (np.float32, np.float32)


@pytest.mark.jax
@each(leaders(FULL))
@pytest.mark.filterwarnings("error")
def test_float64_numpy_arguments_narrow_quietly_with_x64_off(case):
    with jax.enable_x64(False):
        value = case.function(jax.numpy.asarray(case.x), **case.keywords)

    assert value.dtype == np.float32
    assert_close(value, oracle.value(case))


@on(JAX_EAGER)
def test_a_traced_option_changes_without_tracing_again(backend):
    traces = []

    @jax.jit
    def loss(x, delta):
        traces.append(delta)
        return xploss.huber(x, np.zeros(1), delta=delta)

    x = backend.array(np.array([3.0], np.float32))

    assert [float(loss(x, delta)) for delta in (1.0, 2.0)] == [2.5, 4.0]
    assert len(traces) == 1


@on(JAX_EAGER)
@pytest.mark.parametrize("engine", ["auto", "portable", "fused"])
def test_every_engine_runs_under_xla(backend, engine):
    x = backend.array(np.ones(3, np.float32))

    with xploss.engine(engine):
        assert xploss.explain(xploss.mse, x, x).path == "xla"


@pytest.mark.jax
@pytest.mark.parametrize("size", [0.0, 1e-30, 1e30])
def test_xla_cannot_fold_the_scale_of_a_constant_target_into_an_overflow(size):
    distance = jax.jit(lambda x: xploss.cosine_distance(x, jax.numpy.full(2, size)))

    assert_close(distance(np.float32([1, 0])), 1 - 0.5**0.5 if size else 1)
