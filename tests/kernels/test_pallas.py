"""The Pallas kernel: interpreted on the CPU, lowered for CUDA, and run on a GPU if there is one."""

import re
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import xploss
from tests.support import oracle
from tests.support.cases import EXAMPLES, each, frozen, make
from tests.support.oracle import assert_all_close, assert_close

jax = pytest.importorskip("jax")
pl = pytest.importorskip("jax.experimental.pallas")
pytest.importorskip("jax.experimental.pallas.triton")
pallas = pytest.importorskip("xploss._backends.jax.pallas")

pytestmark = pytest.mark.jax

SHORT = (3, 2, 40)  # rows end part-way through a block of the interpreted kernel
LONG = (128, 32_000)


def softmax_cases(shape):
    """Each softmax loss, plain and with every option on each kind of target."""
    for case in EXAMPLES:
        if case.name.startswith("softmax_"):
            options = {k: v for k, v in case.keywords.items() if k != "target"}
            made = make(case.name, options, shape)
            if not case.has_labels:
                shares = made.rng().dirichlet(np.ones(shape[-1]), shape[:-1])
                shares[0, ..., 1] += 3.0  # a lead class, in some rows only
                made = made.given(target=frozen(shares / shares.sum(-1, keepdims=True)))
            made = replace(made, label=case.label)
            yield (made.selective() if options else made).astype(np.float32)


CASES = list(softmax_cases(SHORT))
_RICHEST = [case for case in CASES if case.label and case.has_labels != ("kl" in case.name)]
SAMPLE = [
    pytest.param(case, marks=[] if any(case is c for c in _RICHEST) else pytest.mark.exhaustive)
    for case in CASES
]
"""Each loss once with every option, and the other cases on request."""
PLAIN = make("softmax_cross_entropy", shape=SHORT).astype(np.float32)


def bound(case):
    return partial(case.function, **case.keywords)


def compiled(program, x):
    """``program(x)`` under `jit`, sparing the CPU's slow code optimiser."""
    options = {"xla_backend_optimization_level": 0} if jax.default_backend() == "cpu" else {}
    return jax.jit(program, compiler_options=options)(x)


def value_and_grad(case, upstream=1.0):
    def program(x):
        value, pull_back = jax.vjp(bound(case), x)
        return value, *pull_back(jax.numpy.full_like(value, upstream))

    return compiled(program, case.x)


def with_devices(monkeypatch, *capabilities):
    """Makes the kernel's module, and nothing else, see GPUs."""
    devices = [SimpleNamespace(compute_capability=c) for c in capabilities]
    monkeypatch.setattr(pallas, "jax", SimpleNamespace(**vars(jax) | {"devices": lambda: devices}))


@pytest.fixture(autouse=True)
def fresh_traces():
    """A cached trace has already chosen between the kernel and XLA."""
    from xploss._backends.jax import _value

    _value.cache_clear()
    yield
    _value.cache_clear()


@pytest.fixture
def gpu(monkeypatch):
    with_devices(monkeypatch, "9.0")


@pytest.fixture
def short_rows(monkeypatch, gpu):
    for name, value in {"_FEWEST_CLASSES": 8, "_FEWEST_ROWS": 1, "_BLOCK": 32}.items():
        monkeypatch.setattr(pallas, name, value)


@pytest.fixture
def interpreted(monkeypatch, short_rows):
    """Runs the kernel on the CPU, and fails the test unless it did run."""
    runs, real = [], pl.pallas_call

    def pallas_call(kernel, **options):
        def launch(*arrays):
            jax.debug.callback(lambda: runs.append(kernel))
            return real(kernel, **options, interpret=True)(*arrays)

        return launch

    monkeypatch.setattr(pl, "pallas_call", pallas_call)
    monkeypatch.setattr(pallas, "_PLATFORM", "cpu")
    with jax.default_device(jax.devices("cpu")[0]):
        yield
    jax.effects_barrier()
    assert runs


def launches(function, *arguments, platform="cuda"):
    """The signature of each kernel in `function`, once it is lowered for `platform`."""
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()
    return re.findall(r"custom_call @\S*triton.* : (\(.*)", text)


def long_launches(loss=xploss.softmax_cross_entropy, shape=LONG, dtype="bfloat16", **options):
    logits, labels = jax.ShapeDtypeStruct(shape, dtype), jax.ShapeDtypeStruct(shape[:-1], "int32")
    return launches(jax.value_and_grad(loss), logits, labels, **options)


@each(SAMPLE)
def test_value_and_gradient_match_float64(case, interpreted):
    assert_all_close(value_and_grad(case), oracle.value_and_grad(case))


@each(SAMPLE)
def test_the_kernel_lowers_for_cuda(case, short_rows):
    case = case.astype(ml_dtypes.bfloat16)

    assert len(launches(jax.value_and_grad(bound(case)), case.x)) == 1


def test_the_kernel_lowers_under_vmap_with_x64_on(short_rows):
    with jax.enable_x64(True):
        assert len(launches(jax.vmap(jax.grad(bound(PLAIN))), np.stack([PLAIN.x] * 2))) == 1


def test_bfloat16_is_read_and_written_as_such(gpu):
    (signature,) = long_launches()

    assert re.findall(r"128x32000x(\w+)", signature) == ["bf16", "bf16"]


