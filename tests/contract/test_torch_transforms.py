"""torch's transformations, which must all get the formula, even when kernels are asked for."""

import shutil
from functools import partial

import numpy as np
import pytest

import xploss
from tests.support import oracle
from tests.support.backends import CUDA_FUSED, TORCH_FUSED, on
from tests.support.cases import FULL, PLAIN, each, leaders, make
from tests.support.oracle import assert_all_close, assert_close, assert_near_difference

torch = pytest.importorskip("torch")

pytestmark = on(TORCH_FUSED, CUDA_FUSED)


@pytest.fixture(autouse=True)
def _engine(backend):
    with xploss.engine(backend.engine):
        yield


def bound(backend, case):
    keywords = backend.arrays(case.keywords)
    return partial(backend.without_kernels().call, case.function, **keywords)


@each(FULL)
def test_vmap_gives_each_member_its_own_value_and_gradient(backend, case):
    other = case.changed(np.flip, [case.first])
    both = torch.func.vmap(xploss.value_and_grad(bound(backend, case)))

    values, grads = map(backend.numpy, both(backend.array(np.stack([case.x, other.x]))))

    assert_all_close((values[0], grads[0]), oracle.value_and_grad(case))
    assert_all_close((values[1], grads[1]), oracle.value_and_grad(other))


def functional_tangent(function, x, direction):
    return torch.func.jvp(function, (x,), (direction,))[1]


def dual_tangent(function, x, direction):
    forward = torch.autograd.forward_ad
    with forward.dual_level():
        return forward.unpack_dual(function(forward.make_dual(x, direction))).tangent


@each(FULL)
@pytest.mark.parametrize("tangent", [functional_tangent, dual_tangent])
def test_forward_mode_matches_finite_differences(backend, case, tangent):
    direction = case.rng().uniform(-1, 1, case.x.shape)

    found = tangent(bound(backend, case), backend.array(case.x), backend.array(direction))

    assert_near_difference(backend.numpy(found), oracle.directional(case, direction))


@each(FULL)
def test_meta_tensors_give_the_shape_of_the_result(backend, case):
    arguments = backend.arrays({case.first: case.x, **case.keywords})

    value = case.function(
        **{k: v.to("meta") if torch.is_tensor(v) else v for k, v in arguments.items()}
    )

    assert value.is_meta
    assert value.shape == oracle.value(case).shape


def assert_compiled_agrees(backend, compiled, case):
    x = backend.array(case.x).requires_grad_()
    value = compiled(x, **backend.arrays(case.keywords))
    value.sum().backward()
    assert_all_close(map(backend.numpy, (value, x.grad)), oracle.value_and_grad(case))


@each(FULL)
def test_it_compiles_to_one_graph(backend, case):
    compiled = torch.compile(case.function, fullgraph=True, backend="aot_eager")

    assert_compiled_agrees(backend, compiled, case)


@each(leaders(PLAIN))
def test_one_dynamic_graph_serves_every_batch_size(backend, case):
    torch.compiler.reset()
    compiled = torch.compile(case.function, fullgraph=True, dynamic=True, backend="aot_eager")

    assert_compiled_agrees(backend, compiled, make(case.name, shape=(5, 3)))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_compiled_agrees(backend, compiled, make(case.name, shape=(37, 3)))


@each([make(name).astype(np.float32) for name in ("huber", "softmax_cross_entropy")])
@pytest.mark.skipif(not shutil.which("c++"), reason="Inductor needs a C++ compiler")
def test_inductor_compiles_it(backend, case):
    torch.compiler.reset()

    assert_compiled_agrees(backend, torch.compile(case.function, fullgraph=True), case)


def test_a_bad_label_compiles_to_nan(backend):
    torch.compiler.reset()
    compiled = torch.compile(xploss.softmax_cross_entropy, fullgraph=True, backend="aot_eager")

    value = compiled(backend.array(np.zeros((2, 3))), backend.array(np.array([0, 3])))

    assert_close(backend.numpy(value), np.nan)
