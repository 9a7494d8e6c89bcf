"""Arrays whose types say how they are sharded, taken into ``shard_map``.

On an Explicit mesh JAX refuses to sort or to cut into chunks along a sharded axis.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from xploss._backends.jax.shards import Spec, normalised
from xploss._backends.shards import Places
from xploss._core.call import Values


def spec_of(operands: Values, leaders: Mapping[str, Places], rank: int) -> Spec:
    """Each mesh axis goes to the first of `leaders` that it divides. () if it divides none."""
    found: dict[str, int] = {}
    for operand, own in leaders.items():
        spec = normalised(jax.typeof(operands[operand]).sharding.spec)
        for axis, at in own.items():
            found |= {name: axis for name in spec[at] if name not in found}
    return tuple(tuple(n for n in found if found[n] == a) for a in range(rank)) if found else ()


def mapped(
    function: Callable[[Values], Any],
    operands: Values,
    own: Mapping[str, Places],
    spec: Spec,
    result: Sequence[int],
) -> Any:
    """`function` of the shards that `spec` gives. What it returns has the axes in `result`."""
    operands = {name: jnp.asarray(x) for name, x in operands.items()}
    meshes = (jax.typeof(x).sharding.mesh for x in operands.values())
    mesh = next(mesh for mesh in meshes if not mesh.empty)
    specs = {}
    for name, x in operands.items():
        divisions = {at: spec[axis] for axis, at in own[name].items()}
        specs[name] = jax.P(*(divisions.get(at) or None for at in range(x.ndim)))
    placed = {n: jax.reshard(x, jax.NamedSharding(mesh, specs[n])) for n, x in operands.items()}
    return jax.shard_map(
        function,
        mesh=mesh,
        in_specs=(specs,),
        out_specs=jax.P(*(spec[axis] or None for axis in result)),
        axis_names=frozenset(mesh.explicit_axes),
    )(placed)
