"""A linear loss in differentiable array operations, one chunk at a time."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from xploss._core.call import Values
from xploss._core.linear import PER_TOKEN, Job, heads, row_arguments
from xploss._core.types import Array

if TYPE_CHECKING:
    from xploss._backends.base import Backend


def split(backend: Backend, job: Job, operands: Values) -> tuple[Values, Values]:
    """The operands that are cut into chunks, and those that the chunks share.

    Shared floats are widened, so that autodiff adds their gradients up in full precision.
    """
    xp = backend.xp
    tokens = {name: x for name, x in operands.items() if name in PER_TOKEN}
    shared = {name: x for name, x in operands.items() if name not in PER_TOKEN}
    for name, x in shared.items():
        if backend.owns(x) and "float" in backend.dtype_name(x):
            shared[name] = xp.astype(x, getattr(xp, job.dtype), copy=False)
    return tokens, shared


def _exactly(backend: Backend, x: Array) -> Any:
    """A context in which the library does not narrow a product's operands of its own accord."""
    if backend.name == "jax":
        import jax

        return jax.default_matmul_precision("highest")
    if backend.name == "torch" and not x.is_meta:
        return backend.xp.autocast(x.device.type, enabled=False)
    return nullcontext()


def chunk_outputs(backend: Backend, job: Job, tokens: Values, shared: Values) -> list[Array]:
    xp, operands, row = backend.xp, tokens | shared, job.row
    product, mask = getattr(xp, job.product), operands.get("mask")
    logits = {}
    for role, (hidden, projection, bias) in heads(operands).items():
        x = operands[hidden] if mask is None else xp.where(mask[:, None], operands[hidden], 0)
        x, matrix = (xp.astype(a, product, copy=False) for a in (x, operands[projection]))
        with _exactly(backend, x) if row.exact else nullcontext():
            logits[role] = x @ matrix.T + operands[bias] if bias in operands else x @ matrix.T
    arguments = row_arguments(operands, logits)
    if job.total:
        return [backend.unchecked(row.definition, {**arguments, "reduction": "sum"})]
    outputs = [
        backend.unchecked(row.definition, {**arguments, factor: 1.0, "reduction": "none"})
        for factor in row.factors
    ]
    if row.predicts:
        outputs.append(likeliest(backend, job, logits["prediction"], mask))
    return outputs


def likeliest(backend: Backend, job: Job, logits: Array, mask: Array | None) -> Array:
    """The first class with each row's largest logit, or -1 for a dropped row."""
    xp, cut, logits = backend.xp, job.cut, backend.detach(logits)
    best = xp.argmax(logits, axis=1)
    if cut is not None:
        top = xp.astype(xp.max(logits, axis=1), getattr(xp, job.dtype))
        best = xp.where(top < cut.combine("max", top), cut.size, best + cut.start)
        best = -cut.combine("max", -best)
    return best if mask is None else xp.where(mask, best, -1)


def run(backend: Backend, job: Job, operands: Values) -> list[Array]:
    tokens, shared = split(backend, job, operands)
    count = tokens["hidden"].shape[0]
    size = job.chunk(operands, count, 16, backend.on_cpu(tokens["hidden"]))
    step = backend.recomputed(partial(chunk_outputs, backend, job))
    parts = [
        step({name: x[start : min(start + size, count), ...] for name, x in tokens.items()}, shared)
        for start in range(0, max(count, 1), size)
    ]
    if job.total:
        return [backend.sum(backend.xp.stack([part[0] for part in parts]), (0,))]
    return [backend.xp.concat(list(pieces)) for pieces in zip(*parts, strict=True)]
