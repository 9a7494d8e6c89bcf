"""`check_loss` and the command pass what is right, and notice each kind of break."""

import functools
import sys
from textwrap import dedent

import numpy as np
import pytest

import xploss
from xploss.__main__ import main
from xploss._core.registry import REGISTRY
from xploss.testing import check_loss
from xploss.testing._contract import Contract
from xploss.testing._devices import REFERENCE, devices
from xploss.testing._samples import sample
from xploss.testing._trial import run

SUITES = [pytest.param(name, marks=getattr(pytest.mark, name)) for name in ("torch", "jax")]


@xploss.elementwise_loss
def cauchy(xp, prediction, target, scale=1.0):
    return xp.log1p(((prediction - target) / scale) ** 2)


@pytest.mark.parametrize("name", REGISTRY)
def test_check_gradients_passes_every_built_in(name):
    """With probes on other backends too, see the exhaustive test below."""
    contract = Contract(REGISTRY[name].function, {})
    row = run(contract, REFERENCE, full=False)
    assert not row.failures
    assert (row.gradient_error is not None) == contract.on_numpy


@pytest.mark.exhaustive
@pytest.mark.parametrize("backend", ["numpy", *SUITES])
@pytest.mark.parametrize("name", REGISTRY)
def test_every_built_in_keeps_the_whole_contract(name, backend):
    assert check_loss(REGISTRY[name].function, backends=backend).passed


@pytest.mark.parametrize(
    ("backend", "paths"),
    [
        pytest.param("numpy", ["numba", "portable"], marks=pytest.mark.exhaustive),
        pytest.param("torch", ["numba", "portable"], marks=pytest.mark.torch),
        pytest.param("jax", ["xla"], marks=[pytest.mark.jax, pytest.mark.exhaustive]),
    ],
)
def test_a_users_loss_keeps_the_contract_on_each_path(backend, paths):
    report = check_loss(cauchy, scale=0.5, backends=backend)
    assert [row.path for row in report.rows if row.device == "cpu"] == paths
    assert all(0 < row.gradient_error < 1e-5 for row in report.rows)


def broken(change):
    """`mse`, with ``change(mse, prediction, target, **keywords)`` in place of its body."""

    @functools.wraps(xploss.mse)
    def loss(prediction, target, **keywords):
        return change(xploss.mse, prediction, target, **keywords)

    return loss


def multiplies_by_the_mask(mse, p, t, mask=True, weight=1.0, **keywords):
    return mse(p, t, weight=weight * mask, **keywords)


def ignores_the_denominator(mse, p, t, denominator=None, **keywords):
    return mse(p, t, **keywords)


def ignores_weights(mse, p, t, weight=None, **keywords):
    return mse(p, t, **keywords)


def drifts_in_float32(mse, p, t, **keywords):
    return mse(p, t + np.float32(0.01) if t.dtype == np.float32 else t, **keywords)


def widens(mse, p, t, **keywords):
    return mse(p, t.astype(np.float64), **keywords)


def overwrites_the_target(mse, p, t, **keywords):
    t += 1
    return mse(p, t - 1, **keywords)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (multiplies_by_the_mask, "masks and weights: the value is nan"),
        (ignores_the_denominator, "reductions: the mean with a denominator is"),
        (ignores_weights, "reductions: the unreduced loss"),
        (drifts_in_float32, "float32: the "),
        (widens, "float32: the value is float64, not float32"),
        (overwrites_the_target, "float32: target was changed in place"),
    ],
)
def test_a_broken_promise_is_named(change, words):
    failures = run(Contract(broken(change), {}), devices("numpy")[-1]).failures
    assert any(failure.startswith(words) for failure in failures), failures


def test_given_arrays_replace_the_random_ones():
    @xploss.elementwise_loss
    def root(xp, prediction, target):
        return xp.log(prediction) * target

    assert "give elementwise_loss its domains" in run(Contract(root, {}), REFERENCE).failures[0]
    positive = {name: np.abs(x[0]) for name, x in sample(root).items()}
    assert not run(Contract(root, positive), REFERENCE, full=False).failures


@pytest.mark.parametrize(
    ("loss", "keywords", "error", "words"),
    [
        (np.sum, {}, TypeError, "sum is no xploss loss"),
        (xploss.mse, {"reduction": "sum"}, TypeError, "varies reduction"),
        (xploss.mse, {"backends": "tensorflow"}, ValueError, "those that are installed"),
        (xploss.mse, {"delta": 1.0}, TypeError, "delta"),
    ],
)
def test_a_bad_call_gets_a_clear_error(loss, keywords, error, words):
    with pytest.raises(error, match=words):
        check_loss(loss, **keywords)


def test_the_command_prints_a_row_for_each_loss_and_engine(capsys):
    assert main(["check", "mse", "mae", "--backend=numpy", "--device=cpu", "--no-full"]) == 0
    _, header, *rows, _, summary = capsys.readouterr().out.splitlines()
    assert header.split() == ["loss", "backend", "device", "path", "value", "gradient", "result"]
    assert [row.split()[:5] for row in rows[1:3]] == [
        ["2/4", "mse", "numpy", "cpu", "portable"],
        ["3/4", "mae", "numpy", "cpu", "numba"],
    ]
    assert summary == "4 passed, 0 failed"


def test_the_command_fails_on_a_users_faulty_loss(capsys, tmp_path, monkeypatch):
    source = """
        import xploss

        @xploss.elementwise_loss
        def distance(xp, prediction, target):
            return xp.abs(prediction - xp.detach(target))
    """
    (tmp_path / "my_faulty_losses.py").write_text(dedent(source))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    assert main(["check", "my_faulty_losses:distance", "--backend=numpy", "--engine=portable"]) == 1
    assert "No gradient reaches this argument" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("hubber", "Did you mean huber?"),
        ("no_such_module:loss", "No module named"),
        ("math:sqrt", "sqrt is no xploss loss"),
        ("--device=tpu", "no device tpu here"),
    ],
)
def test_the_command_refuses_bad_arguments(argument, words, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["check", "--backend=numpy", argument, "mse"])
    assert words in capsys.readouterr().err
