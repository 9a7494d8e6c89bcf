import tracemalloc

import numpy as np
import pytest

import xploss
from tests.kernels.layouts import LAYOUTS, Layout, build, check
from tests.support.backends import CUDA_FUSED, NUMPY_FUSED, TORCH_FUSED, on


@on(NUMPY_FUSED, TORCH_FUSED, CUDA_FUSED)
@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_matches_the_formula(backend, name):
    check(LAYOUTS[name], backend)


def test_reversed_and_broadcast_arrays_are_read_in_place():
    x = np.arange(40.0)
    value, slope = NUMPY_FUSED.value_and_grad(xploss.sse, x[::-1], target=np.broadcast_to(1.0, 40))
    assert value == sum((i - 1) ** 2 for i in range(40))
    np.testing.assert_array_equal(slope, 2 * (x[::-1] - 1))


@pytest.mark.parametrize(
    "layout",
    [
        Layout("huber", (2000, 500), {"weight": (2000, 500), "mask": (2000, 500)}),
        Layout("mse", (2000, 500), {"axis": 0}, view="sliced"),
        Layout("mae", (300_000, 3), {"weight": (300_000, 1)}),
        Layout("softmax_cross_entropy", (500_000, 2), labels=True),
        Layout("softmax_cross_entropy", (4, 25, 100, 100), {"class_axis": 1}, labels=True),
        Layout("cosine_distance", (2000, 500)),
        Layout("r2", (1_000_000,)),
    ],
    ids=lambda layout: f"{layout.name}{layout.shape}",
)
def test_a_reduced_loss_allocates_its_gradient_and_little_else(layout):
    function, prediction, keywords = build(layout)
    NUMPY_FUSED.value_and_grad(function, prediction, **keywords)
    tracemalloc.start()
    try:
        NUMPY_FUSED.value_and_grad(function, prediction, **keywords)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert prediction.nbytes <= peak < 1.02 * prediction.nbytes


def test_ten_million_equal_terms_do_not_drift():
    x = np.broadcast_to(np.float32(0.1), 10**7)
    value = NUMPY_FUSED.value(xploss.mae, x, target=np.broadcast_to(np.float32(0), 10**7))
    assert value == pytest.approx(np.float32(0.1), rel=2e-6)
