"""Any function, on arrays of any shape and strides, gives on a kernel what its formula gives."""

import numpy as np
import pytest

from tests.support import cases
from tests.support.backends import NUMPY_FUSED, NUMPY_PORTABLE

SIZES = (1, 2, 3, 7, 16, 17, 39, 40, 49, 64, 65, 130, 1100, 5000)
"""On both sides of each length at which the loops change."""


def relaid(rng, x):
    """`x` with its axes in any order in memory, each of them perhaps spread out or reversed."""
    order = rng.permutation(x.ndim) if rng.random() < 0.4 else np.arange(x.ndim)
    steps = rng.choice([1, 2, 3, -1], x.ndim, p=[0.6, 0.2, 0.1, 0.1])
    wide = np.empty(np.multiply(x.shape, abs(steps))[order], x.dtype).transpose(np.argsort(order))
    view = wide[tuple(slice(None, None, step) for step in steps)]
    view[...] = x
    return view


def drawn(rng):
    while np.prod(shape := rng.choice(SIZES, rng.integers(2, 4))) > 200_000 or shape[0] < 2:
        pass
    name = rng.choice(cases.NAMES)
    if name.startswith("cosine"):  # with one feature its slope is 0, and all rounding error
        shape[-1] = max(shape[-1], 2)
    soft = "label_smoothing" in cases.make(name).definition.keywords and rng.random() < 0.3
    case = cases.make(name, shape=tuple(map(int, shape)), soft=soft)
    case = case.selective() if rng.random() < 0.4 else case
    if case.takes("reduction") and rng.random() < 0.3:
        case = case.given(reduction="none")
    elif case.takes("axis") and rng.random() < 0.4:
        case = case.given(axis=int(rng.integers(len(case.entries))))
    return case.astype(rng.choice([np.float32, np.float64])).changed(lambda x: relaid(rng, x))


@pytest.mark.parametrize(
    "draw", [*range(24), *(pytest.param(i, marks=pytest.mark.exhaustive) for i in range(24, 400))]
)
def test_a_kernel_matches_the_formula(draw, request):
    case = drawn(np.random.default_rng([request.config.getoption("seed"), draw]))
    value, slope = case.astype(np.float64).on(NUMPY_PORTABLE.value_and_grad)

    found = (case.on(NUMPY_FUSED.value), *case.on(NUMPY_FUSED.value_and_grad))

    tolerance = 256 * np.finfo(case.x.dtype).eps
    for got, right in zip(found, (value, value, slope), strict=True):
        scale = np.abs(np.nan_to_num(right, posinf=0, neginf=0)).max() + (right is value)
        np.testing.assert_allclose(
            got, right, 0, tolerance * scale, err_msg=f"{case} {case.x.shape}"
        )
