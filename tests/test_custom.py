"""Users' own losses: the namespace that their formulas get, and what the decorator refuses."""

import inspect
import math
import pickle

import numpy as np
import pytest
from mpmath import mp, mpf

import xploss
from tests.support.backends import MAIN, NUMPY, STRICT, TORCH_FUSED, on
from tests.support.oracle import assert_all_close, assert_close
from tests.support.process import run_python

X, Y = np.array([0.5, 3.0, -2.0, np.nan]), np.array([0.5, 1.0, 2.0, np.inf])
MASK = np.array([True, True, True, False])


@xploss.elementwise_loss
def cauchy(xp, prediction, target, scale=1.0):
    """Barely minds outliers."""
    return xp.log1p(((prediction - target) / scale) ** 2)


@on(*MAIN, STRICT)
def test_a_formula_gains_keywords_kernels_and_derivatives(backend):
    keywords = {"target": Y, "scale": 2.0, "mask": MASK, "weight": np.array([1.0, 1, 2, 5])}

    found = backend.derivatives(cauchy, X, 1, **keywords)
    curvature = backend.hessian_diagonal(cauchy, X, **keywords)

    assert_all_close(found, (math.log(2 * 5**2) / 4, [0, 0.5 / 4, -0.8 / 4, 0]))
    assert_close(curvature, [0.5 / 4, 0, -0.12 / 4, 0])


def test_it_is_an_ordinary_function():
    assert pickle.loads(pickle.dumps(cauchy)) is cauchy
    assert cauchy.__doc__ == "Barely minds outliers."
    assert list(inspect.signature(cauchy).parameters)[:4] == [
        "prediction",
        "target",
        "scale",
        "weight",
    ]
    assert xploss.total_weight(cauchy, Y, mask=MASK) == 3


FUNCTIONS = {
    "abs": (lambda xp, x: xp.abs(x) + abs(x), lambda x: 2 * abs(x)),
    "asinh": (
        lambda xp, x: xp.asinh(x) + xp.asinh(1e12 * x),
        lambda x: mp.asinh(x) + mp.asinh(1e12 * x),
    ),
    "atanh": (lambda xp, x: xp.atanh(x / 4), lambda x: mp.atanh(x / 4)),
    "circular": (
        lambda xp, x: xp.sin(x) * xp.cos(2 * x) + xp.tan(x),
        lambda x: mp.sin(x) * mp.cos(2 * x) + mp.tan(x),
    ),
    "hyperbolic": (
        lambda xp, x: xp.sinh(x) + 2 * xp.cosh(x),
        lambda x: mp.sinh(x) + 2 * mp.cosh(x),
    ),
    "erf": (lambda xp, x: xp.erf(x), mp.erf),
    "rounding": (
        lambda xp, x: x * (xp.floor(x) + 3 * xp.ceil(x) + xp.sign(x)),
        lambda x: x * (mp.floor(x) + 3 * mp.ceil(x) + mp.sign(x)),
    ),
    "bounds": (
        lambda xp, x: xp.maximum(x, 0) + 2 * xp.minimum(1, x) + 4 * xp.clip(x, max=0.5),
        lambda x: max(x, 0) + 2 * min(1, x) + 4 * min(x, 0.5),
    ),
    "logarithms": (
        lambda xp, x: xp.log2(x * x) + xp.log10(x * x) * xp.log(3),
        lambda x: mp.log(x * x, 2) + mp.log10(x * x) * mp.log(3),
    ),
    "logaddexp": (lambda xp, x: xp.logaddexp(x, 0), lambda x: mp.log(1 + mp.exp(x))),
    "powers": (
        lambda xp, x: x**5 + x**-2 + 2**x + abs(x) ** 1.5 + xp.pow(x * x, 0.5),
        lambda x: x**5 + x**-2 + 2**x + abs(x) ** 1.5 + abs(x),
    ),
    "array power": (
        lambda xp, x: x ** (3 * xp.ones_like(x)) + x ** (2 + xp.zeros_like(x)),
        lambda x: x**3 + x**2,
    ),
    "choice": (
        lambda xp, x: xp.where((x > 0) & xp.isfinite(x), 2, 3) * xp.square(x),
        lambda x: (2 if x > 0 else 3) * x * x,
    ),
}


def all_of_them(xp, prediction, target):
    """Each function in turn, by the number in `target`, so that one kernel serves them all."""
    total = 0.0
    for number, (formula, _) in enumerate(FUNCTIONS.values()):
        total = xp.where(target == number, formula(xp, prediction), total)
    return total


@on(*MAIN, STRICT)
def test_the_namespace_agrees_with_mpmath_to_the_second_derivative(backend):
    numbers, x = np.meshgrid(np.arange(len(FUNCTIONS), dtype=float), [-2.25, -0.125, 0.375, 1.75])
    loss = xploss.elementwise_loss(all_of_them)

    found = backend.derivatives(loss, x, 1, target=numbers, reduction="none")
    found.append(backend.hessian_diagonal(loss, x, target=numbers, reduction="none"))

    for order, array in enumerate(found):
        with mp.workdps(40):
            exact = [[mp.diff(f, mpf(a), order) for _, f in FUNCTIONS.values()] for a in x[:, 0]]
        np.testing.assert_allclose(array, np.array(exact, float), rtol=1e-13, atol=1e-14)


