"""Kernels for the CPU: a `xploss._kernels.plan.Device`, whose code runs without the GIL."""

from xploss._kernels.cpu.program import assemble, link
from xploss._kernels.cpu.steps import tile

__all__ = ["assemble", "link", "tile"]
