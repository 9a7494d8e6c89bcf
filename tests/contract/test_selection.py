"""Weights and masks."""

import numpy as np
import pytest

from tests.support import oracle
from tests.support.backends import AUTODIFF, MAIN, STRICT, on
from tests.support.cases import FULL, PLAIN, each, frozen, is_float, losses, reduces, spread
from tests.support.oracle import assert_all_close, assert_close

LABELLED = [case.selective() for case in PLAIN if case.has_labels]


def per_sample(case, values):
    return frozen(np.reshape(values, (-1,) + (1,) * (len(case.entries) - 1)))


def spoiled(case, garbage, where):
    """`case` with `garbage` in its float data and weight at the entries in `where`."""

    def spoil(array):
        array = array.copy()
        array[where] = garbage if is_float(array) else 10**6
        return array

    return case.changed(spoil, ("prediction", "target", "negative", "weight"))


@on(*MAIN, STRICT)
@spread(
    [case for case in PLAIN if reduces(case)],
    weight=("weight", [2.0, 1.0, 0.0, 3.0, 1.0]),
    mask=("mask", [True, False, True, True, False]),
)
def test_a_weight_repeats_a_sample_and_a_mask_deletes_it(backend, case, variant):
    keyword, repeats = variant
    repeated = case.changed(lambda a: np.repeat(a, np.array(repeats, int), axis=0))

    value = case.given(**{keyword: per_sample(case, repeats)}).on(backend.value)

    assert_close(value, oracle.value(repeated))


@on(*MAIN, STRICT)
@each(FULL)
@pytest.mark.parametrize("garbage", [np.nan, np.inf, -1e300])
def test_a_dropped_entry_reaches_neither_value_nor_gradient(backend, case, garbage):
    dropped = ~case.keywords["mask"]

    value, grad = spoiled(case, garbage, dropped).on(backend.value_and_grad)

    assert_all_close((value, grad), oracle.value_and_grad(case))
    assert not grad[dropped].any()


@on(*MAIN)
@each(FULL)
def test_a_dropped_entry_does_not_reach_the_second_derivative(backend, case):
    curvature = spoiled(case, np.nan, ~case.keywords["mask"]).on(backend.hessian_diagonal)

    np.testing.assert_array_equal(curvature, case.on(backend.hessian_diagonal))


@on(*AUTODIFF)
@each(losses(FULL)[::4])
def test_a_dropped_entry_gives_target_and_weight_no_gradient(backend, case):
    dropped = ~case.keywords["mask"]
    pull_back = backend.without_kernels().pull_back

    grads = spoiled(case, np.nan, dropped).on(pull_back, ("target", "weight"), frozen(1.0))

    assert all(np.isfinite(grad).all() and not grad[dropped].any() for grad in grads)


@on(*MAIN, STRICT)
@each(losses(FULL))
@pytest.mark.parametrize("keyword", ["mask", "weight"])
def test_a_mean_of_nothing_is_zero_with_zero_gradient(backend, case, keyword):
    value, grad = case.changed(np.zeros_like, [keyword]).on(backend.value_and_grad)

    assert value == 0
    assert not grad.any()


@on(*MAIN, STRICT)
@each(FULL)
@pytest.mark.parametrize("nan", [np.nan, -np.nan], ids=["nan", "-nan"])
def test_nan_in_a_kept_entry_gives_nan(backend, case, nan):
    x = case.x.copy()
    x.flat[0] = nan

    value, _ = case.given(**{case.first: x}).on(backend.value_and_grad)

    assert np.isnan(value.flat[0])


@on(*MAIN, STRICT)
@each(LABELLED)
def test_an_ignored_label_drops_its_row(backend, case):
    mask = case.keywords["mask"]
    ignoring = spoiled(case, np.nan, ~mask).given(
        target=np.where(mask, case.keywords["target"], -100), mask=np.ones_like(mask)
    )

    assert_all_close(ignoring.on(backend.value_and_grad), oracle.value_and_grad(case))


@on(*MAIN)
@each(LABELLED)
def test_ignore_index_can_name_a_real_class(backend, case):
    masked = case.given(mask=case.keywords["mask"] & (case.keywords["target"] != 1))

    found = case.given(ignore_index=1).on(backend.value_and_grad)

    assert_all_close(found, oracle.value_and_grad(masked))
