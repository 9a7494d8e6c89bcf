"""No kernel touches a byte outside its arrays, whatever is left over for the last vector."""

import ctypes
import mmap
import sys

import numpy as np
import pytest

import xploss
from tests.support.backends import NUMPY_FUSED, NUMPY_PORTABLE
from tests.support.oracle import assert_all_close

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it takes mprotect")


def fenced(x, step, at_end):
    """`x` with its last axis spread by `step`, against a page that it is fatal to touch."""
    size, page = (step * (x.size - 1) + 1) * x.itemsize, mmap.PAGESIZE
    room = size + -size % page
    block = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in (0, page + room):
        address = ctypes.c_void_p(block.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    strides = [step * stride for stride in x.strides]
    view = np.ndarray(x.shape, x.dtype, block, page + (room - size) * at_end, strides)
    view[...] = x
    return view


@pytest.mark.parametrize("step", [1, 2, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("name", ["mse", "softmax_cross_entropy"])
def test_arrays_may_touch_unreadable_pages(name, dtype, step):
    rng, function = np.random.default_rng(0), getattr(xploss, name)
    for rows, columns in [(1, 1), (16, 2), (17, 2), (31, 7), (3, 16), (2, 47), (33, 48), (5, 67)]:
        x = rng.normal(size=(rows, columns)).astype(dtype)
        target = x[::-1].copy() if name == "mse" else rng.integers(columns, size=rows)
        given = {"target": target, "mask": rng.random(target.shape) < 0.8}
        expected = NUMPY_PORTABLE.value_and_grad(function, x.astype(float), **given)
        for at_end in (False, True):
            keywords = {key: fenced(array, step, at_end) for key, array in given.items()}
            found = NUMPY_FUSED.value_and_grad(function, fenced(x, step, at_end), **keywords)
            assert_all_close(found, expected)
