"""Kinds of input that other libraries get wrong.

Each case in faults.json says why it is there. It holds the exact value, or "error", and where
it matters the gradient of the value's sum.
"""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import xploss
from tests.accuracy.referee import limits, rounded
from tests.support.backends import JAX_EAGER, MAIN, Jax, on

FAULTS = json.loads(Path(__file__).with_name("faults.json").read_text())

pytestmark = on(*MAIN, JAX_EAGER)


def faults(refused):
    chosen = [fault for fault in FAULTS if (fault["value"] == "error") == refused]
    return pytest.mark.parametrize("fault", chosen, ids=lambda fault: fault["id"])


def array(values, dtype):
    return rounded(np.array(values, object), dtype)  # infinities and NaN are spelt as strings


def working_dtype(fault):
    return "float64" if fault["dtype"] == "float64" else "float32"


def answers(backend, fault, order):
    keywords = {"target": array(fault["target"], fault.get("target_dtype", fault["dtype"]))}
    for name, value in fault["options"].items():
        dtype = "bool" if name == "mask" else working_dtype(fault)
        keywords[name] = array(value, dtype) if isinstance(value, list) else value
    prediction = array(fault["prediction"], fault["dtype"])
    return backend.derivatives(getattr(xploss, fault["loss"]), prediction, order, **keywords)


def assert_exact(found, right, dtype):
    eps, tiny, _ = limits(dtype)
    tolerance = eps * (2 if dtype.endswith("16") else 64)
    right = array(right, "float64")
    np.testing.assert_allclose(found.astype(np.float64), right, tolerance, tiny, strict=True)


@faults(refused=False)
def test_a_hard_case_gets_the_exact_answer(backend, fault):
    highest = int("grad" in fault)
    # The value alone comes from another kernel. Under JAX it is the same formula.
    for order in [highest] if isinstance(backend, Jax) else range(highest + 1):
        value, *grads = answers(backend, fault, order)

        assert_exact(value, fault["value"], working_dtype(fault))
        for grad in grads:
            assert_exact(grad, fault["grad"], fault["dtype"])


@faults(refused=True)
def test_invalid_input_never_gets_a_finite_answer(backend, fault):
    if backend.raises:
        with pytest.raises(ValueError, match=f"^{fault['loss']}: "):
            answers(backend, fault, 0)
    else:
        with suppress(ValueError):  # a wrong shape can be refused without reading values
            assert np.isnan(answers(backend, fault, 0)[0]).any()
