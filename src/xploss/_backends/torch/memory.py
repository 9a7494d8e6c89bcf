"""Tensors as the kernels see them."""

import ctypes
import math
import os
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

import torch

from xploss._backends import pages
from xploss._backends.kernels import DEVICES, PROCESS
from xploss._core.types import Array, Shape


@cache
def _openmp() -> int:
    """The entry to torch's own threads, which spin between its operations, or 0 if it has none."""
    entry = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return ctypes.cast(entry or 0, ctypes.c_void_p).value or 0


class Memory:
    """`xploss._kernels.plan.Memory`."""

    handle, data_at = staticmethod(torch.Tensor.data_ptr), None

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
        return torch.arange(count, dtype=torch.int32, device=self.device)

    def threads(self) -> tuple[int, int]:
        # OpenMP would wait for ever in a forked child.
        return torch.get_num_threads(), _openmp() if os.getpid() == PROCESS else 0


@cache
def unavailable(device_type: str) -> str:
    """Why there are no kernels for this type of device, or "" if there are."""
    if device_type not in DEVICES:
        return f"there are no kernels for {device_type} tensors"
    if device_type == "cuda":
        try:
            import_module(DEVICES[device_type][1]).probe()
        except Exception as error:  # not installed, no C compiler, no writable cache, ...
            return f"Triton cannot run here: {error!r}"
    return ""
