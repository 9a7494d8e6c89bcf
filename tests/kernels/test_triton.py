"""The CUDA path without a GPU: in Triton's interpreter, and compiled for an H100."""

from textwrap import dedent

import pytest

from tests.support.process import run_python

pytestmark = pytest.mark.torch

PRELUDE = """
import warnings
from unittest import mock
import numpy as np, torch, xploss
from tests.kernels.layouts import LAYOUTS, build, check
from tests.kernels.triton_on_cpu import BACKEND, compiled
from xploss._kernels import cuda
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


def test_programs_that_give_up_waiting_write_the_same_bits():
    program = """
        # The first class of each share has the same logit, so its gradient must be the same.
        x = torch.randn(2, 5 * 4096, generator=torch.Generator().manual_seed(0))
        x[:, ::4096] = 1.5
        for dtype in (torch.float32, torch.float16):
            with mock.patch.object(cuda, "function", wraps=cuda.function) as built:
                step = xploss.value_and_grad(xploss.softmax_cross_entropy)
                _, slope = step(x.to(dtype), torch.tensor([7, 9000]), reduction="sum")
            right = x.to(dtype).double().softmax(1)[:, ::4096]
            assert torch.allclose(slope[:, ::4096].double(), right, rtol=2e-3, atol=0)
            shares = max(call.args[1].shares for call in built.call_args_list)
            print(shares, len(slope[0, ::4096].unique()))
    """
    assert run(program, interpret=True).split() == ["5", "1"] * 2


def test_linear_losses_overwrite_their_logits_rightly():
    program = """
        from tests.linear.reference import PAIRS, arguments, gradient
        for name, (function, reference) in PAIRS.items():
            keywords = arguments(name, "bias", "mask")
            given = {key: x for key, x in keywords.items() if key != "hidden"}
            found = BACKEND.pull_back(function, keywords["hidden"], ("projection",), None, **given)
            for by, slope in zip(("hidden", "projection"), found):
                np.testing.assert_allclose(slope, gradient(reference, keywords, by), atol=1e-12)
        rng = np.random.default_rng(0)
        hidden, labels = rng.normal(size=(3, 2)), np.array([0, 20_000, 5])
        keywords = {"projection": rng.normal(size=(20_001, 2)), "target": labels}
        function, reference = PAIRS["cross_entropy"]
        (slope,) = BACKEND.pull_back(function, hidden, (), None, **keywords)
        right = gradient(reference, keywords | {"hidden": hidden}, "hidden")
        print(np.allclose(slope, right, rtol=0, atol=1e-12))
    """
    assert run(program, interpret=True) == "True"


def test_kernels_compile_for_sm_90():
    program = """
        for name in {*list(LAYOUTS)[::6], "long smoothed rows"}:
            function, prediction, keywords = build(LAYOUTS[name])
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


@pytest.mark.parametrize("interpret", [True, False], ids=["interpreted", "sm_90"])
@pytest.mark.parametrize("every", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_the_catalogue_runs(interpret, every):
    program = f"""
        from tests.support import cases, oracle
        sample = ("gaussian_crps", "generalized_dice", "multilabel_margin", "d2_quantile")
        chosen = [c for c in cases.FULL if {every} or c.name in sample]
        for case in chosen:
            if {interpret}:
                found = case.astype(np.float32).on(BACKEND.value_and_grad)
                oracle.assert_all_close(found, oracle.value_and_grad(case))
            else:
                with compiled() as binaries:
                    case.astype(np.float32).on(BACKEND.value_and_grad)
                assert binaries and all(binary.asm["cubin"] for binary in binaries), case
        print(len(chosen))
    """
    assert int(run(program, interpret)) >= 3
