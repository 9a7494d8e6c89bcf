"""Calls on DTensors. Each device works on its own shards, and only totals travel."""

from xploss._backends.base import Backend
from xploss._backends.per_shard import Work
from xploss._backends.shards import places, shrunk
from xploss._backends.torch.sharded.cuts import Summed
from xploss._backends.torch.sharded.layout import Layout
from xploss._backends.torch.sharded.shard import Shard
from xploss._compiler.record import record
from xploss._core.call import ROW, Call, Values, Wanted
from xploss._core.types import Array


def _local(call: Call, operands: Values) -> tuple[Layout, Shard, Call, Values]:
    frame = call.frame
    own = places(call, operands)
    row = frame.roles.index(ROW) if ROW in frame.roles else None
    layout = Layout(call.definition.name, operands, own, frame.shape, row)
    shard = Shard(layout.mesh, layout.cuts())
    return layout, shard, shrunk(call, layout.shards, own), layout.shards


def evaluate(call: Call, operands: Values) -> Array:
    layout, shard, call, operands = _local(call, operands)
    return layout.joined(shard.value(call, operands), call.frame.axes(call.frame.result))


def outputs(call: Call, operands: Values, wanted: Wanted) -> list[Array]:
    layout, shard, call, operands = _local(call, operands)
    found = zip(shard.outputs(call, operands, wanted), record(call, wanted).outputs, strict=True)
    return [layout.joined(x, call.frame.axes(output.span)) for x, output in found]


def per_shard(backend: Backend, work: Work, operands: Values) -> list[Array]:
    axes = list(range(row := len(work.entries)))
    layout = Layout(
        work.name, operands, work.own(operands), (*work.entries, work.classes or 1), row
    )
    cut = layout.cuts()[row]
    found = work.run(
        backend if cut is None else Shard(layout.mesh, (None, cut)), layout.shards, cut
    )
    if work.total:
        return [layout.joined(Summed.apply(x, layout.mesh, layout.dims(axes)), ()) for x in found]
    return [layout.joined(x, axes) for x in found]
