"""The checker on NumPy functions, which shows what does not depend on a framework."""

import random
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xploss
from xploss import check_gradients
from xploss.testing import assert_gradients

X = np.array([[0.5, -1.5, 2.0], [0.25, 1.0, -0.75]])
X.flags.writeable = False


def sse(prediction, target):
    return np.sum((prediction - target) ** 2)


def only(report):
    assert not report.passed
    assert not report
    (failure,) = report.failures
    return failure


def test_the_report_says_where_what_and_why():
    def gradient(prediction, target):
        slope = 2 * (prediction - target)
        slope[1, 2] = 0
        return slope

    assert str(check_gradients(sse, X, np.ones((2, 3)), gradient=gradient)) == (
        "sse: FAILED\n"
        "prediction[1, 2]: wrong gradient\n"
        "  at        the given inputs\n"
        "  inputs    prediction = -0.75, target = 1\n"
        "  got       0\n"
        "  expected  -3.5\n"
        "  cause     The gradient is 0 where the value still moves: a mask, clamp or loop bound "
        "is off.\n"
        "note: target was not checked: no gradient is computed for it."
    )


@pytest.mark.parametrize(
    ("factor", "words"),
    [(-1, "sign"), (0.5, "0.5 times"), (6, "mean over 6"), (1.2, "by 6 and the other by 5")],
)
def test_a_constant_factor_is_named(factor, words):
    report = check_gradients(np.sin, X, gradient=lambda x: factor * np.cos(x))
    assert words in only(report).cause


def test_a_tuple_gives_the_gradients_in_order_and_none_skips_one():
    def gradient(prediction, target):
        return 2 * (prediction - target), 2 * (prediction - target)

    assert only(check_gradients(sse, X, target=X**2, gradient=gradient)).argument == "target"
    report = check_gradients(sse, X, X**2, gradient=lambda p, t: (None, 2 * (t - p)))
    assert report.passed
    assert report.checked == ("target",)
    assert check_gradients(sse, X, X**2, gradient=gradient, check_only="prediction").passed
    assert check_gradients(sse, X, X**2, gradient=lambda p, t: 2 * (t - p), check_only=1).passed


def test_one_wrong_element_is_found_among_many():
    x = np.random.default_rng(0).normal(size=(400, 300))
    factor = np.ones(x.shape)
    factor[123, 45] = 1.5
    report = check_gradients(
        lambda x: np.mean(x * x), x, gradient=lambda x: factor * 2 * x / x.size
    )
    assert only(report).index == (123, 45)
    assert only(report).expected == pytest.approx(2 * x[123, 45] / x.size, rel=1e-6)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.floats(-1, 1), st.floats(1.01, 5), st.sampled_from([-1, 1]))
def test_any_subgradient_passes_and_nothing_beyond(inside, outside, sign):
    def check(slope):
        return check_gradients(np.abs, X, gradient=lambda x: np.where(x == 0, slope, np.sign(x)))

    assert check(inside).passed
    assert only(check(sign * outside)).probe.endswith("all zero")


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(-12, 12), st.integers(-12, 12), st.sampled_from([np.float32, np.float64]))
def test_the_verdict_does_not_depend_on_the_units(inputs, outputs, dtype):
    unit, size = 10.0**inputs, 10.0**outputs

    def check(error):
        return check_gradients(
            lambda x: size * np.sum(np.tanh(x / unit)),
            (X * unit).astype(dtype),
            gradient=lambda x: (1 + error) * size / unit * (1 - np.tanh(x / unit) ** 2),
        )

    assert check(0).passed
    assert not check(1e-3).passed


def test_a_probe_outside_the_domain_is_no_failure():
    def log(x):
        if np.any(x <= 0) or np.any(x > 5):
            raise ValueError("outside")
        return np.log(x)

    report = check_gradients(log, np.abs(X), gradient=np.reciprocal)
    assert report.passed
    assert "x all tied" in report.probes
    assert "x all zero" not in report.probes


