"""The collectives along one divided axis."""

import math
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Replicate

from xploss._core.types import Array, Shape
from xploss._kernels.layout import dense_strides


def all_reduce(x: Array, op: str, mesh: Any, dims: tuple[int, ...]) -> Array:
    """Combines `x` in place, over the devices along the mesh's `dims`."""
    for dim in dims:
        kind = dist.ReduceOp.SUM if op == "sum" else dist.ReduceOp.MAX
        dist.all_reduce(x, kind, mesh.get_group(dim))
    return x


def joined(x: Array, mesh: Any, placements: Any, shape: Shape) -> Array:
    """The DTensor of `shape` that has `x` as this device's shard."""
    if not shape:
        return DTensor.from_local(x, mesh, placements)
    order = [axis for axis, _ in sorted(enumerate(x.stride()), key=lambda pair: -pair[1])]
    strides = dense_strides(shape, range(len(shape)) if x.is_contiguous() else order)
    return DTensor.from_local(x, mesh, placements, shape=torch.Size(shape), stride=strides)


class Summed(torch.autograd.Function):  # type: ignore[misc]
    """From each device's part to the total, whose gradient each of them has in full."""

    @staticmethod
    def forward(ctx: Any, x: Array, mesh: Any, dims: tuple[int, ...]) -> Array:
        ctx.mesh, ctx.dims = mesh, dims
        return all_reduce(x.clone(memory_format=torch.contiguous_format), "sum", mesh, dims)

    @staticmethod
    def backward(ctx: Any, upstream: Array) -> tuple[Array, None, None]:
        return Shared.apply(upstream, ctx.mesh, ctx.dims), None, None


class Shared(torch.autograd.Function):  # type: ignore[misc]
    """From a value that all devices have to copies, each of which gets part of its gradient."""

    @staticmethod
    def forward(ctx: Any, x: Array, mesh: Any, dims: tuple[int, ...]) -> Array:
        ctx.mesh, ctx.dims = mesh, dims
        return x.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Array) -> tuple[Array, None, None]:
        return Summed.apply(upstream, ctx.mesh, ctx.dims), None, None


class MeshCut(NamedTuple):
    """`xploss._backends.shards.Cut`. The mesh's `dims` divide the axis, as `placements` say."""

    mesh: Any
    dims: tuple[int, ...]
    placements: tuple[Any, ...]
    size: int
    start: int

    @property
    def length(self) -> int:
        return -(-self.size // int(math.prod(self.mesh.shape[dim] for dim in self.dims)))

    def combine(self, op: str, x: Array) -> Array:
        if op == "max":
            own = x.clone(memory_format=torch.contiguous_format)
            return all_reduce(own, op, self.mesh, self.dims)
        return Shared.apply(Summed.apply(x, self.mesh, self.dims), self.mesh, self.dims)

    def gather(self, x: Array, axis: int) -> Array:
        shape = (*x.shape[:axis], self.size, *x.shape[axis + 1 :])
        return joined(x.contiguous(), self.mesh, self.placements, shape).full_tensor()

    def own(self, x: Array, axis: int) -> Array:
        everywhere = DTensor.from_local(x, self.mesh, [Replicate()] * self.mesh.ndim)
        return everywhere.redistribute(self.mesh, self.placements).to_local()