@on(*NUMPY)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_is_good_to_a_few_rounding_errors_everywhere(backend, dtype):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 200), np.linspace(0, 7, 2000), [np.inf]])
    x = np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)
    loss = xploss.elementwise_loss(lambda xp, prediction, target: xp.erf(prediction))

    found = backend.value(loss, x, target=x, reduction="none")

    np.testing.assert_allclose(found, [math.erf(a) for a in x.tolist()], 16 * np.finfo(dtype).eps)


@on(*MAIN)
def test_a_power_has_slope_0_at_0_and_no_value_for_a_negative_base(backend):
    @xploss.elementwise_loss
    def minkowski(xp, prediction, target, order=1.5):
        return (prediction - target) ** order

    value, slope = backend.value_and_grad(
        minkowski, np.array([0.0, 4.0, -1.0]), target=np.zeros(3), reduction="none"
    )

    assert_close(value, [0, 8, np.nan])
    assert_close(slope[:2], [0, 3])


def test_options_can_be_required_absent_or_switches():
    @xploss.elementwise_loss
    def lopsided(xp, prediction, target, cost, cap=None, side="over", squared=False):
        error = prediction - target if side == "over" else target - prediction
        error = (error > 0) * cost * (error**2 if squared else error)
        return error if cap is None else xp.minimum(error, cap)

    def call(**options):
        return xploss.value_and_grad(lopsided)(X[:3], Y[:3], reduction="sum", **options)[0]

    assert call(cost=3) == 6
    assert call(cost=3, cap=5) == 5
    assert call(cost=np.array([1, 1, 2]), side="under", squared=True) == 32
    with pytest.raises(TypeError, match="lopsided: cost has no default"):
        call()
    with pytest.raises(TypeError, match=r"lopsided: squared is 1\. Pass True or False"):
        call(cost=3, squared=1)


def test_domains_refuse_bad_values_and_keep_dropped_entries_inside():
    @xploss.elementwise_loss(domains={"prediction": (2, math.inf)})
    def shifted(xp, prediction, target):
        return xp.log(prediction - 1) * target

    _, slope = xploss.value_and_grad(shifted)(X, Y, mask=X > 2)

    assert slope.tolist() == [0, 0.5, 0, 0]
    with pytest.raises(ValueError, match=r"shifted: prediction\[0\] is 0.5, but must be from 2"):
        shifted(X, Y)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda xp, p, t: p - t if p > t else t - p, r"write xp.where\(condition, a, b\)"),
        (lambda xp, p, t: max(p, t), r"write xp.where\(condition, a, b\)"),
        (lambda xp, p, t: math.exp(p), "not those of math, NumPy"),
        (lambda xp, p, t: np.exp(p), "not those of math, NumPy"),
        (lambda xp, p, t: xp.mean(p - t), "xp has no mean. A formula sees one element"),
        (lambda xp, p, t: None, "It returned None"),
        (lambda xp, p, t: p > t, "It returned a comparison"),
        (lambda p, t: p - t, r"Write it as <lambda>\(xp, prediction, target\)"),
        (lambda p, t, scale=1.0: p - t, r"Write it as <lambda>\(xp, prediction, target\)"),
        (lambda xp, p, t, weight=1.0: p - t, "an option named weight"),
    ],
)
def test_a_formula_that_cannot_be_followed_is_refused_at_once(formula, message):
    with pytest.raises(TypeError, match=f"^elementwise_loss: .*{message}"):
        xploss.elementwise_loss(formula)


@on(TORCH_FUSED)
def test_compiled_calls_tell_two_formulas_of_one_name_apart(backend):
    import torch

    x = torch.full((1 << 16,), 3.0, requires_grad=True)
    for power in (2, 3):
        loss = xploss.elementwise_loss(lambda xp, p, t, power=power: (p - t) ** power)
        plain = xploss.elementwise_loss(eval(f"lambda xp, p, t: (p - t) ** {power}"))
        for function in (loss, plain):
            torch.compiler.reset()
            value = torch.compile(function, backend="aot_eager", fullgraph=True)(x, x.detach() - 2)
            (slope,) = torch.autograd.grad(value, x)

            assert (value.item(), slope.sum().item()) == pytest.approx(
                (2**power, power * 2 ** (power - 1))
            )


@pytest.mark.torch
def test_compiled_losses_that_differ_only_under_an_option_stay_apart():
    torch = pytest.importorskip("torch")

    def scaled_by(factor):
        @xploss.elementwise_loss
        def scaled(xp, prediction, target, boosted=False):
            return (prediction - target) * (factor if boosted else 1.0)

        return scaled

    double, triple = scaled_by(2.0), scaled_by(3.0)

    @torch.compile(backend="eager", fullgraph=True)
    def both(x, y):
        return double(x, y, boosted=True), triple(x, y, boosted=True)

    assert [x.item() for x in both(torch.ones(2), torch.zeros(2))] == [2.0, 3.0]


def test_no_other_process_shares_the_compiled_graphs_of_a_formula_that_branches():
    source = """
        import xploss

        def plain(xp, prediction, target, scale=1.0):
            return scale * (prediction - target)

        def branching(xp, prediction, target, doubled=False):
            return (2.0 if doubled else 1.0) * (prediction - target)

        print(*(xploss.elementwise_loss(f).definition.registered for f in (plain, branching)))
    """
    first, second = run_python(source).split(), run_python(source).split()

    assert [a == b for a, b in zip(first, second, strict=True)] == [True, False]
