"""Evaluates a graph in the order that suits XLA's CPU backend.

That backend writes out each array that is summed or shared, runs independent work side by
side, and maps fresh pages for all of it on every call. For large inputs the page faults cost
more than the arithmetic. So each sum here recomputes its terms and waits for the sum before,
which lets them all borrow the gradient's buffer in turn.
"""

import math

import jax
import jax.numpy as jnp

from xploss._backends.jax.shards import is_alone
from xploss._compiler.graph import ARITHMETIC, REDUCTIONS, Node, apply, ordered, rewrite, where
from xploss._compiler.interpret import interpret
from xploss._core.call import ROW, Frame, Space, Values
from xploss._core.types import Array

_LARGE = 1 << 22
_WORTH_SCATTERING = 64


def suits(frame: Frame, values: Values) -> bool:
    """On shards, waiting for a sum would take a collective, and a scatter would gather."""
    large = jax.default_backend() == "cpu" and math.prod(frame.shape) >= _LARGE
    return large and all(map(is_alone, values.values()))


def evaluate(frame: Frame, roots: list[Node], space: Space, values: Values) -> list[Array]:
    everything = next(iter(space.slots.values())).span
    nodes = ordered(roots)

    def small(node: Node) -> bool:
        return node.span != everything

    def written(node: Node) -> bool:
        """XLA sums plain arithmetic on the inputs as it goes, and writes anything else out."""
        return any(
            below.span != 0 if small(below) else below.op not in (*ARITHMETIC, "input")
            for below in ordered([node], small)
        )

    terms = [node.args[0] for node in nodes if node.op in REDUCTIONS and not small(node.args[0])]
    if ROW in frame.roles and [term.op for term in terms if written(term)] == ["exp"]:
        # The gradient can overwrite that one array.
        long_rows = frame.roles[-1] == ROW and frame.shape[-1] >= _WORTH_SCATTERING
        return (_with_scatters if long_rows else interpret)(roots, space, values)

    known: dict[Node, Array] = {}
    never = jnp.asarray(False)
    for node in filter(small, nodes):
        own = known
        if node.op in REDUCTIONS and not small(node.args[0]):
            values = jax.lax.optimization_barrier(values)  # hides that the work was done before
            (term,) = interpret([node.args[0]], space, values, known)
            seal = node.op == "sum" and written(node.args[0])
            own = known | {node.args[0]: _after(never, term) if seal else term}
        (known[node],) = interpret([node], space, values, own)
        if own is not known:
            never = never | jnp.any(known[node] < -math.inf)
    # A factor that the gradient shared with a sum would be broadcast into memory for both.
    known |= {n: _after(never, x) for n, x in known.items() if n.op == "mul" and n not in {*roots}}
    results = interpret(roots, space, jax.lax.optimization_barrier(values), known)
    return [x if small(root) else _after(never, x) for root, x in zip(roots, results, strict=True)]


def _with_scatters(roots: list[Node], space: Space, values: Values) -> list[Array]:
    """Writes each row's labelled element afterwards, which keeps comparisons out of the loops."""

    def is_put(node: Node) -> bool:
        return node.op == "where" and node.args[0].op == "one_hot" and not node.args[1].span & ROW

    def outwards(node: Node, args: list[Node]) -> Node | None:
        if node.op == "exp" and is_put(args[0]):
            return where(args[0].args[0], *(apply("exp", x) for x in args[0].args[1:]))
        if node.op == "where" and is_put(args[1]) and not (args[0].span | args[2].span) & ROW:
            return where(args[1].args[0], *(where(args[0], x, args[2]) for x in args[1].args[1:]))
        return None

    roots = rewrite(roots, outwards)
    known: dict[Node, Array] = {}
    for node in filter(is_put, ordered(roots)):
        label, new, x = interpret([*node.args[0].args, *node.args[1:]], space, values, known)
        known[node] = jnp.put_along_axis(x, label, new, -1, inplace=False)
    return interpret(roots, space, values, known)


def _after(never: Array, x: Array) -> Array:
    """`x` as one fused loop, which starts once `never` is known."""
    info = jnp.finfo(x.dtype)
    return jax.lax.reduce_precision(jnp.where(never, 0.0, x), info.nexp, info.nmant)
