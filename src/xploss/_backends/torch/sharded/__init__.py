"""Calls on DTensors. Each device works on its own shards, and only totals travel."""

from xploss._backends.shards import places, shrunk
from xploss._backends.torch.sharded.layout import Layout
from xploss._backends.torch.sharded.shard import Shard
from xploss._core.call import ROW, Call, Values, Wanted
from xploss._core.types import Array


def _local(call: Call, operands: Values) -> tuple[Layout, Shard, Call, Values]:
    frame = call.frame
    own = {slot.name: places(operands[slot.name], slot.shape) for slot in frame.slots}
    row = frame.roles.index(ROW) if ROW in frame.roles else None
    layout = Layout(call.definition.name, operands, own, frame.shape, row)
    shard = Shard(layout.mesh, layout.cuts())
    return layout, shard, shrunk(call, layout.shards, own), layout.shards


def evaluate(call: Call, operands: Values) -> Array:
    layout, shard, call, operands = _local(call, operands)
    return layout.joined(shard.value(call, operands), call.frame.axes(call.frame.result))


def outputs(call: Call, operands: Values, wanted: Wanted) -> list[Array]:
    layout, shard, call, operands = _local(call, operands)
    spans = {slot.name: slot.span for slot in call.frame.slots}
    own = [call.frame.result] * wanted.value + [spans[name] for name in wanted.slopes]
    found = shard.outputs(call, operands, wanted)
    return [layout.joined(x, call.frame.axes(span)) for x, span in zip(found, own, strict=True)]