def test_bfloat16_is_right_to_its_precision(interpreted):
    case = PLAIN.astype(ml_dtypes.bfloat16)

    value, grad = value_and_grad(case)

    assert (value.dtype, grad.dtype) == (np.float32, ml_dtypes.bfloat16)
    assert_all_close((value, grad), oracle.value_and_grad(case))


def test_float16_meets_its_loss_scale_before_it_is_rounded(interpreted):
    case = PLAIN.given(denominator=2.0**28).astype(np.float16)

    _, grad = value_and_grad(case, upstream=2.0**30)

    assert_close(grad, 2.0**30 * oracle.value_and_grad(case)[1])


def test_each_row_takes_its_own_upstream_gradient(interpreted):
    case = PLAIN.given(reduction="none", weight=frozen([[1.0], [2.0], [0.5]], np.float32))
    upstream = case.rng().uniform(-1, 1, case.entries)
    value, grad = oracle.value_and_grad(case)

    assert_all_close(value_and_grad(case, upstream), (value, upstream[..., None] * grad))


def test_bad_labels_spoil_only_their_own_rows(interpreted):
    labels = frozen([[-100, 40], [-1, 2**31 - 1], [0, 39]], np.int32)
    case = PLAIN.given(target=labels, reduction="sum")
    stray = np.array([[False, True], [True, True], [False, False]])

    value, grad = value_and_grad(case)

    assert np.isnan(value)
    assert np.isnan(grad[stray]).any(-1).all()
    assert_close(grad[~stray], oracle.value_and_grad(case.given(mask=~stray))[1][~stray])


def test_forbidden_classes_and_nan_in_ignored_rows_do_no_harm(interpreted):
    x, labels = PLAIN.x.copy(), np.full(PLAIN.entries, 39)
    x[0, 0], labels[0, 0], x[1, :, :20] = np.nan, -100, -np.inf
    case = PLAIN.given(prediction=x, target=labels)

    found = value_and_grad(case)

    assert np.isfinite(found[1]).all()
    assert_all_close(found, oracle.value_and_grad(case))


def test_vmap_gives_each_member_its_own_value_and_gradient(interpreted):
    other = PLAIN.changed(np.flip, ["prediction"])

    values, grads = compiled(
        jax.vmap(jax.value_and_grad(bound(PLAIN))), np.stack([PLAIN.x, other.x])
    )

    assert_all_close((values[0], grads[0]), oracle.value_and_grad(PLAIN))
    assert_all_close((values[1], grads[1]), oracle.value_and_grad(other))


def test_forward_mode_and_second_derivatives_survive(interpreted):
    exact = PLAIN.astype(np.float64)
    vector = PLAIN.rng().uniform(-1, 1, SHORT).astype(np.float32)

    def program(x):
        functions = bound(PLAIN), jax.grad(bound(PLAIN))
        return [jax.jvp(function, (x,), (vector,))[1] for function in functions]

    slope, curvature = compiled(program, PLAIN.x)

    assert_close(slope, oracle.directional(exact, vector))
    assert_close(curvature, oracle.hessian_times(exact, vector))


@pytest.mark.parametrize(
    "change",
    [
        {"shape": (128, 50_257)},
        {"shape": (128, 1024)},
        {"shape": (4, 32_000)},
        {"shape": (2**16, 2**15)},
        {"loss": xploss.categorical_cross_entropy},
        {"loss": lambda x, y: xploss.softmax_cross_entropy(x.T, y, class_axis=0)},
        {"platform": "cpu"},
    ],
    ids=["odd", "short", "few", "huge", "no-softmax", "class-axis", "cpu"],
)
def test_xla_keeps_what_the_kernel_does_not_suit(change, gpu):
    assert long_launches(**change) == []


@pytest.mark.parametrize("capabilities", [["9.0", "9.0"], ["7.5"]], ids=["several", "old"])
def test_xla_keeps_other_devices(capabilities, monkeypatch):
    with_devices(monkeypatch, *capabilities)

    assert long_launches() == []


def test_xla_keeps_a_value_alone_and_arrays_on_a_mesh(short_rows):
    mesh = jax.sharding.Mesh(jax.devices()[:1], ("data",))
    sharded = jax.device_put(PLAIN.x, jax.NamedSharding(mesh, jax.P("data")))

    assert launches(bound(PLAIN), PLAIN.x) == []
    assert launches(jax.grad(bound(PLAIN)), sharded) == []


@pytest.mark.parametrize(("engine", "named"), [("auto", True), ("portable", False)])
def test_explain_names_the_kernel_when_it_applies(engine, named, short_rows):
    with xploss.engine(engine):
        explanation = xploss.explain(jax.eval_shape, jax.grad(bound(PLAIN)), PLAIN.x)

    assert ("Pallas" in explanation) == named


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.float16])
@pytest.mark.parametrize("index", range(len(CASES)), ids=[str(case) for case in CASES])
def test_the_kernel_matches_float64_on_a_gpu(index, dtype, monkeypatch):
    with_devices(monkeypatch, jax.devices("gpu")[0].compute_capability)
    monkeypatch.setattr(pallas, "_FEWEST_ROWS", 1)
    case = list(softmax_cases((3, 2, 32_008)))[index].astype(dtype)
    value, grad = oracle.value_and_grad(case)

    assert len(launches(jax.grad(bound(case)), case.x)) == 1
    assert_all_close(value_and_grad(case, upstream=1024.0), (value, 1024.0 * grad))
