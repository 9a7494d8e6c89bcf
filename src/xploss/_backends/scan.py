"""A loop over time that compilers see once, however long it is."""

from collections.abc import Callable
from typing import Any

from xploss._core.types import Array


def is_compiling(backend: Any) -> bool:
    """Whether ``torch.compile`` or ``torch.export`` is tracing."""
    return bool(backend.name == "torch" and backend.xp.compiler.is_compiling())


def scan(
    backend: Any, step: Callable[..., Array], carry: Array, *xs: Array, reverse: bool = False
) -> tuple[Array, Array]:
    """Repeat ``carry = step(carry, *x)`` along the first axis of `xs`.

    Returns the last carry, and the carry that each step was given.
    """

    def body(carry: Array, x: tuple[Array, ...]) -> tuple[Array, Array]:
        return step(carry, *x), carry

    xp = backend.xp
    if not xs[0].shape[0]:
        return carry, carry[None, ...][:0, ...]
    if backend.name == "jax":
        from jax import lax

        from xploss._backends.jax.shards import varied, varying

        carry = varied(carry, frozenset().union(*map(varying, xs)))  # inside `shard_map`
        return lax.scan(body, carry, xs, reverse=reverse)  # type: ignore[no-any-return]
    if is_compiling(backend):
        from torch._higher_order_ops.scan import scan as traced

        return traced(  # type: ignore[no-any-return]
            lambda carry, x: (step(carry, *x), carry.clone()), carry, xs, reverse=reverse
        )
    order, history = slice(None, None, -1 if reverse else 1), []
    for x in list(zip(*map(xp.unstack, xs), strict=True))[order]:
        carry, given = body(carry, x)
        history.append(given)
    return carry, xp.stack(history[order])
