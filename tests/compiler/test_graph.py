import numpy as np
import pytest

import xploss
from tests.support.backends import NUMPY_FUSED, NUMPY_PORTABLE, on
from xploss._backends.numpy import NUMPY
from xploss._backends.prepare import prepare
from xploss._compiler.graph import ordered
from xploss._compiler.record import record
from xploss._compiler.stages import stages
from xploss._core.call import Wanted
from xploss._core.registry import REGISTRY
from xploss._patterns import Elementwise, Rows

X = np.array([0.25, 1.5, 4.0])

# A formula, then its first and second derivatives worked out by hand.
RULES = {
    "product": (lambda xp, x: x * x * x, 3 * X**2, 6 * X),
    "quotient": (lambda xp, x: (1.0 - x) / x, -1 / X**2, 2 / X**3),
    "exp": (lambda xp, x: xp.exp(-x), -np.exp(-X), np.exp(-X)),
    "expm1": (lambda xp, x: xp.expm1(x), np.exp(X), np.exp(X)),
    "tanh": (
        lambda xp, x: xp.tanh(x / 4),
        np.cosh(X / 4) ** -2 / 4,
        -np.tanh(X / 4) / np.cosh(X / 4) ** 2 / 8,
    ),
    "log": (lambda xp, x: xp.log(x), 1 / X, -1 / X**2),
    "log1p": (lambda xp, x: xp.log1p(x), 1 / (1 + X), -1 / (1 + X) ** 2),
    "sqrt": (lambda xp, x: xp.sqrt(x), 0.5 * X**-0.5, -0.25 * X**-1.5),
    "abs": (lambda xp, x: xp.abs(x - 1.5), [-1, 0, 1], [0, 0, 0]),
    "where": (lambda xp, x: xp.where(x < 1, x * x, -x), [0.5, -1, -1], [2, 0, 0]),
    "detach": (lambda xp, x: x * xp.detach(x), X, [0, 0, 0]),
}


@on(NUMPY_PORTABLE, NUMPY_FUSED)
@pytest.mark.parametrize("name", RULES)
def test_each_operation_has_the_right_derivatives(backend, name):
    formula, slope, curvature = RULES[name]
    definition = Elementwise(name, lambda xp, x, _: formula(xp, x))
    found = backend.derivatives(lambda x: definition(x, X, {"reduction": "sum"}), X, 2)
    np.testing.assert_allclose(found[1:], [slope, curvature], rtol=1e-14)


@on(NUMPY_PORTABLE, NUMPY_FUSED)
def test_derivatives_pass_through_nested_row_sums(backend):
    def scatter(xp, row, x, _):
        centred = x - row.sum(x) / row.size
        return row.sum(centred * centred)

    definition = Rows("scatter", scatter)
    _, slope, curvature = backend.derivatives(lambda x: definition(x, X, {}), X, 2)
    np.testing.assert_allclose(slope, 2 * (X - X.mean()), rtol=1e-14)
    np.testing.assert_allclose(curvature, 2 * (1 - 1 / 3), rtol=1e-14)


def test_a_python_branch_on_a_value_is_refused_with_the_fix():
    definition = Elementwise("branchy", lambda xp, x, _: x if x > 0 else -x)
    with pytest.raises(TypeError, match=r"xp\.where"):
        xploss.value_and_grad(lambda x: definition(x, X, {}))(X)


def sweeps(name, **arguments):
    call, _ = prepare(NUMPY, REGISTRY[name].definition, {"prediction": X, **arguments})
    return stages(record(call, Wanted(slopes=("prediction",))))


def test_a_weighted_mean_reads_the_prediction_once():
    first, second = sweeps("mse", target=X, weight=X)
    assert [node.detail for node in first.inputs] == ["weight"]
    assert sorted(sink.key for sink in second.sinks) == [0, 1]


def test_value_and_gradient_share_their_exponential_under_a_mask():
    _, stage = sweeps("sigmoid_cross_entropy", target=X / 4, mask=X > 1)
    nodes = ordered(node for sink in stage.sinks for node in sink.roots())
    assert sum(node.op == "exp" for node in nodes) == 1
