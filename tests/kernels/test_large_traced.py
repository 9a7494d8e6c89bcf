"""Large CPU inputs take their own route under both compilers."""

from functools import partial

import numpy as np
import pytest

import xploss
from tests.kernels.layouts import CE, Layout, build, check
from tests.support import cases, oracle
from tests.support.backends import JAX_KERNELS, TORCH_FUSED
from tests.support.oracle import assert_all_close, assert_close
from tests.support.process import run_python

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
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_gradient_is_handed_over_once(backend):
    import torch

    torch.compiler.reset()
    compiled = torch.compile(lambda x, t: xploss.sse(2 * x, t), fullgraph=True, backend=backend)
    xs = [torch.full((70_000,), value, requires_grad=True) for value in (1.0, 5.0)]
    with torch._functorch.config.patch(donated_buffer=False):
        first, second = (compiled(x, torch.zeros(70_000)) for x in xs)
        slopes = [torch.autograd.grad(k * first, xs[0], retain_graph=True)[0] for k in (3, 1, 2)]
    slopes += torch.autograd.grad(second, xs[1])

    assert [x.unique().tolist() for x in slopes] == [[24], [8], [16], [40]]


@pytest.mark.torch
def test_a_compiled_float16_gradient_is_scaled_before_it_is_rounded():
    import torch

    torch.compiler.reset()
    x = torch.full((1 << 17,), 2.0**-12, dtype=torch.float16, requires_grad=True)
    loss = torch.compile(xploss.mse, fullgraph=True, backend="aot_eager")(x, torch.zeros_like(x))
    (2.0**20 * loss).backward()

    assert x.grad.unique().tolist() == [2.0**-8]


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
def test_xla_calls_the_kernels(layout):
    import jax

    function, prediction, keywords = build(layout)
    step = jax.jit(jax.grad(lambda x: function(x, **keywords).sum()))

    assert "custom_call @xploss_" in step.lower(prediction).as_text()
    check(layout, JAX_KERNELS)


@pytest.mark.jax
@cases.each(cases.leaders([case for case in cases.FULL if case.definition.fusable]))
def test_xla_calls_the_kernels_of_every_pattern_on_small_arrays(case):
    case = cases.make(case.name, shape=(9, 3, 5)).selective()

    found = case.astype(np.float32).on(JAX_KERNELS.derivatives, 1)

    assert_all_close(found, oracle.value_and_grad(case))


@pytest.mark.jax
def test_jit_may_be_disabled(large):
    import jax

    step, arrays = jax.grad(xploss.softmax_cross_entropy), (large[0][0], large[1])
    with jax.disable_jit():
        found = step(*arrays)

    assert_close(found, step(*arrays))


@pytest.mark.jax
def test_vmap_vectorises_a_small_loss(large):
    import jax

    logits, labels = large[0][0].reshape(17, 10, 101), large[1].reshape(17, 10)
    step = jax.jit(jax.vmap(jax.grad(xploss.softmax_cross_entropy)))
    each = [
        xploss.value_and_grad(xploss.softmax_cross_entropy)(*x)[1]
        for x in zip(logits, labels, strict=True)
    ]

    assert "while" not in step.lower(logits, labels).as_text()
    assert_close(step(logits, labels), np.stack(each))


@pytest.mark.jax
def test_jaxs_persistent_cache_serves_a_later_process(tmp_path):
    code = f"""
        import jax, numpy as np, xploss
        jax.config.update("jax_compilation_cache_dir", {str(tmp_path)!r})
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        events = []
        jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
        x = np.full(1 << 17, 3.0, np.float32)
        value, _ = jax.jit(jax.value_and_grad(xploss.huber))(x, 0 * x)
        print(value, any(event.endswith("cache_hits") for event in events))
    """
    assert [run_python(code), run_python(code)] == ["2.5 False", "2.5 True"]


