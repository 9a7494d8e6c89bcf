"""Sharded arrays on the four devices of `on_devices`, as a 2 x 2 mesh with axes "a" and "b"."""

import math
import re
from functools import cache

import jax
import numpy as np

import xploss
from tests.distributed.calls import scored
from xploss.distributed import across

MODES = ("auto", "in_shardings", "explicit", "shard_map")
"""Under "in_shardings" the mesh is an Auto one too, but only `jit` is told of it."""

_COLLECTIVE = re.compile(
    r"= (.+?) (all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(?:-start)?\("
)


@cache
def mesh(mode):
    kind = jax.sharding.AxisType.Explicit if mode == "explicit" else jax.sharding.AxisType.Auto
    return jax.make_mesh((2, 2), ("a", "b"), (kind, kind))


def spec_of(way, axes):
    """`way` has the mesh axes that divide each axis. The array has the axes in `axes`."""
    return jax.P(*(way.get(axis) for axis in axes))


def placed(call, way, mode, axes=None):
    """The call's first array, its others, and their specs."""
    first = spec_of(way, axes or range(call.x.ndim))
    specs = first, {name: spec_of(way, call.axes[name]) for name in call.arrays}
    arrays = jax.tree.map(
        lambda x, spec: jax.device_put(x, jax.NamedSharding(mesh(mode), spec)),
        (call.x, call.arrays),
        specs,
    )
    return *arrays, specs


def collectives(compiled):
    """The kind and the bytes of each array that a collective gives one device, sorted."""
    return sorted(
        (kind, math.prod(map(int, filter(None, shape.split(",")))) * int(bits or 8) // 8)
        for result, kind in _COLLECTIVE.findall(compiled.as_text())
        for bits, shape in re.findall(r"[a-z]+?(\d*)\[([\d,]*)\]", result)
    )


def _result_spec(call, way, shape):
    """Of a result with `shape`. The axes that a test's call keeps are its first ones."""
    axis = call.options.get("axis")
    kept = [a for a in range(call.x.ndim) if a != axis]
    return spec_of(way, kept[1:] if "multioutput" in call.options else kept)[: len(shape)]


def compiled(call, way, mode, axes=None, by=0):
    """The program for the value and the gradient by `by`, and its arguments."""
    x, arrays, specs = placed(call, way, mode, axes)
    function = call.run
    if mode == "shard_map":
        spec, result = (
            spec_of(way, range(call.x.ndim)),
            jax.eval_shape(call.run, call.x, call.arrays),
        )
        function = jax.shard_map(
            lambda x, arrays: call.run(x, arrays, across(call.function, spec)),
            mesh=mesh(mode),
            in_specs=specs,
            out_specs=jax.tree.map(lambda r: jax.P(*_result_spec(call, way, r.shape)), result),
        )

    def step(x, arrays):
        return xploss.value_and_grad(lambda x, **a: scored(function(x, a)), by)(x, **arrays)

    if mode == "in_shardings":
        jitted = jax.jit(step, in_shardings=jax.tree.map(lambda a: a.sharding, (x, arrays)))
        x, arrays = jax.tree.map(np.asarray, (x, arrays))
    else:
        jitted = jax.jit(step)
    with jax.set_mesh(mesh(mode) if mode == "explicit" else None):
        return jitted.lower(x, arrays).compile(), (x, arrays)


def program(call, way, mode, axes=None, by=0):
    """The value and the gradient, and the collectives that give them."""
    executable, arguments = compiled(call, way, mode, axes, by)
    return jax.tree.map(np.asarray, executable(*arguments)), collectives(executable)