def test_probes_can_be_turned_off():
    def norm(x):
        return np.linalg.norm(x)

    failure = only(check_gradients(norm, X, gradient=lambda x: x / norm(x)))
    assert (failure.kind, failure.probe) == ("not finite", "x all zero")
    assert check_gradients(norm, X, gradient=lambda x: x / norm(x), check_probes=False).passed


def test_a_write_is_reported_and_never_reaches_the_caller():
    def shifted(x, labels):
        labels += 1
        return x.sum()

    labels = np.arange(3)
    failure = only(check_gradients(shifted, X, labels, gradient=lambda x, _: np.ones_like(x)))
    assert (failure.kind, failure.argument, failure.got) == ("in place", "labels", 1)
    assert labels.tolist() == [0, 1, 2]


def test_random_states_are_replayed_and_left_as_they_were():
    def noise(rng):
        return np.random.random() + random.random() + rng.random()

    rng = np.random.default_rng(0)
    before = np.random.get_state()[1:3], random.getstate(), rng.bit_generator.state
    report = check_gradients(
        lambda x, rng: x * noise(rng), X, rng, gradient=lambda x, rng: np.full_like(x, noise(rng))
    )
    assert report.passed
    after = np.random.get_state()[1:3], random.getstate(), rng.bit_generator.state
    np.testing.assert_equal(after, before)


def test_a_private_generator_is_named_and_the_gradient_is_not_blamed():
    rng = np.random.default_rng(0)
    report = check_gradients(lambda x: x + rng.random(), X, gradient=np.ones_like)
    assert only(report).kind == "nondeterministic"


def test_containers_and_keywords_reach_the_function():
    @dataclass(frozen=True)
    class Layer:
        weight: np.ndarray
        name: str

    def model(layers, *, seed, order):
        return np.sum(layers["b"][0] ** order) + seed * np.sum(layers["a"].weight)

    def gradient(layers, *, seed, order):
        return {"b": [layers["b"][0]], "a": np.full_like(layers["a"].weight, seed)}

    layers = {"b": [X], "a": Layer(X[0], "first")}
    report = check_gradients(model, layers, seed=3, order=2, gradient=gradient)
    assert only(report).argument == "layers['b'][0]"
    assert "layers['a'].weight" in report.checked


def test_a_gradient_of_the_wrong_shape_fails():
    assert "shape (3, 2)" in only(check_gradients(np.sum, X, gradient=lambda x: x.T)).cause


def test_nothing_passes_unchecked():
    assert only(check_gradients(np.log, -np.abs(X), gradient=np.reciprocal)).kind == "unverifiable"
    drowned = check_gradients(lambda x: 1e30 + np.sum(x), X, gradient=np.ones_like)
    assert only(drowned).kind == "unverifiable"


def test_an_xploss_function_needs_no_gradient():
    with xploss.engine("portable"):
        assert check_gradients(xploss.rmse, X, X**2).checked == ("prediction", "target")


@pytest.mark.parametrize(
    ("args", "keywords", "error", "words"),
    [
        ((np.sum, X), {}, TypeError, "as gradient="),
        ((X, X), {}, TypeError, "Pass the function itself"),
        ((np.sum, X), {"gradient": X}, TypeError, "gradient is a ndarray"),
        ((np.sum, [1.0]), {"gradient": np.sign}, TypeError, "no argument to check"),
        ((np.argmax, X), {"gradient": np.sign}, TypeError, "no float array"),
        ((sse, X, X), {"gradient": sse, "check_only": "y"}, ValueError, "are prediction, target"),
        ((np.sin, X), {"gradient": np.cos, "check_second_order": True}, ValueError, "autodiff"),
        ((sse, X, X.T), {"gradient": sse}, ValueError, "broadcast"),
    ],
)
def test_a_bad_call_gets_a_clear_error(args, keywords, error, words):
    with pytest.raises(error, match=words):
        check_gradients(*args, **keywords)


def test_assert_gradients_raises_the_report():
    assert assert_gradients(np.sin, X, gradient=np.cos).passed
    with pytest.raises(AssertionError, match="The sign is flipped"):
        assert_gradients(np.cos, X, gradient=np.sin)