@pytest.mark.jax
def test_workers_that_xla_started_keep_numpys_subnormals():
    code = """
        import jax, numpy as np, xploss
        x = np.full(1 << 22, 2.0**-140, np.float32)
        jax.jit(jax.grad(xploss.log_cosh))(x, x).block_until_ready()
        print(np.unique(xploss.mae(x, 0 * x, reduction="none")) == x[0])
    """
    assert run_python(code, NUMBA_NUM_THREADS=3) == "[ True]"


@pytest.fixture
def large():
    rng = np.random.default_rng(0)
    return rng.normal(size=(2, 170, 101)).astype(np.float32), rng.integers(101, size=170)


def _transformations():
    import jax

    def scanned(f, x):
        return jax.grad(lambda x: jax.lax.scan(lambda t, a: (t + f(a), None), 0.0, x)[0])(x)

    return {
        "vmap": lambda f, x: jax.vmap(jax.grad(f))(x),
        "scan": scanned,
        "checkpoint": lambda f, x: jax.grad(lambda a: jax.checkpoint(f)(a) ** 2)(x[0]),
        "forward": lambda f, x: jax.jvp(f, (x[0],), (x[1],))[1],
        "second order": lambda f, x: jax.jvp(jax.grad(f), (x[0],), (x[1],))[1],
        "option": lambda f, x: jax.grad(lambda cap: f(x[0], softcap=cap))(3.0),
        "bfloat16": lambda f, x: jax.grad(f)(x[0].astype("bfloat16")),
        "scaled float16": lambda f, x: jax.grad(lambda a: 2.0**14 * f(a))(x[0].astype("float16")),
    }


@pytest.mark.jax
@pytest.mark.parametrize(
    "name",
    [
        "vmap",
        "scan",
        "checkpoint",
        "forward",
        "second order",
        "option",
        "bfloat16",
        "scaled float16",
    ],
)
def test_jax_transforms_a_kernel_as_it_does_the_formula(name, large):
    import jax

    logits, labels = large
    paths = []

    def run(engine):
        loss = partial(xploss.softmax_cross_entropy, target=labels)  # JAX caches by identity
        program = jax.jit(partial(_transformations()[name], loss))
        with xploss.engine(engine):
            paths.append(xploss.explain(program, logits).path)
            return program(logits)

    found, expected = run("auto"), run("portable")

    assert paths == ["numba", "xla"]
    assert found.dtype == expected.dtype
    assert_close(found, expected)


@pytest.mark.jax
@pytest.mark.parametrize("engine", ["auto", "portable"])
def test_an_exported_program_calls_no_kernel(engine, large):
    import jax

    with xploss.engine(engine):
        step = jax.jit(jax.value_and_grad(xploss.softmax_cross_entropy))
        exported = jax.export.export(step)(large[0][0], large[1].astype(np.int32))

    assert "custom_call @xploss_" not in exported.mlir_module()
    expected = xploss.value_and_grad(xploss.softmax_cross_entropy)(large[0][0], large[1])
    assert_all_close(exported.call(large[0][0], large[1].astype(np.int32)), expected)


@pytest.mark.jax
def test_a_process_can_end_with_kernels_still_queued():
    code = """
import jax, xploss
step, x = jax.jit(jax.grad(xploss.log_cosh)), jax.numpy.ones(1 << 22)
for _ in range(20):
    x = step(x, x + 1)
del x
print("queued")
"""
    assert "queued" in run_python(code)


@pytest.mark.jax
@pytest.mark.parametrize("name", ["huber", "sigmoid_cross_entropy", "softmax_kl_divergence"])
def test_xla_needs_no_temporary_of_the_inputs_size(name):
    import jax

    x = jax.ShapeDtypeStruct((4099, 1031), "float32")
    step = jax.jit(jax.value_and_grad(getattr(xploss, name)))
    assert step.lower(x, x).compile().memory_analysis().temp_size_in_bytes < x.size
