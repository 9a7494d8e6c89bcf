"""The kernels' elementary functions over their whole domain, against NumPy in higher precision."""

import numpy as np
import pytest

from tests.support.backends import NUMPY_FUSED
from xploss._patterns import Elementwise


def away(xp, x):
    return xp.where(x > 0, -x, x)


FORMULAS = {
    "exp": lambda xp, x: xp.exp(x),
    "expm1": lambda xp, x: xp.expm1(x),
    "tanh": lambda xp, x: xp.tanh(x),
    "log": lambda xp, x: xp.log(x),
    "log1p": lambda xp, x: xp.log1p(x),
    "exp of what cannot be positive": lambda xp, x: xp.exp(away(xp, x)),
    "log1p of what lies between 0 and 1": lambda xp, x: xp.log1p(xp.exp(away(xp, x))),
}


def points(dtype):
    """Random bit patterns, dense ranges where the functions change, and the edges."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edges = [0, 1, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, info.eps]
    edges = np.array([*edges, np.log(info.max), np.log(info.tiny)], dtype)
    with np.errstate(over="ignore"):
        near = [np.nextafter(edges, dtype(to)) for to in (-np.inf, np.inf)]
    ranges = [rng.uniform(0, size, 50_000).astype(dtype) for size in (1, 4, 800)]
    patterns = np.frombuffer(rng.bytes(800_000), dtype)
    positive = np.concatenate([edges, *near, *ranges, patterns])
    return np.concatenate([positive, -positive])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FORMULAS)
def test_accurate_to_two_epsilons_everywhere(name, dtype):
    x, info = points(dtype), np.finfo(dtype)
    definition = Elementwise(name, lambda xp, x, _: FORMULAS[name](xp, x))
    got = NUMPY_FUSED.value(lambda x: definition(x, x, {"reduction": "none"}), x)
    with np.errstate(all="ignore"):
        right = FORMULAS[name](np, x.astype(np.longdouble)).astype(dtype)
        flushed = info.tiny if "exp" in name or "between" in name else 0
        np.testing.assert_allclose(got, right, rtol=2 * info.eps, atol=flushed)
