"""Large results reuse freed memory, and never memory that is still in use."""

import sys

import numpy as np
import pytest

import xploss
from tests.support.backends import NUMPY_FUSED, TORCH_FUSED, on

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps freed blocks")

SIZE = 1 << 21


def gradient(backend, error):
    x, target = (backend.array(np.full(SIZE, value, np.float32)) for value in (error, 0))
    return backend.call(xploss.value_and_grad(xploss.sse), x, target)[1]


@on(NUMPY_FUSED, TORCH_FUSED)
def test_a_view_keeps_its_gradient_from_being_reused(backend):
    views = [gradient(backend, error)[5::7] for error in range(5)]

    assert [(float(v.min()), float(v.max())) for v in views] == [(2 * e, 2 * e) for e in range(5)]


@on(NUMPY_FUSED, TORCH_FUSED)
def test_a_freed_gradient_is_reused_and_wholly_overwritten(backend):
    from xploss._backends.pages import SPARE

    SPARE.clear()
    gradient(backend, 1)
    assert len(SPARE) == 1

    second = gradient(backend, 3)

    assert not SPARE
    assert float(second.min()) == float(second.max()) == 6
