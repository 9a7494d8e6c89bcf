"""Sends CPU tensors down the CUDA path. Import it in a process of its own.

With ``TRITON_INTERPRET=1`` the kernels run in Triton's interpreter. Without it, `compiled`
builds them for an H100 and launches nothing.
"""

from contextlib import contextmanager
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget

from tests.support.backends import Torch
from xploss._backends.kernels import DEVICES
from xploss._kernels import cuda

DEVICES["cpu"] = DEVICES["cuda"]
cuda.PATIENCE = 2  # the interpreter runs one program at a time, so all but the last give up
BACKEND = Torch("triton", "torch", "fused", "triton", raises=False)


@contextmanager
def compiled():
    """Collects the sm_90 binaries of the calls made inside, specialised as in a real launch."""
    driver = mock.Mock()
    driver.get_current_target.return_value = GPUTarget("cuda", 90, 32)
    driver.get_current_device.return_value = 0
    triton.runtime.driver.set_active(driver)
    binaries, build = [], cuda.function

    def function(*description):
        def launch(*args, **options):
            binaries.append(build(*description).warmup(*args, grid=(1,), **options))

        return mock.MagicMock(__getitem__=lambda *_: launch)

    with mock.patch.object(cuda, "function", function):
        yield binaries
