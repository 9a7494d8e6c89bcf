"""Large CPU inputs take their own route under both compilers."""

import numpy as np
import pytest

import xploss
from tests.kernels.layouts import CE, Layout, build, check
from tests.support.backends import JAX_JIT, TORCH_FUSED

LARGE = [
    Layout("huber", (300, 250), {"delta": 0.5, "mask": (300, 1)}, view="fortran"),
    Layout("mse", (300, 250), {"reduction": "none"}, view="sliced"),
    Layout(CE, (700, 100), labels=True),
    Layout(CE, (4, 21, 30, 30), {"class_axis": 1, "axis": (1, 2), "label_smoothing": 0.1}),
    Layout("r2", (70_001,)),
]
each = pytest.mark.parametrize("layout", LARGE, ids=lambda layout: f"{layout.name}{layout.shape}")


@pytest.mark.torch
@each
def test_torch_compile_calls_the_kernels(layout):
    import torch

    torch.compiler.reset()
    function, prediction, keywords = build(layout)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    x = TORCH_FUSED.array(prediction).requires_grad_()
    compiled(x, **TORCH_FUSED.arrays(keywords))
    with torch.profiler.profile() as profile:
        value = compiled(x, **TORCH_FUSED.arrays(keywords))
        (3 * value).sum().backward()

    assert {"xploss::value", "xploss::slopes"} <= {event.name for event in profile.events()}
    with xploss.engine("portable"):
        right, slope = xploss.value_and_grad(function)(prediction.astype(float), **keywords)
    np.testing.assert_allclose(value.detach(), right, rtol=1e-5)
    np.testing.assert_allclose(x.grad, 3 * slope, atol=1e-5 * np.abs(slope).max())


@pytest.mark.torch
def test_a_new_option_value_needs_no_new_graph():
    import torch

    torch.compiler.reset()
    compiled = torch.compile(xploss.huber, fullgraph=True, dynamic=True, backend="aot_eager")
    x, target = torch.full((4,), 3.0), torch.zeros(4)
    assert compiled(x, target, delta=0.5) == 0.5 * (3 - 0.25)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert compiled(x, target, delta=2.0) == 2 * (3 - 1)


@pytest.mark.torch
def test_an_exported_program_holds_no_xploss_operator():
    import torch

    class Model(torch.nn.Module):
        def forward(self, x):
            return xploss.mse(x, torch.zeros_like(x))

    x = torch.full((100_000,), 2.0)
    program = torch.export.export(Model(), (x,))
    assert not any("xploss" in str(node.target) for node in program.graph.nodes)
    assert program.module()(x) == 4


@pytest.mark.jax
@each
def test_xla_sums_in_turn_to_the_same_result(layout, monkeypatch):
    from xploss._backends.jax import frugal

    monkeypatch.setattr(frugal, "_LARGE", 1 << 16)
    check(layout, JAX_JIT)


@pytest.mark.jax
@pytest.mark.parametrize("name", ["huber", "sigmoid_cross_entropy", "softmax_kl_divergence"])
def test_xla_needs_no_temporary_of_the_inputs_size(name):
    import jax

    x = jax.ShapeDtypeStruct((4099, 1031), "float32")
    step = jax.jit(jax.value_and_grad(getattr(xploss, name)))
    assert step.lower(x, x).compile().memory_analysis().temp_size_in_bytes < x.size
