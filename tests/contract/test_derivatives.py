"""First and second derivatives, against finite differences."""

import numpy as np
import pytest

from tests.support import oracle
from tests.support.backends import AUTODIFF, JAX_EAGER, MAIN, STRICT, on
from tests.support.cases import EXAMPLES, FULL, each, frozen, is_float, leaders, losses
from tests.support.oracle import assert_close, assert_near_difference


def upstream_for(case):
    return frozen(case.rng().uniform(-2, 2, oracle.value(case).shape))


@pytest.mark.unsampled
@on(*MAIN, STRICT)
@each(EXAMPLES)
def test_value_and_gradient_match_the_value_and_its_finite_differences(backend, case):
    value, grad = case.on(backend.value_and_grad)

    assert_close(value, oracle.value(case))
    assert_near_difference(grad, oracle.derivative(case))


@on(*MAIN, STRICT)
@each(FULL)
def test_gradient_accounts_for_weight_and_mask(backend, case):
    value, grad = case.on(backend.value_and_grad)

    assert_close(value, oracle.value(case))
    assert_near_difference(grad, oracle.derivative(case))


@on(JAX_EAGER)
@each(leaders(FULL))
def test_gradient_needs_no_jit(backend, case):
    assert_near_difference(case.on(backend.value_and_grad)[1], oracle.derivative(case))


@on(*MAIN, STRICT)
@each(FULL)
def test_hessian_diagonal_matches_finite_differences(backend, case):
    assert_near_difference(case.on(backend.hessian_diagonal), oracle.derivative(case, order=2))


@on(*AUTODIFF)
@each(FULL)
def test_the_gradient_can_itself_be_differentiated(backend, case):
    vector = case.rng().uniform(-1, 1, case.x.shape)

    assert_near_difference(
        case.on(backend.hessian_times, vector), oracle.hessian_times(case, vector)
    )


@on(*AUTODIFF)
@each(FULL)
def test_gradients_reach_target_weight_and_options(backend, case):
    case = case.given(**{k: frozen(v) for k, v in case.keywords.items() if isinstance(v, float)})
    by = tuple(name for name, x in case.keywords.items() if is_float(x) and case.varies(name))
    upstream = upstream_for(case)

    grads = case.on(backend.without_kernels().pull_back, by, upstream)

    for name, grad in zip((case.first, *by), grads, strict=True):
        assert_near_difference(grad, oracle.derivative(case, name, upstream=upstream))


@on(*AUTODIFF)
@each(leaders(losses(FULL)))
def test_the_gradient_reaches_a_denominator(backend, case):
    case = case.given(denominator=frozen(2.5))

    _, grad = case.on(backend.without_kernels().pull_back, ("denominator",), frozen(1.0))

    assert_close(grad, -oracle.value(case) / 2.5)


@on(*AUTODIFF)
@each([case for case in leaders(FULL) if not case.has_labels and case.varies("target")])
def test_a_kernel_gives_the_gradient_by_the_target_too(backend, case):
    upstream = upstream_for(case)

    grads = case.on(backend.pull_back, ("target",), upstream)

    for name, grad in zip(("prediction", "target"), grads, strict=True):
        assert_near_difference(grad, oracle.derivative(case, name, upstream=upstream))


@on(*AUTODIFF)
@each(leaders(losses(FULL)))
def test_each_unreduced_entry_takes_its_own_upstream_gradient(backend, case):
    case = case.given(reduction="none")
    upstream = upstream_for(case)

    (grad,) = case.on(backend.pull_back, (), upstream)

    assert np.ptp(upstream) > 0
    assert_near_difference(grad, oracle.derivative(case, upstream=upstream))
