"""On JAX meshes, losses and scores equal those of one device, and never gather the logits."""

import numpy as np
import pytest

import xploss
from tests.distributed.calls import assert_close, make, registry, sampled
from tests.distributed.workers import on_devices
from xploss._core.registry import REGISTRY

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.jax

from tests.distributed.shardings import MODES, mesh, placed, program, spec_of  # noqa: E402
from xploss.distributed import across  # noqa: E402

CE = "softmax_cross_entropy"
BATCH, CLASSES, BOTH = {0: ("a", "b")}, {2: ("b", "a")}, {0: "a", 2: "b"}


def check(call, way, mode):
    """Returns the collectives."""
    (value, slope), collectives = program(call, way, mode)
    for ours, theirs in zip((value, slope), call.expected(), strict=True):
        assert_close(ours, theirs)
    return collectives


def sorts(name):
    return not REGISTRY[name].definition.fusable


@sampled("mode", MODES, "auto", "explicit", "shard_map")
@registry(CE, "r2", "multiclass_sparsemax")
@on_devices
def test_a_2d_mesh_gives_the_same_result_with_no_gather(name, mode):
    collectives = check(make(name, (4, 3, 8)), BOTH, mode)
    reduces = name != "residual"
    assert sorts(name) or {kind for kind, _ in collectives} == (
        {"all-reduce"} if reduces else set()
    )


@sampled("mode", ["auto", "shard_map"], "shard_map")
@registry(CE, rows=True)
@on_devices
def test_traffic_does_not_grow_with_the_classes(name, mode):
    soft = "label_smoothing" in REGISTRY[name].definition.keywords and name != CE
    few, many = (check(make(name, (4, 2, n), soft=soft), CLASSES, mode) for n in (8, 64))
    assert few
    assert (few == many) != sorts(name)


@sampled("mode", MODES, "explicit")
@on_devices
def test_a_divided_batch_exchanges_only_single_numbers(mode):
    assert {size for _, size in check(make("huber", (8, 3, 4)), BATCH, mode)} == {4}


@pytest.mark.parametrize("options", [{"reduction": "none"}, {"axis": 1}, {"axis": 0}], ids=str)
@sampled("mode", ["shard_map", "explicit"], "shard_map")
@on_devices
def test_partial_reductions(mode, options):
    check(make(CE, (4, 3, 8), full=False).given(**options), BOTH, mode)


@sampled("mode", MODES, "in_shardings")
@on_devices
def test_the_path_for_large_inputs_gathers_nothing(mode):
    from xploss._backends.jax import host

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(host, "_LARGE", 1)
        for call in (make(CE, (4, 1, 256), full=False), make("cosine_distance", (4, 1, 256))):
            collectives = check(call, BOTH, mode)
            assert all(kind == "all-reduce" and size <= 64 for kind, size in collectives)


@pytest.mark.exhaustive
@on_devices
def test_derivatives_inside_shard_map_by_any_operand_and_to_second_order():
    call, spec = make(CE, (4, 3, 8)), spec_of(BOTH, range(3))
    options = {key: x for key, x in call.options.items() if key != "softcap"}

    def derivatives(loss, x, arrays, softcap):
        def f(x, softcap):
            return loss(x, **arrays, **options, softcap=softcap)

        curvature = jax.jvp(jax.grad(lambda x: f(x, 4.0)), (x,), (jax.numpy.nan_to_num(x),))[1]
        return curvature, jax.grad(f, 1)(x, softcap)

    x, arrays, specs = placed(call, BOTH, "auto")
    inside = jax.shard_map(
        lambda *a: derivatives(across(call.function, spec), *a),
        mesh=mesh("auto"),
        in_specs=(*specs, jax.P()),
        out_specs=(spec, jax.P()),
    )
    expected = jax.jit(lambda *a: derivatives(call.function, *a))(call.x, call.arrays, 4.0)
    for ours, theirs in zip(jax.jit(inside)(x, arrays, 4.0), expected, strict=True):
        assert_close(ours, theirs)


@on_devices
def test_a_bare_call_in_shard_map_is_the_shards_own_and_total_weight_can_be_global():
    call = make(CE, (4, 3, 8))
    x, arrays, specs = placed(call, BATCH, "auto")

    def step(x, arrays):
        count = across(xploss.total_weight, jax.P(("a", "b")))(call.function, **arrays)
        return jax.lax.psum(call.given(denominator=count).run(x, arrays), ("a", "b"))

    mapped = jax.shard_map(step, mesh=mesh("auto"), in_specs=specs, out_specs=jax.P())
    found = jax.jit(jax.value_and_grad(mapped))(x, arrays)
    for ours, theirs in zip(found, call.expected(), strict=True):
        assert_close(ours, theirs)


@on_devices
def test_across_refuses_what_it_would_get_wrong():
    def mapped(spec, check_vma=True):
        return jax.shard_map(
            lambda x: across(xploss.mse, spec)(x, x),
            mesh=mesh("auto"),
            in_specs=jax.P("a"),
            out_specs=jax.P(),
            check_vma=check_vma,
        )

    x = np.zeros(4, np.float32)
    for wrong in (
        mapped(jax.P("b")),
        mapped(jax.P("a"), False),
        lambda x: across(xploss.mse, jax.P("a"))(x, x),
    ):
        with pytest.raises(ValueError, match="no argument of mse varies along"):
            jax.eval_shape(wrong, x)
    with pytest.raises(ValueError, match="the arrays have at most 1 axes"):
        jax.eval_shape(mapped(jax.P(None, "a")), x)
    with pytest.raises(TypeError, match="Pass a PartitionSpec"):
        across(xploss.mse, "a")
    for wrapper in (lambda x, y: xploss.mse(x, y), jax.jit(xploss.mse)):
        with pytest.raises(TypeError, match="Pass an xploss loss or score itself"):
            across(wrapper, jax.P("a"))
