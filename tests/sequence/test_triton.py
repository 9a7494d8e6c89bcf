"""The CUDA path without a GPU: in Triton's interpreter, and compiled for an H100."""

from textwrap import dedent

import pytest

from tests.support.process import run_python

pytestmark = pytest.mark.torch

PRELUDE = """
import warnings
from unittest import mock
import numpy as np, torch, xploss
from tests.kernels.triton_on_cpu import BACKEND, compiled
from tests.sequence import test_ctc, test_pairs
warnings.simplefilter("ignore", RuntimeWarning)  # from the interpreter's NumPy
"""


def run(program, interpret):
    pytest.importorskip("triton")
    return run_python(PRELUDE + dedent(program), TRITON_INTERPRET=str(int(interpret)))


def test_the_interpreter_gives_the_right_values_and_gradients():
    program = """
        check = test_ctc.test_value_and_gradient_match_the_sum_over_paths
        check(BACKEND, "wide", np.float32, 2e-6)
        check(BACKEND, "forbidden", np.float64, 1e-13)
        test_ctc.test_a_confident_prediction_keeps_its_small_loss(BACKEND)
        test_ctc.test_nan_in_a_kept_frame_stays_in_its_sequence(BACKEND)
        print("checked")
    """
    assert run(program, interpret=True) == "checked"


@pytest.mark.exhaustive
def test_the_interpreter_reads_operands_for_each_column():
    program = """
        for case in ("ntxent", "circle-bank"):
            test_pairs.test_masked_rows_are_as_if_removed(BACKEND, case)
        print("checked")
    """
    assert run(program, interpret=True) == "checked"


@pytest.mark.exhaustive
def test_the_kernels_compile_for_sm_90():
    program = """
        from xploss._core.lattice import Lattice
        from xploss._kernels.cuda import lattice

        def launch(*args, **options):
            binaries.append(kernel.warmup(*args, grid=(1,), **options))

        kernel, stand_in = lattice.kernel, mock.MagicMock(__getitem__=lambda *_: launch)
        with compiled() as binaries, mock.patch.object(lattice, "kernel", stand_in):
            for states, dtype in [(1, torch.float32), (201, torch.float32), (4095, torch.float64)]:
                symbols = torch.zeros(2, states, dtype=int)
                own = Lattice(symbols, symbols > 0, symbols[:, 0], torch.ones(2, 3, dtype=bool))
                lattice.walk(torch.zeros(2, 3, states, dtype=dtype), own, wanted=states > 1)
            x = torch.ones(300, 4, requires_grad=True)
            xploss.ntxent(x, torch.arange(300), reduction="sum", mask=x[:, 0] > 0)
        print(len(binaries) > 3 and all(binary.asm["cubin"] for binary in binaries))
        print(max(binary.metadata.shared for binary in binaries) <= 48 * 1024)
    """
    assert run(program, interpret=False).split() == ["True", "True"]
