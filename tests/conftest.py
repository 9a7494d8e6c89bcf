"""Sorts the tests into suites.

A test belongs to exactly one suite, which its markers name:

======  ==========================================================
numpy   NumPy, numba and array-api-strict. The suite of unmarked tests.
torch   torch and Triton, without JAX
jax     JAX, without torch
parity  every framework and peer together
cuda    a CUDA device
======  ==========================================================

``pytest --suite torch`` runs one suite, and fails if what it needs is missing. Plain
``pytest`` runs every suite that the environment can.
"""

import os
import zlib
from functools import cache
from importlib.util import find_spec

import pytest

pytest.register_assert_rewrite("tests.support")

SUITES = {
    "cuda": ("torch", "jax"),
    "parity": ("torch", "jax"),
    "torch": ("torch",),
    "jax": ("jax",),
    "numpy": (),
}
"""What each suite needs. A test with several markers goes to the first of them here."""

# JAX would otherwise take most of the device, and leave torch none.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_addoption(parser):
    parser.addoption("--suite", choices=list(SUITES), help="run the tests of one suite")
    parser.addoption("--seed", type=int, default=0, help="draw other cases for tests/accuracy")
    parser.addoption("--exhaustive", action="store_true", help="also run the tests marked so")


def pytest_configure(config):
    for suite in SUITES:
        config.addinivalue_line("markers", f"{suite}: belongs to the {suite} suite")
    config.addinivalue_line("markers", "exhaustive: costs much and adds little, so is opt-in")
    config.addinivalue_line("markers", "unsampled: a contract test that runs on every function")
    suite = config.getoption("suite")
    if suite and lacking(suite):
        raise pytest.UsageError(f"the {suite} suite needs {lacking(suite)}")


@cache
def lacking(suite):
    """What this environment lacks to run `suite`, or "" if nothing."""
    missing = " and ".join(name for name in SUITES[suite] if not find_spec(name))
    if missing or suite != "cuda":
        return missing
    import torch

    return "" if torch.cuda.is_available() else "a CUDA device, and torch sees none"


def suite_of(item):
    marked = {mark.name for mark in item.iter_markers()}
    if {"torch", "jax"} <= marked:
        marked.add("parity")
    return next((suite for suite in SUITES if suite in marked), "numpy")


def drawn(test, function, one_in):
    return zlib.crc32(f"{test} {function}".encode()) % one_in == 0


def sampled_out(item):
    """Whether only ``--exhaustive`` runs this contract or accuracy test.

    Most of them compile a kernel or an XLA program, and the patterns do the work that they
    check. So where compiling is involved, each takes its own sample of the functions.
    """
    from tests.support.cases import HEADLINE

    given = getattr(getattr(item, "callspec", None), "params", {})
    if item.path.name == "test_accuracy.py" and "backend" in given:
        compiles = given["backend"].path != "portable"
        return (
            compiles and given["dtype"] != "float32" and not drawn(given["name"], given["dtype"], 4)
        )
    if item.path.parent.name != "contract" or item.get_closest_marker("unsampled"):
        return False
    if not {"case", "backend"} <= given.keys() or given["case"].name in HEADLINE:
        return False
    compiles = given["backend"].name != "numpy-portable"
    return compiles and not drawn(item.originalname, given["case"].name, 10)


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(config, items):
    chosen, exhaustive = config.getoption("suite"), config.getoption("exhaustive")
    kept, dropped = [], []
    for item in items:
        suite = suite_of(item)
        item.add_marker(suite)
        affordable = exhaustive or not (item.get_closest_marker("exhaustive") or sampled_out(item))
        (kept if chosen in (None, suite) and affordable else dropped).append(item)
        if chosen is None and lacking(suite):
            item.add_marker(pytest.mark.skip(reason=f"needs {lacking(suite)}"))
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


def pytest_runtest_setup(item):
    # XLA's compile time is most of the JAX suite. Accuracy and kernels keep its real settings.
    if suite_of(item) == "jax" and not lacking("jax"):
        import jax

        quick = item.path.parent.name not in ("accuracy", "kernels")
        jax.config.update("jax_disable_most_optimizations", quick)
