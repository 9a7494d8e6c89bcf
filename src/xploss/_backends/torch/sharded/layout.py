"""Which axis of a call each dimension of a device mesh divides."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from xploss._backends.shards import Cuts, Places, leaders
from xploss._backends.torch.sharded.cuts import MeshCut, joined
from xploss._core.call import Values
from xploss._core.types import Array, Shape


def _mesh(function: str, operands: Values) -> Any:
    meshes = [(name, x.device_mesh) for name, x in operands.items() if isinstance(x, DTensor)]
    first, mesh = meshes[0]
    for name, other in meshes[1:]:
        if other != mesh:
            raise ValueError(
                f"{function}: {first} is on {mesh}, but {name} is on {other}. "
                "Distribute both on one mesh."
            )
    return mesh


def _moved(placement: Any, axis: int) -> Any:
    """The same division of another axis. Merging axes, and FSDP2, make strided ones."""
    if type(placement) is Shard:
        return Shard(axis)
    return type(placement)(axis, split_factor=placement.split_factor)


class Layout:
    """A call of `shape`, whose operands run along the axes in `own`.

    The axis `row` is divided only into consecutive runs that are not empty, and otherwise gathered.
    Where two operands want one mesh dimension, the one with the smaller shards is gathered.
    """

    def __init__(
        self,
        function: str,
        operands: Values,
        own: Mapping[str, Places],
        shape: Shape,
        row: int | None,
    ) -> None:
        self.mesh = mesh = _mesh(function, operands)
        self.shape = shape
        self.divisions: dict[int, Any] = {}
        """By mesh dimension: the placement, on the call's axes."""
        self.runs = [(0, n) for n in shape]
        """The start and length of this device's part of each axis, unless that is strided."""
        shortest, led = list(shape), leaders(own)
        names = [name for name in led if isinstance(operands[name], DTensor)]
        names = sorted(names, key=lambda name: -_shard_size(operands[name]))
        for dim, (count, here) in enumerate(zip(mesh.shape, mesh.get_coordinate(), strict=True)):
            for name in names if count > 1 else ():
                found = operands[name].placements[dim]
                axes = [axis for axis, at in led[name].items() if at == getattr(found, "dim", None)]
                if not axes:
                    continue
                axis = axes[0]
                last = _chunk(shortest[axis], count, count - 1)[1]
                if axis == row and not (last and type(found) is Shard):
                    continue
                self.divisions[dim], shortest[axis] = _moved(found, axis), last
                start, length = _chunk(self.runs[axis][1], count, here)
                self.runs[axis] = self.runs[axis][0] + start, length
                break
        self.shards = {name: self._local(x, own[name]) for name, x in operands.items()}

    def dims(self, axes: Sequence[int]) -> tuple[int, ...]:
        """The mesh dimensions that divide any of `axes`."""
        return tuple(dim for dim, found in self.divisions.items() if found.dim in axes)

    def placements(self, own: Places, partial: bool = False) -> tuple[Any, ...]:
        """With `partial`, the devices that have the same elements each have a term of them."""
        result = [Replicate()] * self.mesh.ndim
        for dim, found in self.divisions.items():
            if found.dim in own:
                result[dim] = _moved(found, own[found.dim])
            elif partial:
                result[dim] = Partial()
        return tuple(result)

    def cuts(self) -> Cuts:
        return tuple(
            MeshCut(self.mesh, dims, self.placements({axis: axis}), n, self.runs[axis][0])
            if (dims := self.dims([axis]))
            else None
            for axis, n in enumerate(self.shape)
        )

    def _local(self, x: Array, own: Places) -> Array:
        """This device's shard. A plain tensor counts as a whole one that every device has.

        Where `x` is not divided and the call is, each device finds a part of its gradient.
        """
        if not isinstance(x, torch.Tensor):
            return x
        if not isinstance(x, DTensor):
            x = DTensor.from_local(x, self.mesh, [Replicate()] * self.mesh.ndim)
        if x.placements != (wanted := self.placements(own)):
            x = x.redistribute(self.mesh, wanted)
        x = x.to_local(grad_placements=self.placements(own, partial=True))
        if type(x).__name__ == "AsyncCollectiveTensor":  # a kernel cannot wait for it
            return _Arrived.apply(x)
        return x

    def joined(self, x: Array, axes: Sequence[int]) -> Array:
        """The DTensor whose first axes are these of the call, given this device's shard."""
        placements = self.placements({axis: at for at, axis in enumerate(axes)})
        shape = (*(self.shape[axis] for axis in axes), *x.shape[len(axes) :])
        return joined(x, self.mesh, placements, shape)


def _shard_size(x: Array) -> Any:
    """On average, so that all devices agree."""
    counts = [
        n for n, p in zip(x.device_mesh.shape, x.placements, strict=True) if hasattr(p, "dim")
    ]
    return x.numel() // math.prod(counts)


def _chunk(size: int, count: int, index: int) -> tuple[int, int]:
    """The start and length of a piece of ``torch.chunk``, which is how `Shard` divides."""
    step = -(-size // count)
    start = min(size, step * index)
    return start, min(size, start + step) - start


class _Arrived(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Array) -> Array:
        return x.wait().detach()

    @staticmethod
    def backward(ctx: Any, upstream: Array) -> Array:
        return upstream
