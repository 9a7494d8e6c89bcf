"""The sequence and pair losses under JAX's transformations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xploss
from tests.support.process import run_python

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


@pytest.mark.exhaustive
def test_a_sharded_batch_gives_the_same():
    program = """
        import jax, numpy as np, xploss
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

        rng = np.random.default_rng(0)
        cases = [
            (xploss.ctc, rng.normal(size=(4, 6, 3)), rng.integers(1, 3, (4, 2))),
            (xploss.ctc, rng.normal(size=(4, 6, 9)), rng.integers(1, 9, (4, 2))),
            (xploss.ntxent, rng.normal(size=(8, 3)), np.arange(8) // 2),
        ]
        mesh = jax.make_mesh((2,), ("batch",), (AxisType.Auto,))
        for loss, *arrays in cases:
            sharded = jax.device_put(arrays, NamedSharding(mesh, P("batch")))
            mapped = jax.shard_map(
                lambda *xs: jax.lax.pmean(loss(*xs), "batch"), mesh=mesh, in_specs=P("batch"),
                out_specs=P(),
            )
            step = xploss.value_and_grad(loss)
            halves = [step(*xs)[1] for xs in zip(*(np.split(x, 2) for x in arrays))]
            right = step(*arrays)[1], np.concatenate(halves) / 2
            for function, expected in zip((loss, mapped), right):
                print(np.allclose(jax.jit(jax.grad(function))(*sharded), expected, atol=1e-4))
    """
    assert run_python(program, JAX_NUM_CPU_DEVICES=2).split() == ["True"] * 6
