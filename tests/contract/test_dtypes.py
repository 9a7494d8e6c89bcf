"""What each dtype computes in, and what it returns."""

import ml_dtypes
import numpy as np
import pytest

from tests.support import oracle
from tests.support.backends import JAX_EAGER, MAIN, NUMPY_PORTABLE, TORCH_PORTABLE, on
from tests.support.cases import PLAIN, each, frozen, leaders, spread
from tests.support.oracle import assert_all_close, assert_close
from xploss import softmax_cross_entropy
from xploss._patterns.examples import bounds

LABELLED = [case for case in PLAIN if case.has_labels]


@on(*MAIN)
@each(PLAIN)
def test_float64_stays_float64(backend, case):
    value, grad = case.on(backend.value_and_grad)

    assert (value.dtype, grad.dtype) == (np.float64, np.float64)


@on(*MAIN)
@each(PLAIN)
def test_float32_stays_float32(backend, case):
    value, grad = case.astype(np.float32).on(backend.value_and_grad)

    assert (value.dtype, grad.dtype) == (np.float32, np.float32)
    assert_all_close((value, grad), oracle.value_and_grad(case))


@on(*MAIN)
@spread(PLAIN, float16=np.float16, bfloat16=ml_dtypes.bfloat16)
def test_16_bit_floats_give_a_float32_value_and_a_gradient_like_themselves(backend, case, variant):
    value, grad = case.astype(variant).on(backend.value_and_grad)

    assert (value.dtype, grad.dtype) == (np.float32, variant)
    assert_all_close((value, grad), oracle.value_and_grad(case))


def whole_numbers(case):
    """`case` with data of 0s and 1s, or nothing but 1s where 0 is not inside the domain."""
    x = case.x > np.median(case.x) if bounds(case.definition, case.first)[0] < 0 else case.x > 0
    case = case.given(**{case.first: x.astype(np.float64)})
    return (
        case
        if case.has_labels
        else case.changed(lambda a: 1.0 * (a > a.mean()), ["target", "negative"])
    )


@on(*MAIN)
@spread(leaders(PLAIN), uint8=np.uint8, bool=np.bool_)
def test_small_integers_and_booleans_compute_in_float32(backend, case, variant):
    case = whole_numbers(case)

    value = case.astype(variant).on(backend.value)

    assert value.dtype == np.float32
    assert_close(value, oracle.value(case))


@on(NUMPY_PORTABLE, TORCH_PORTABLE, JAX_EAGER)
@spread(PLAIN, int32=np.int32, int64=np.int64)
def test_wide_integers_compute_in_the_default_float(backend, case, variant):
    case = whole_numbers(case)

    value = case.astype(variant).on(backend.value)

    assert value.dtype == (np.float64 if backend.suite == "numpy" else np.float32)
    assert_close(value, oracle.value(case))


@on(*MAIN)
@spread(LABELLED, uint8=np.uint8, int16=np.int16, int32=np.int32)
def test_labels_can_have_any_integer_dtype(backend, case, variant):
    narrow = case.changed(lambda labels: frozen(labels, variant), ["target"])

    assert_close(narrow.on(backend.value), oracle.value(case))


@on(*MAIN)
def test_the_unsigned_label_156_is_not_taken_for_minus_100(backend):
    logits, labels = np.zeros((1, 200)), np.array([156], np.uint8)

    assert_close(backend.value(softmax_cross_entropy, logits, target=labels), np.log(200))


@on(*MAIN)
@each(leaders(PLAIN))
def test_a_float64_weight_does_not_widen_the_result(backend, case):
    case = case.astype(np.float32).given(weight=case.selective().keywords["weight"])

    value = case.on(backend.value)

    assert value.dtype == np.float32
    assert_close(value, oracle.value(case))


@on(NUMPY_PORTABLE, TORCH_PORTABLE, JAX_EAGER)
@each(leaders(PLAIN))
@pytest.mark.parametrize("convert", [np.ndarray.tolist, np.asarray], ids=["list", "numpy"])
def test_a_list_or_numpy_target_goes_beside_any_prediction(backend, case, convert):
    narrow = case.astype(np.float32)

    with backend.active(narrow.x):
        x = backend.array(narrow.x)
        value = case.function(x, target=convert(narrow.keywords["target"]))

    assert isinstance(value, np.float32 if backend.suite == "numpy" else type(x))
    assert backend.numpy(value).dtype == np.float32
    assert_close(backend.numpy(value), oracle.value(case))
