"""Linear losses in JAX: a scan over chunks of tokens.

A scan would keep every chunk's logits for its backward pass. Per-token outputs recompute them
there instead. A total needs no backward pass: its rule finds the gradients during the scan.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from xploss._backends.base import Backend
from xploss._backends.jax.rule import with_rule
from xploss._backends.jax.shards import varied, varying
from xploss._backends.linear.portable import chunk_outputs, split
from xploss._core.call import Values
from xploss._core.linear import HEAD_OPERANDS, Job
from xploss._core.types import Array

_LOGIT_BYTES = 8
"""XLA holds about two float32 arrays for a chunk's logits."""


def _typed(job: Job, *parts: Values) -> tuple[frozenset[str], list[Values]]:
    """Inside ``shard_map``: the mesh axes that the outputs vary along, and operands to match.

    A loop needs the types to agree, and each gradient is then summed across devices just once.
    """
    every = frozenset().union(*(varying(x) for part in parts for x in part.values()))
    outer = every.difference(() if job.cut is None else job.cut.names)
    return outer, [
        {name: varied(x, every if name in HEAD_OPERANDS else outer) for name, x in part.items()}
        for part in parts
    ]


def run(backend: Backend, job: Job, operands: Values) -> list[Array]:
    outer, (tokens, shared) = _typed(job, *split(backend, job, operands))
    count = tokens["hidden"].shape[0]
    size = job.chunk(operands, count, _LOGIT_BYTES, backend.on_cpu(tokens["hidden"]))
    step = partial(chunk_outputs, backend, job)
    if count <= size:
        return step(tokens, shared)

    # With the kept tokens first, whole chunks can be skipped. But sorting would gather tokens that
    # are sharded, and those keep every device busy only if each chunk takes some from all over.
    local, order = backend.gathers(tokens["hidden"]), None
    if "mask" in tokens and local:
        order = jnp.argsort(~tokens["mask"], stable=True)
        tokens = {name: x.at[order].get(unique_indices=True) for name, x in tokens.items()}
    padding = -count % size
    if padding:
        tokens.setdefault("mask", varied(jnp.ones(count, bool), outer))

    def cut(x: Array) -> Array:
        x = jnp.pad(x, [(0, padding)] + [(0, 0)] * (x.ndim - 1))
        if local:
            return x.reshape(-1, size, *x.shape[1:])
        return x.reshape(size, -1, *x.shape[1:]).swapaxes(0, 1)

    chunks = {name: cut(x) for name, x in tokens.items()}
    skips = local and "mask" in chunks
    if job.total:
        return [_total(step, chunks, shared, skips, outer)]

    def outputs(chunk: Values) -> list[Array]:
        shapes = jax.eval_shape(step, chunk, shared)
        blank = [jnp.full(s.shape, 0 if s.dtype.kind == "f" else -1, s.dtype) for s in shapes]
        blank = [varied(x, outer) for x in blank]
        return list(_unless_dropped(skips, chunk, lambda: step(chunk, shared), blank))

    stacked = jax.lax.map(jax.checkpoint(outputs), chunks)
    flat = [(x if local else x.T).reshape(-1)[:count] for x in stacked]
    if order is None:
        return flat
    return [jnp.zeros_like(x).at[order].set(x, unique_indices=True) for x in flat]


def _unless_dropped(skips: bool, chunk: Values, compute: Callable[[], Any], otherwise: Any) -> Any:
    return jax.lax.cond(chunk["mask"].any(), compute, lambda: otherwise) if skips else compute()


def _total(
    step: Callable[[Values, Values], list[Array]],
    chunks: Values,
    shared: Values,
    skips: bool,
    outer: frozenset[str],
) -> Array:
    def scan(values: Values, by: tuple[str, ...]) -> tuple[Array, Values]:
        """The total, and its gradient by the operands named in `by`."""
        common = {name: values[name] for name in shared}

        def body(sums: Values, chunk: Values) -> tuple[Values, tuple[Array, Values]]:
            def loss(moving: Values) -> Array:
                given = chunk | common | moving
                return step({n: given[n] for n in chunk}, {n: given[n] for n in common})[0]

            def compute() -> tuple[Values, tuple[Array, Values]]:
                value, slopes = jax.value_and_grad(loss)({n: (chunk | common)[n] for n in by})
                return {n: x + slopes.pop(n) for n, x in sums.items()}, (value, slopes)

            blank = {name: jnp.zeros_like(chunk[name]) for name in by if name in chunk}
            zero = varied(jnp.zeros((), common["projection"].dtype), outer)
            return _unless_dropped(skips, chunk, compute, (sums, (zero, blank)))  # type: ignore[no-any-return]

        sums = {name: jnp.zeros_like(common[name]) for name in by if name in common}
        sums, (parts, stacked) = jax.lax.scan(body, sums, {name: values[name] for name in chunks})
        return parts.sum(), sums | stacked

    def rule(values: Values, tangents: Values) -> tuple[Array, Array]:
        value, slopes = scan(values, tuple(tangents))
        terms = (slopes[n].astype(value.dtype) * x.astype(value.dtype) for n, x in tangents.items())
        sums = (jax.lax.psum(term.sum(), tuple(sorted(varying(term) - outer))) for term in terms)
        return value, sum(sums, jnp.zeros_like(value))

    return with_rule(lambda values: scan(values, ())[0], rule)(chunks | shared)
