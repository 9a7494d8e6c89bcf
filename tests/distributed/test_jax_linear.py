"""Linear losses on JAX meshes never gather logits, and keep to their chunks."""

from itertools import product

import numpy as np
import pytest

import xploss
from tests.distributed.calls import LINEAR, assert_close, make_linear, sampled, scored
from tests.distributed.workers import on_devices

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.jax

from tests.distributed.shardings import MODES, collectives, compiled, mesh, placed, program  # noqa: E402

CE = xploss.linear_cross_entropy
HIDDEN, BY = (0, 1, None), (0, "projection", "bias")
TOKENS, CLASSES, BOTH = {0: ("a", "b")}, {2: ("a", "b")}, {0: "a", 2: "b"}


def expected(call):
    """From the logits, on one device."""

    def step(x, **arrays):
        return scored(call.given(memory_budget=None).run(x, arrays))

    return jax.jit(xploss.value_and_grad(step, BY))(call.x, **call.arrays)


def check(call, way, mode):
    found, exchanged = program(call, way, mode, HIDDEN, BY)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected(call))), strict=True):
        assert_close(ours, np.asarray(theirs))
    return exchanged


@sampled("case,mode", [*product(LINEAR, MODES)], ("plain", "auto"), ("stats", "shard_map"))
@on_devices
def test_tokens_and_classes_may_both_be_divided(case, mode):
    function, options = LINEAR[case]
    exchanged = check(make_linear(function, memory_budget=768, **options), BOTH, mode)
    # An Auto mesh finds each token's likeliest class by gathering one candidate from each device.
    assert all(kind == "all-reduce" or (case == "stats" and n <= 64) for kind, n in exchanged)


@pytest.mark.exhaustive
@pytest.mark.parametrize("way", [TOKENS, CLASSES, {1: "a", 2: "b"}], ids=str)
@pytest.mark.parametrize("mode", MODES)
@on_devices
def test_other_divisions_with_a_ragged_last_chunk(mode, way):
    check(make_linear(CE, (4, 14), memory_budget=500), way, mode)


@sampled("mode", MODES, "explicit")
@on_devices
def test_traffic_does_not_grow_with_the_classes_and_memory_stays_below_the_logits(mode):
    def measured(classes):
        call = make_linear(CE, (64, 16), classes, memory_budget=32 * classes)
        executable, _ = compiled(call, CLASSES, mode, HIDDEN, BY)
        return collectives(executable), executable.memory_analysis().temp_size_in_bytes

    (few, _), (many, memory) = measured(64), measured(4096)
    assert few == many
    assert {kind for kind, _ in few} == {"all-reduce"}
    assert memory < 0.2 * (64 * 16 * 4096 // 4 * 4)


@on_devices
def test_a_bare_call_in_shard_map_is_the_shards_own():
    call = make_linear(CE, memory_budget=300, reduction="sum")
    x, arrays, specs = placed(call, TOKENS, "auto", HIDDEN)

    def step(x, arrays):
        total = lambda x, **arrays: jax.lax.psum(call.run(x, arrays), ("a", "b"))  # noqa: E731
        return xploss.value_and_grad(total, BY)(x, **arrays)

    results = jax.P(), (specs[0], jax.P(), jax.P())
    found = jax.jit(jax.shard_map(step, mesh=mesh("auto"), in_specs=specs, out_specs=results))(
        x, arrays
    )
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected(call))), strict=True):
        assert_close(ours, np.asarray(theirs))


@pytest.mark.exhaustive
@on_devices
def test_an_eager_call_on_an_explicit_mesh_whose_one_axis_divides_tokens_and_classes():
    call = make_linear(CE, classes=64, memory_budget=768)
    x, arrays, _ = placed(call, {0: "a", 2: "a"}, "explicit", HIDDEN)
    assert_close(call.run(x, arrays), call.run(call.x, call.arrays))
