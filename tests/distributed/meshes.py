"""DTensors on the four ranks of `on_ranks`."""

import math
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor


@cache
def mesh(rank):
    return init_device_mesh("cpu", (4,) if rank == 1 else (2, 2))


def tensor(x):
    return torch.tensor(x.astype(np.float32) if x.dtype.kind == "f" else x)


def divided(x, way, axes=None):
    """`way` has the axis that each mesh dimension divides. `x` has the axes in `axes`."""
    axes = tuple(range(x.ndim)) if axes is None else axes
    placements = [Shard(axes.index(a)) if a is not None and a in axes else Replicate() for a in way]
    return distribute_tensor(tensor(x), mesh(len(way)), placements, src_data_rank=None)


def arguments(call, way, axes=None):
    arrays = {name: divided(x, way, call.axes[name]) for name, x in call.arrays.items()}
    return divided(call.x, way, axes).requires_grad_(), arrays


def whole(x):
    return (x.full_tensor() if isinstance(x, DTensor) else x).detach().float().numpy()


@contextmanager
def collectives():
    """Lists the name and the float32 bytes of each of gloo's collectives, whoever starts it."""
    found = []
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        yield found
    events = [event for event in profile.function_events if event.name.startswith("gloo:")]
    found += [(e.name[5:], 4 * sum(map(math.prod, e.input_shapes))) for e in events]
