"""What is particular to JAX: pytrees, keys, tracing, other modes and the configuration."""

import numpy as np
import pytest

from xploss import check_gradients

pytestmark = pytest.mark.jax
X = np.array([0.5, -1.5, 2.0], np.float32)


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def test_pytrees_keys_and_integers_pass_through_and_the_config_is_kept(jax):
    @jax.tree_util.register_pytree_node_class
    class Layer:
        def __init__(self, weight):
            self.weight = weight

        def tree_flatten(self):
            return (self.weight,), None

        @classmethod
        def tree_unflatten(cls, _, children):
            return cls(*children)

    def model(layers, key, index):
        scale = jax.random.key_data(key)[1]
        return {"y": layers["first"].weight[index] ** 2 * scale, "index": index}

    before = dict(jax.config.values)
    layers = {"first": Layer(jax.numpy.asarray(X))}
    report = check_gradients(model, layers, jax.random.key(3), jax.numpy.arange(2))
    assert report.passed, report
    assert (len(report.checked), report.precision) == (1, "float64")
    assert dict(jax.config.values) == before


def test_numpy_arguments_and_python_branches_work(jax):
    def branching(x):
        return jax.numpy.sin(x) if x[0] > 0 else jax.numpy.cos(x)

    assert check_gradients(branching, X, check_probes=False).passed


def test_a_donated_argument_survives(jax):
    x = jax.numpy.asarray(X)
    assert check_gradients(jax.jit(jax.numpy.sin, donate_argnums=0), x, check_probes=False).passed
    np.testing.assert_array_equal(x, X)


def test_host_randomness_is_named_although_jit_would_freeze_it(jax):
    rng = np.random.default_rng(0)
    report = check_gradients(lambda x: x * rng.random(), jax.numpy.asarray(X))
    assert report.failures[0].kind == "nondeterministic"


def test_second_order_and_forward_mode_are_checked_on_request(jax):
    @jax.custom_jvp
    def cube(x):
        return x**3

    cube.defjvps(lambda tangent, _, x: tangent * 3 * x * jax.lax.stop_gradient(x))
    x = jax.numpy.asarray(X)
    assert check_gradients(cube, x, check_forward_mode=True, check_probes=False).passed
    (failure,) = check_gradients(cube, x, check_second_order=True, check_probes=False).failures
    assert failure.mode == "second order"
    assert failure.got == pytest.approx(failure.expected / 2)


def test_a_function_without_forward_mode_says_so(jax):
    double = jax.custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (2 * x, None), lambda _, upstream: (2 * upstream,))
    x = jax.numpy.asarray(X)
    report = check_gradients(double, x, check_forward_mode=True, check_probes=False)
    assert [(f.kind, f.mode) for f in report.failures] == [("raised", "forward mode")]
