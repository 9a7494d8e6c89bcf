"""Arrays whose types say how they are sharded, taken into ``shard_map``.

On an Explicit mesh JAX refuses to sort or to cut into chunks along a sharded axis.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from xploss._backends.jax.shards import Spec, normalised
from xploss._backends.shards import Places, leaders
from xploss._core.call import Values


def is_sharded(operands: Values) -> bool:
    return any(any(jax.typeof(x).sharding.spec) for x in operands.values())


def mesh_of(operands: Values) -> Any:
    meshes = (jax.typeof(x).sharding.mesh for x in operands.values())
    return next(mesh for mesh in meshes if not mesh.empty)


def spec_of(operands: Values, own: Mapping[str, Places], rank: int) -> Spec:
    """Where two operands want one mesh axis, the one with the smaller shards is gathered."""
    types, led = {name: jax.typeof(x) for name, x in operands.items()}, leaders(own)
    sizes = {name: math.prod(t.sharding.shard_shape(t.shape)) for name, t in types.items()}
    found: dict[str, int] = {}
    for operand in sorted(led, key=lambda name: -sizes[name]):
        spec = normalised(types[operand].sharding.spec)
        for axis, at in led[operand].items():
            found |= {name: axis for name in spec[at] if name not in found}
    return tuple(tuple(name for name in found if found[name] == axis) for axis in range(rank))


def mapped(
    function: Callable[[Values], Any],
    operands: Values,
    own: Mapping[str, Places],
    spec: Spec,
    result: Sequence[int],
) -> Any:
    """`function` of the shards that `spec` gives. Its results start with the axes in `result`."""
    mesh, specs = mesh_of(operands), {}
    for name, x in operands.items():
        divisions = {at: spec[axis] for axis, at in own[name].items()}
        specs[name] = jax.P(*(divisions.get(at) or None for at in range(jnp.ndim(x))))
    on_shards = jax.shard_map(
        function,
        mesh=mesh,
        in_specs=(specs,),
        out_specs=jax.P(*(spec[axis] or None for axis in result)),
        axis_names=frozenset(mesh.explicit_axes),
    )
    shardings = {name: jax.NamedSharding(mesh, spec) for name, spec in specs.items()}
    # Under `jit` the arrays supply the mesh's devices, so that none needs to be set.
    return jax.jit(lambda arrays: on_shards(jax.reshard(arrays, shardings)))(operands)
