"""CTC divides by sequence. Losses on pairs of embeddings take them all to each device."""

import numpy as np
import pytest

import xploss
from tests.distributed.calls import Call, assert_close
from tests.distributed.workers import on_devices, on_ranks
from xploss.distributed import across

RNG = np.random.default_rng(0)
_CTC = {
    "target": RNG.integers(1, 4, (4, 2)),
    "lengths": np.array([6, 5, 4, 6]),
    "mask": np.array([True, True, False, False]),
}
CALLS = {
    "ctc": Call(
        xploss.ctc,
        RNG.normal(size=(4, 6, 4)),
        _CTC,
        {"per_label": True},
        {"target": (0, None), "lengths": (0,), "mask": (0,)},
    ),
    "ntxent": Call(
        xploss.ntxent, RNG.normal(size=(8, 4)), {"target": np.arange(8) % 3}, {}, {"target": (0,)}
    ),
}


@pytest.mark.torch
@pytest.mark.parametrize("name", CALLS)
@on_ranks
def test_dtensors(name):
    from tests.distributed.meshes import arguments, whole

    call = CALLS[name]
    for way in [(0,), (0, 1)]:
        x, arrays = arguments(call, way)
        with xploss.engine("portable"):
            found = call.run(x, arrays, xploss.value_and_grad(call.function))
            total = xploss.total_weight(call.function, arrays["target"])
            assert_close(whole(total), xploss.total_weight(call.function, call.arrays["target"]))
        for ours, theirs in zip([whole(a) for a in found], call.expected(), strict=True):
            assert_close(ours, theirs)


@pytest.mark.jax
@pytest.mark.exhaustive
@pytest.mark.parametrize("mode", ["auto", "in_shardings", "explicit", "shard_map"])
@pytest.mark.parametrize("name", CALLS)
@on_devices
def test_jax_meshes(name, mode):
    from tests.distributed.shardings import program

    call, way = CALLS[name], {0: ("a", "b")}
    if (name, mode) == ("ntxent", "shard_map"):
        with pytest.raises(ValueError, match="ntxent needs all of that axis on each device"):
            program(call, way, mode)
        return
    found, collectives = program(call, way, mode)
    for ours, theirs in zip(found, call.expected(), strict=True):
        assert_close(ours, theirs)
    assert name != "ctc" or all(size <= 4 for _, size in collectives), collectives


@pytest.mark.jax
@on_devices
def test_across_refuses_to_divide_frames():
    import jax

    from tests.distributed.shardings import mesh

    call, spec = CALLS["ctc"], jax.P(None, "a")
    mapped = jax.shard_map(
        lambda x: across(xploss.ctc, spec)(x, call.arrays["target"]),
        mesh=mesh("auto"),
        in_specs=spec,
        out_specs=jax.P(),
    )
    with pytest.raises(ValueError, match="'a' divides axis 1, but ctc needs all of that axis"):
        jax.eval_shape(mapped, call.x)
