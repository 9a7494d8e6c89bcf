"""Runs a call on one device's shards, and exchanges the totals that it needs."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import array_api_compat.torch
import torch

from xploss._backends import kernels
from xploss._backends.prepare import prepare
from xploss._backends.shards import Cuts, across, whole
from xploss._backends.torch import TORCH, Torch, gate
from xploss._backends.torch.fused import differentiated, unserved
from xploss._backends.torch.sharded.cuts import Shared, Summed, all_reduce
from xploss._compiler.record import record
from xploss._compiler.rounds import Round, rounds
from xploss._core.call import EVERYTHING, ROW, Call, Definition, Frame, Space, Values, Wanted
from xploss._core.engine import note
from xploss._core.linear import Job
from xploss._core.types import Array


class Shard(Torch):
    """The backend of plain tensors that are this device's part of a call divided by `cuts`.

    A result is complete on every device that has it, and so must its gradient be. The gradient of
    an operand that several devices have is the sum of theirs.
    """

    sorts_between_kernels = False

    def __init__(self, mesh: Any, cuts: Cuts) -> None:
        super().__init__(array_api_compat.torch)
        self.mesh, self.cuts = mesh, cuts

    def readable(self, array: Array) -> bool:
        return False  # an error on one device would leave the others waiting

    def _dims(self, frame: Frame, span: int) -> tuple[int, ...]:
        cuts = [self.cuts[axis] for axis in frame.axes(span)]
        return tuple(dim for cut in cuts if cut is not None for dim in cut.dims)

    def copies(self, frame: Frame) -> tuple[int, ...]:
        """The mesh dimensions that divide the call, but not its result."""
        return self._dims(frame, EVERYTHING & ~frame.result)

    def _enter(self, call: Call, operands: Values, wanted: Wanted) -> tuple[Space, Values]:
        space, values = super()._enter(call, operands, wanted)
        return across(space, call.frame, self.cuts), values

    def unchecked(self, definition: Definition, arguments: Values) -> Array:
        return self._portable(*prepare(self, definition, arguments))

    @torch.compiler.disable(reason="a compiled loop over chunks would keep all their logits")  # type: ignore[untyped-decorator]
    def linear(self, job: Job, operands: Values) -> list[Array]:
        return super().linear(job, operands)

    def _portable(self, call: Call, operands: Values) -> Array:
        result, dims = self.formula(call, operands), self.copies(call.frame)
        if not dims or not result.requires_grad:
            return result
        # Inside the formula each device has a part of every gradient, so the result is shared out.
        return Summed.apply(result / math.prod([self.mesh.shape[d] for d in dims]), self.mesh, dims)

    def _fits(self, call: Call, operands: Values, differentiable: Collection[str]) -> bool:
        """Whether `call` runs in rounds. All devices agree on this, whatever their shards."""
        undivided = call._replace(frame=whole(call.frame, self.cuts))
        reason = gate.transformation() or self.obstacle(undivided)
        reason = reason or unserved(operands, differentiable)
        if reason and not torch.compiler.is_compiling():
            note(call.definition.name, "portable", reason)
        return not reason

    def value(self, call: Call, operands: Values) -> Array:
        if not self._fits(call, operands, call.frame.dense()):
            return self._portable(call, operands)
        slopes = differentiated(operands)
        return XplossShard.apply(self, call, operands, slopes, *(operands[n] for n in slopes))

    def outputs(self, call: Call, operands: Values, wanted: Wanted) -> list[Array]:
        if set(wanted.slopes) - call.frame.dense() or not self._fits(call, operands, ()):
            return self.derived(call, operands, wanted)
        return self.in_rounds(call, operands, wanted, {})

    def in_rounds(
        self, call: Call, operands: Values, wanted: Wanted, totals: Values
    ) -> list[Array]:
        """`totals` has what an earlier run on these operands exchanged, and gains the rest."""
        frame = call.frame
        divided = sum({role for role, cut in zip(frame.roles, self.cuts, strict=True) if cut})
        *early, last = rounds(record(call, wanted), divided, frozenset(totals))
        if obstacle := self._obstacle(call, operands):
            note(call.definition.name, "portable", obstacle)
        else:
            path = kernels.DEVICES[operands[frame.slots[0].name].device.type][0]
            note(call.definition.name, path, "each device sweeps its own shard")
        for one in early:
            parts = self._run(call, operands | totals, wanted, one, obstacle)
            totals |= self._exchanged(frame, one, parts)
        return self._run(call, operands | totals, wanted, last, obstacle)

    def _run(
        self, call: Call, held: Values, wanted: Wanted, one: Round, obstacle: str
    ) -> list[Array]:
        frame = call.frame
        start = sum(self.cuts[axis].start for axis in frame.axes(ROW) if self.cuts[axis])
        held |= one.numbers(frame, whole(frame, self.cuts), start)
        slots = (
            s._replace(shape=None if s.shape is None else frame.aligned(s.span)) for s in one.slots
        )
        call = call._replace(frame=frame._replace(slots=(*frame.slots, *slots)))
        operands = {slot.name: held[slot.name] for slot in wanted.slots(call.frame)}
        # A round's reductions are this device's alone.
        if obstacle:
            return TORCH.derived(call, operands, wanted, one.recording)
        return list(
            kernels.linked(TORCH, call, wanted, operands, recording=one.recording)(operands)
        )

    def _exchanged(self, frame: Frame, one: Round, parts: Sequence[Array]) -> Values:
        """One collective for each kind of reduction."""
        batches: dict[tuple[str, int], Values] = {}
        for (name, op, over), part in zip(one.totals, parts, strict=True):
            batches.setdefault((op, over), {})[name] = part
        totals: Values = {}
        for (op, over), batch in batches.items():
            packed = torch.cat([x.reshape(-1) for x in batch.values()])
            all_reduce(packed, op, self.mesh, self._dims(frame, over))
            pieces = packed.split([x.numel() for x in batch.values()])
            totals |= {n: x.view(batch[n].shape) for n, x in zip(batch, pieces, strict=True)}
        return totals


class XplossShard(torch.autograd.Function):  # type: ignore[misc]
    """Keeps the forward pass's totals, so that most backward passes exchange nothing."""

    @staticmethod
    def forward(
        ctx: Any, shard: Shard, call: Call, operands: Values, slopes: tuple[str, ...], *_: Array
    ) -> Array:
        totals: Values = {}
        (value,) = shard.in_rounds(call, operands, Wanted(), totals)
        tensors = {name: x for name, x in operands.items() if shard.owns(x)} | totals
        ctx.save_for_backward(*tensors.values())
        numbers = {name: x for name, x in operands.items() if name not in tensors}
        ctx.state = shard, call, slopes, list(tensors), list(totals), numbers
        return value.clone() if value._is_view() else value

    @staticmethod
    def backward(ctx: Any, upstream: Array) -> tuple[Array, ...]:
        shard, call, slopes, names, exchanged, numbers = ctx.state
        operands = dict(zip(names, ctx.saved_tensors, strict=True)) | numbers
        totals = {name: operands.pop(name) for name in exchanged}
        wanted = Wanted(False, slopes, upstream=True)
        if gate.transformation() or torch.is_grad_enabled():
            upstream = Shared.apply(upstream, shard.mesh, shard.copies(call.frame))
            found = shard.derived(call, operands | {"upstream": upstream}, wanted)
        else:
            found = shard.in_rounds(call, operands | {"upstream": upstream}, wanted, totals)
        return None, None, None, None, *found
