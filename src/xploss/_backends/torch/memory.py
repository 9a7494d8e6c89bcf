"""Tensors as the kernels see them."""

import math
from collections.abc import Callable
from functools import cache, lru_cache, partial
from importlib import import_module
from typing import Any

import torch

from xploss._backends import pages
from xploss._compiler.record import Recording
from xploss._core.call import Call, Values, Wanted
from xploss._core.types import Array, Shape
from xploss._kernels.plan import Plan, View

KERNELS = {"cpu": ("numba", "xploss._kernels.cpu"), "cuda": ("triton", "xploss._kernels.cuda")}
"""For each type of device: the path's name, and the module that compiles for it."""


class Memory:
    """`xploss._kernels.kernel.Memory`."""

    address = staticmethod(torch.Tensor.data_ptr)
    threads = staticmethod(torch.get_num_threads)

    def __init__(self, device: Any) -> None:
        self.device = device

    def allocator(self, shape: Shape, strides: Shape, dtype: str) -> Callable[[], Array]:
        kind, device = getattr(torch, dtype), self.device
        size = kind.itemsize * math.prod(shape)
        if device.type != "cpu" or size < pages.LARGE:
            return partial(torch.empty_strided, shape, strides, dtype=kind, device=device)

        def allocate() -> Array:
            storage = torch.from_numpy(pages.raw(size)).untyped_storage()
            return torch.empty(0, dtype=kind, device=device).set_(storage, 0, shape, strides)

        return allocate

    def positions(self, count: int) -> Array:
        return torch.arange(count, device=self.device)

    def combine(self, op: str, partials: Array) -> Array:
        # Accumulate in the partials' own dtype, whatever autocast would choose.
        return partials.sum(0, dtype=partials.dtype) if op == "sum" else partials.amax(0)


@cache
def unavailable(device_type: str) -> str:
    """Why there are no kernels for this type of device, or "" if there are."""
    if device_type not in KERNELS:
        return f"there are no kernels for {device_type} tensors"
    if device_type == "cuda":
        try:
            import_module(KERNELS[device_type][1]).probe()
        except Exception as error:  # not installed, no C compiler, no writable cache, ...
            return f"Triton cannot run here: {error!r}"
    return ""


def plan(
    call: Call,
    wanted: Wanted,
    operands: Values,
    guarded: bool = False,
    recording: Recording | None = None,
) -> Plan:
    layouts = tuple(
        (x.dtype, x.shape, x.stride()) if isinstance(x, torch.Tensor) else None
        for x in operands.values()
    )
    device = operands[call.frame.slots[0].name].device
    return _plan(call, wanted, layouts, device, guarded, recording)


@lru_cache(maxsize=1024)
def _plan(
    call: Call,
    wanted: Wanted,
    layouts: tuple[Any, ...],
    device: Any,
    guarded: bool,
    recording: Recording | None,
) -> Plan:
    views = tuple(x and View(str(x[0]).removeprefix("torch."), tuple(x[1]), x[2]) for x in layouts)
    compiler: Any = import_module(KERNELS[device.type][1])
    return Plan(call, wanted, views, Memory(device), compiler, guarded, recording)
