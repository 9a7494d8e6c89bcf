"""Tallies under torch's autograd and process groups, and under JAX's transformations."""

import pickle
import sys
import weakref

import numpy as np
import pytest

import xploss
from tests.support.process import run_python
from tests.tally.parts import offset, r2
from xploss import Tally, tally


@pytest.mark.torch
def test_no_autograd_graph_is_kept():
    import torch

    prediction = torch.ones(3, requires_grad=True) * 2
    alive, total = weakref.ref(prediction), tally(xploss.mse, prediction, torch.zeros(3))
    del prediction

    assert alive() is None
    assert (total.value().item(), total.value().requires_grad) == (4, False)


@pytest.mark.torch
@pytest.mark.parametrize("score", [xploss.msle, xploss.r2, xploss.d2_tweedie])
def test_an_update_reads_nothing_back_from_the_device(score):
    import torch

    x = torch.ones(4, device="meta")  # reading one raises
    part = tally(score, x, target=x, weight=x, mask=x > 0)

    assert (part.empty() + part + part).value().is_meta


@pytest.mark.torch
def test_a_saved_tally_moves_to_the_library_that_it_meets(tmp_path):
    import torch

    part = tally(xploss.mae, torch.ones(2), torch.zeros(2))
    torch.save({k: torch.from_numpy(x) for k, x in part.to_arrays().items()}, tmp_path / "saved")
    copies = Tally.from_arrays(torch.load(tmp_path / "saved")), pickle.loads(pickle.dumps(part))

    found = (Tally.from_arrays(part.to_arrays()) + sum(copies)).value()

    assert (type(found), found.item()) == (torch.Tensor, 1)


@pytest.mark.parity
def test_torch_beside_jax_is_refused():
    import jax.numpy as jnp
    import torch

    with pytest.raises(TypeError, match=r"^tally: one holds torch arrays, and another jax arrays"):
        sum(tally(xploss.mae, xp.ones(2), xp.zeros(2)) for xp in (torch, jnp))


_RANKS = """
import os, sys, torch, torch.distributed as dist, xploss
from tests.tally.parts import offset

rank = 1 if (child := os.fork()) == 0 else 0
dist.init_process_group("gloo", init_method="file://{path}", rank=rank, world_size=2)
prediction, target = map(torch.from_numpy, offset(100))
with xploss.engine("portable"):
    for edge in (7, 0):
        own = slice(edge, None) if rank else slice(edge)
        part = xploss.tally(xploss.r2, prediction[own], target=target[own])
        os.write(1, f"{{part.all_reduce().value().item()}} ".encode())
dist.barrier()
dist.destroy_process_group()
os._exit(os.waitpid(child, 0)[1] != 0 if child else 0)
"""


@pytest.mark.torch
@pytest.mark.skipif(sys.platform != "linux", reason="forks, and names Linux's loopback")
def test_tallies_merge_across_a_process_group(tmp_path):
    printed = run_python(_RANKS.format(path=tmp_path / "store"), GLOO_SOCKET_IFNAME="lo").split()

    assert len(printed) == 4
    assert all(printed.count(found) % 2 == 0 for found in printed), "the ranks disagree"
    np.testing.assert_allclose(np.float64(printed), r2(*offset(100)), atol=1e-6)


@pytest.mark.jax
def test_tallies_merge_across_a_mesh_axis():
    source = """
        import jax, numpy as np, xploss
        from tests.tally.parts import offset

        def evaluate(prediction, target, mask):
            def step(total, x):
                return total + xploss.tally(xploss.r2, x[0], target=x[1], mask=x[2]), None

            start = xploss.tally(xploss.r2, prediction[0], target=target[0]).empty()
            return jax.lax.scan(step, start, (prediction, target, mask))[0].psum("data")

        mesh = jax.make_mesh((3,), ("data",), (jax.sharding.AxisType.Auto,))
        sharded = jax.shard_map(evaluate, mesh=mesh, in_specs=jax.P("data"), out_specs=jax.P())
        arrays = (x.reshape(6, 10) for x in (*offset(60), np.arange(60) < 27))
        print(jax.jit(sharded)(*arrays).value())
    """
    found = run_python(source, JAX_NUM_CPU_DEVICES=3, JAX_PLATFORMS="cpu")

    assert abs(float(found) - r2(*(x[:27] for x in offset(60)))) < 1e-6


@pytest.mark.jax
def test_float32_state_does_not_drift_over_a_billion_values():
    """A million merges of a thousand values each, whose mean moves halfway through."""
    import jax

    shifts = np.float32([0, 0, 2, 2])[:, None]
    prediction, target = (x.reshape(4, 1000) + shifts for x in offset(4000))

    def streamed(score):
        parts = jax.vmap(lambda x, y: tally(score, x, target=y))(prediction, target)

        def step(total, i):
            return total + jax.tree.map(lambda x: x[i % 2 + 2 * (i >= 500_000)], parts), None

        start = jax.tree.map(lambda x: x[0], parts).empty()
        return jax.lax.scan(step, start, np.arange(1_000_000))[0].value()

    with jax.enable_x64(False):
        found = jax.jit(lambda: [streamed(xploss.r2), streamed(xploss.mse)])()

    expected = r2(prediction.ravel(), target.ravel()), np.mean(np.float64(prediction - target) ** 2)
    assert {x.dtype.name for x in found} == {"float32"}
    np.testing.assert_allclose(found, expected, rtol=5e-7)


@pytest.mark.jax
def test_a_restored_tally_goes_through_jit_and_has_no_gradient():
    import jax

    saved = tally(xploss.huber, np.float32([1]), [0], delta=2.0).to_arrays()

    def update(x, total):
        return (total + tally(xploss.huber, x, np.zeros(1), delta=2.0)).value()

    value, grad = jax.jit(jax.value_and_grad(update))(np.float32([2]), Tally.from_arrays(saved))

    assert (value, grad[0]) == (1.25, 0)


@pytest.mark.torch
@pytest.mark.exhaustive
def test_the_cuda_kernels_gather_and_finish_every_score():
    pytest.importorskip("triton")
    source = """
        from tests.kernels.triton_on_cpu import BACKEND
        from tests.support import oracle
        from tests.tally.parts import SCORES, named, parts, tally_of

        for case in SCORES + named("huber"):
            total = sum(tally_of(BACKEND, part) for part in parts(case, (0, 2, 5)))
            oracle.assert_close(total.value().numpy(), oracle.value(case))
            oracle.assert_all_close(case.on(BACKEND.value_and_grad), oracle.value_and_grad(case))
        print("checked")
    """
    assert run_python(source, TRITON_INTERPRET=1) == "checked"
