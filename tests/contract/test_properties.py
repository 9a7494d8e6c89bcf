"""Laws that hold for any valid input."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.support import oracle
from tests.support.backends import NUMPY_FUSED, TORCH_FUSED, on
from tests.support.cases import FULL, PLAIN, each, losses, make, reduces
from xploss._patterns.examples import bounds

quick = settings(max_examples=6, derandomize=True, deadline=None, database=None)
shapes = st.tuples(st.integers(5, 12), st.integers(2, 3), st.integers(2, 19))


def assert_same(actual, expected):
    """To rounding error, allowing for terms of ordinary size that cancel."""
    for one, other in zip(actual, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-12, atol=1e-12, equal_nan=False, strict=True)


@st.composite
def calls(draw, case):
    """`case` with any shape, and any ordinary values for its first argument."""
    case = make(case.name, shape=draw(shapes))
    low, high = bounds(case.definition, case.first)
    elements = st.integers(1, 2**20 - 1).map(lambda n: low + (high - low) * n / 2**20)
    return case.given(**{case.first: draw(arrays(np.float64, case.x.shape, elements=elements))})


@on(NUMPY_FUSED, TORCH_FUSED)
@each(PLAIN)
@quick
@given(data=st.data())
def test_kernels_agree_with_the_formula(backend, case, data):
    case = data.draw(calls(case))

    assert_same(case.on(backend.value_and_grad), oracle.value_and_grad(case))


@on(NUMPY_FUSED)
@each([case for case in FULL if reduces(case)])
@quick
@given(data=st.data())
def test_the_order_of_the_samples_does_not_matter(backend, case, data):
    order = data.draw(st.permutations(range(len(case.x))))
    value, grad = case.on(backend.value_and_grad)

    shuffled = case.changed(lambda a: a[order]).on(backend.value_and_grad)

    assert_same(shuffled, (value, grad[order]))


@on(NUMPY_FUSED)
@each(losses(FULL))
@quick
@given(factor=st.floats(1e-30, 1e30))
def test_a_mean_does_not_depend_on_the_scale_of_its_weights(backend, case, factor):
    scaled = case.changed(lambda weight: factor * weight, ["weight"])

    assert_same(scaled.on(backend.value_and_grad), case.on(backend.value_and_grad))
