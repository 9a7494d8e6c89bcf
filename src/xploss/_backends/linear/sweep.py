"""A linear loss and its gradients in one sweep over the tokens, for arrays that can be written.

Each chunk takes three matrix products. The first fills a buffer with logits, the row kernel
turns them into their own gradient in place, and the other two carry that back.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from xploss._backends.linear.portable import likeliest
from xploss._backends.recall import recalled
from xploss._core.call import Values, Wanted
from xploss._core.linear import PER_TOKEN, Job, heads, row_arguments
from xploss._core.types import Array, Shape

_HEADROOM = 1024.0
"""The largest gradient of a float16 logit, give or take. Small probabilities need the range."""


class Products(Protocol):
    """What a sweep needs beyond a `Backend`."""

    def empty(self, shape: Shape, dtype: str, like: Array) -> Array: ...

    def project(self, x: Array, matrix: Array, bias: Array | None, out: Array) -> None:
        """``out = x @ matrix.T + bias``."""

    def add_product(self, total: Array, a: Array, b: Array, first: bool) -> None:
        """``total += a @ b``, in the precision of `total`, which holds nothing yet if `first`."""

    def kept(self, mask: Array) -> Array | None:
        """The positions where `mask` is true, or None if they cannot be read now."""


class Sweep:
    """Runs `job` once.

    For a total, or with `factors`, each token's scale for each output, the result is the
    scaled sum, and `gradients` has its gradient by each head operand named in `by`. Those
    that add up over the chunks are in the job's dtype. Without, it is the outputs themselves.
    """

    def __init__(
        self,
        backend: Any,
        products: Products,
        job: Job,
        operands: Values,
        factors: Values | None = None,
        by: Sequence[str] = (),
    ) -> None:
        self.backend, self.products, self.job, self.by = backend, products, job, by
        self.xp, self.like = backend.xp, operands["hidden"]
        self.operands = dict(operands)
        if job.total:
            factors = {"weight": operands["weight"]} if "weight" in operands else {}
        self.heads, count = heads(operands), self.like.shape[0]
        for _, projection, bias in self.heads.values():
            for name in {projection, bias} & operands.keys():
                self.operands[name] = self._cast(operands[name], job.product)

        self.scale = self._scale(factors) if by and factors is not None else None
        if factors is not None and self.scale is not None:
            ones = self.xp.ones_like(self.like[:, 0], dtype=getattr(self.xp, job.dtype))
            factors = {name: x * self.scale for name, x in (factors or {"weight": ones}).items()}
        self.per_token = {name: x for name, x in operands.items() if name in PER_TOKEN}
        self.per_token |= factors or {}
        self.sums = factors is not None

        self.order = products.kept(operands["mask"]) if "mask" in operands else None
        if self.order is not None:
            del self.per_token["mask"], self.operands["mask"]
        kept = count if self.order is None else self.order.shape[0]
        self.order = None if kept == count else self.order
        self.gradients = {name: self._gradient(name, operands[name], kept) for name in by}
        self.outputs = self._blank_outputs(count)
        self._run(kept)

    def _cast(self, x: Array, dtype: str) -> Array:
        return self.xp.astype(x, getattr(self.xp, dtype), copy=False)

    def _scale(self, factors: Values) -> Array | None:
        """For float16, a factor that lifts the logits' gradient well clear of the subnormals."""
        if self.job.product != "float16" or not self.like.shape[0]:
            return None
        xp, mask = self.xp, self.operands.get("mask")
        peak = xp.ones((), dtype=xp.float32, device=self.backend.device(self.like))
        sizes = [xp.abs(x if mask is None else xp.where(mask, x, 0)) for x in factors.values()]
        if sizes:
            peak = peak * xp.max(xp.stack(sizes))
        if "class_weight" in self.operands:
            peak = peak * xp.max(self.operands["class_weight"])
            peak = peak if self.job.cut is None else self.job.cut.combine("max", peak)
        return _HEADROOM / xp.where(peak > 0, peak, 1.0)

    def _gradient(self, name: str, x: Array, kept: int) -> Array:
        narrow = name in PER_TOKEN and self.scale is None
        gradient = self.products.empty(x.shape, self.job.product if narrow else self.job.dtype, x)
        if not kept or x.ndim == 1 or (name in PER_TOKEN and self.order is not None):
            gradient[...] = 0
        return gradient

    def _blank_outputs(self, count: int) -> list[Array]:
        xp, row = self.xp, self.job.row
        options = {"dtype": getattr(xp, self.job.dtype), "device": self.backend.device(self.like)}
        if self.sums:
            return [xp.zeros((), **options)]
        outputs = [xp.zeros((count,), **options) for _ in row.factors]
        if row.predicts:
            outputs.append(xp.full((count,), -1, dtype=xp.int64, device=options["device"]))
        return outputs

    def _run(self, kept: int) -> None:
        job, classes = self.job, self.operands["projection"].shape[0]
        width = self.operands["projection"].dtype.itemsize
        size = job.chunk(self.operands, kept, width, self.backend.on_cpu(self.like))
        # Rows that start on 64-byte boundaries keep the products fast for any class count.
        buffers = {
            role: self.products.empty((size, -(-classes // 32) * 32), job.product, self.like)
            for role in self.heads
        }
        parts = []
        for start in range(0, kept, size):
            rows = slice(start, min(start + size, kept))
            logits = {role: x[: rows.stop - start, :classes] for role, x in buffers.items()}
            parts += self._chunk(
                rows if self.order is None else self.order[rows], logits, not start
            )
        if parts:
            self.outputs = [self.backend.sum(self.xp.stack(parts), (0,))]
        if self.scale is not None:
            self.outputs = [self.outputs[0] / self.scale]
            for gradient in self.gradients.values():
                gradient /= self.scale

    def _chunk(self, where: Any, logits: Values, first: bool) -> list[Array]:
        """Process the tokens at `where`, and return their sum if that is wanted."""
        xp, row = self.xp, self.job.row
        operands = self.operands | {name: x[where] for name, x in self.per_token.items()}
        mask = operands.get("mask")
        for role, (hidden, projection, bias) in self.heads.items():
            x = self._cast(operands[hidden], self.job.product)
            operands[hidden] = x = x if mask is None else xp.where(mask[:, None], x, 0)
            self.products.project(x, operands[projection], operands.get(bias), logits[role])
        arguments = row_arguments(operands, logits)

        def evaluate(wanted: Wanted, **keywords: Any) -> list[Array]:
            call, prepared = recalled(self.backend, row.definition, arguments | keywords)
            return list(self.backend.outputs(call, prepared, wanted))

        if not self.sums:
            for output, factor in zip(self.outputs, row.factors, strict=False):
                (output[where],) = evaluate(Wanted(), reduction="none", **{factor: 1.0})
            if row.predicts:
                best = likeliest(self.backend, self.job, logits["prediction"], mask)
                self.outputs[-1][where] = best
            return []

        roles = tuple(role for role, names in self.heads.items() if set(names) & set(self.by))
        total, *slopes = evaluate(Wanted(slopes=roles, in_place=True), reduction="sum")
        for role, slope in zip(roles, slopes, strict=True):
            hidden, projection, bias = self.heads[role]
            if hidden in self.by:
                gradient = self.gradients[hidden]
                gradient[where] = xp.astype(
                    slope @ operands[projection], gradient.dtype, copy=False
                )
            if projection in self.by:
                self.products.add_product(
                    self.gradients[projection], slope.T, operands[hidden], first
                )
            if bias in self.by:
                self.gradients[bias] += xp.sum(slope, axis=0, dtype=self.gradients[bias].dtype)
        return [total]
