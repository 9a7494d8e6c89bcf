"""The CUDA path without a GPU: in Triton's interpreter, and compiled for an H100."""

from textwrap import dedent

import pytest

from tests.support.process import run_python

pytestmark = pytest.mark.torch

PRELUDE = """
import warnings
import numpy as np, torch, xploss
from tests.kernels.layouts import LAYOUTS, build, check
from tests.kernels.triton_on_cpu import BACKEND, compiled
warnings.simplefilter("ignore", RuntimeWarning)  # from the interpreter's NumPy
"""


def run(program, interpret):
    pytest.importorskip("triton")
    return run_python(PRELUDE + dedent(program), TRITON_INTERPRET=str(int(interpret)))


def test_every_layout_matches_the_formula():
    program = """
        for name, layout in LAYOUTS.items():
            check(layout, BACKEND)
        print("checked")
    """
    assert run(program, interpret=True) == "checked"


def test_backward_rescales_on_the_device_and_bad_labels_give_nan():
    program = """
        x = torch.full((1 << 20,), 0.005, dtype=torch.float16, requires_grad=True)
        for scale in (1.0, 65536.0):
            (slope,) = torch.autograd.grad(scale * xploss.mse(x, torch.zeros_like(x)), x)
            print(f"{slope.max():.3g}")
        print(xploss.softmax_cross_entropy(torch.zeros(2, 3), torch.tensor([0, 2**40])).item())
    """
    assert run(program, interpret=True).split() == ["0", "0.000625", "nan"]


def test_kernels_compile_for_sm_90():
    program = """
        for name, layout in list(LAYOUTS.items())[::3]:
            function, prediction, keywords = build(layout)
            with compiled() as binaries:
                BACKEND.pull_back(function, prediction, (), None, **keywords)
            assert binaries and all(binary.asm["cubin"] for binary in binaries), name
        print("compiled")
    """
    assert run(program, interpret=False) == "compiled"


def test_any_batch_size_shares_one_kernel_with_wide_loads():
    program = """
        with compiled() as binaries:
            for size in (1, 4096, 100_003):
                x = torch.empty(size, dtype=torch.bfloat16, requires_grad=True)
                xploss.huber(x, torch.empty_like(x), delta=size / 7)
        print(len({binary.hash for binary in binaries}), "ld.global.v4" in binaries[0].asm["ptx"])
    """
    assert run(program, interpret=False) == "1 True"
