"""The CPU kernels' own conversions of 16-bit floats, against NumPy's."""

import ml_dtypes
import numpy as np
import pytest

import xploss
from tests.support.backends import NUMPY_FUSED
from tests.support.process import run_python

NARROW = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])


def every(dtype):
    return np.arange(1 << 16, dtype=np.uint16).view(dtype)


@NARROW
def test_every_16_bit_float_is_read_exactly(dtype):
    x = every(dtype)
    read = NUMPY_FUSED.value(xploss.residual, np.zeros_like(x), target=x)
    np.testing.assert_array_equal(read, x.astype(np.float32))


@NARROW
def test_gradients_are_rounded_to_nearest_even(dtype):
    # Around each number of the format, and around each midpoint between two.
    with np.errstate(all="ignore"):
        exact = np.sort(every(dtype).astype(np.float32))
        points = np.concatenate([exact, exact[1:] / 2 + exact[:-1] / 2, np.float32([65520, 1e30])])
        wide = np.concatenate([np.nextafter(points, np.float32(to)) for to in (-np.inf, np.inf)])
        wide = np.concatenate([wide, points])
        right = wide.astype(dtype).astype(np.float32)
    zeros = np.zeros(len(wide), dtype)
    _, slope = NUMPY_FUSED.value_and_grad(xploss.residual, zeros, target=zeros, weight=-wide)
    np.testing.assert_array_equal(slope.astype(np.float32), right)


def test_the_same_holds_on_a_processor_without_conversion_instructions():
    code = f"""
        import pytest
        from xploss._kernels.cpu import jit
        jit.processor = lambda: ("generic", "")
        raise SystemExit(pytest.main([{__file__!r}, "-k", "not processor"]))
    """

    assert "passed" in run_python(code)
