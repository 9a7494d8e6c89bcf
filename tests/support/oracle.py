"""Expected answers, from nothing but the values of the portable path on NumPy in float64.

`tests/losses` checks those values against the textbook.
"""

import ml_dtypes
import numpy as np

import xploss

_STEP = 2.0**-12
_STENCILS = {1: np.array([1, -8, 0, 8, -1]) / 12, 2: np.array([-1, 16, -30, 16, -1]) / 12}


def value(case):
    case = case.astype(np.float64)
    with xploss.engine("portable"):
        return np.asarray(case.function(case.x, **case.keywords))


def _difference(function, order=1):
    """The derivative of `function` at 0."""
    samples = [function(k * _STEP) for k in range(-2, 3)]
    return np.tensordot(_STENCILS[order], samples, 1) / _STEP**order


def directional(case, direction):
    """The derivative of the value as `x` moves along `direction`."""
    return _difference(lambda h: value(case.changed(lambda x: x + h * direction, [case.first])))


def derivative(case, by=None, order=1, upstream=1.0):
    """The derivative of ``sum(upstream * value)`` by each element of an argument."""
    case, by = case.astype(np.float64), by or case.first
    point = np.asarray(case.keywords.get(by, case.x))

    def along(basis):
        def total(h):
            return np.sum(upstream * value(case.given(**{by: np.asarray(point + h * basis)})))

        return _difference(total, order)

    bases = np.eye(point.size).reshape(point.size, *point.shape)
    return np.reshape([along(basis) for basis in bases], point.shape)


def value_and_grad(case):
    """The portable path's own gradient, for tests that compare one way to call it with another.

    `tests/contract/test_derivatives.py` checks it against `derivative`.
    """
    case = case.astype(np.float64)
    with xploss.engine("portable"):
        return xploss.value_and_grad(case.function)(case.x, **case.keywords)


def hessian_times(case, vector):
    return _difference(
        lambda h: value_and_grad(case.changed(lambda x: x + h * vector, [case.first]))[1]
    )


def assert_close(actual, expected, tolerance=None):
    """Shapes are equal, and values agree to within `tolerance` of the largest expected one.

    The default is rounding error in the dtype of `actual`. Infinities and NaN must match.
    """
    actual, expected = np.asarray(actual), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    if tolerance is None:
        info = ml_dtypes.finfo(actual.dtype)
        tolerance = float(info.eps) * (1 if info.bits == 16 else 64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual.astype(np.float64), expected, 0, tolerance * scale)


def assert_all_close(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        assert_close(one, other)


def assert_near_difference(actual, expected):
    """`actual` agrees with a finite difference, to within that method's own error."""
    assert np.shape(actual) == np.shape(expected)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)
