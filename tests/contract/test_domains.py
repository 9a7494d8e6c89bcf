"""A value outside its domain raises where it can be read, and gives NaN elsewhere."""

import math

import numpy as np
import pytest

from tests.support.backends import JAX_EAGER, MAIN, NUMPY_PORTABLE, STRICT, on
from tests.support.cases import FULL, PLAIN, each, frozen, leaders


def outside(domain):
    """A value past each end that `domain` has."""
    ends = ((domain.low, -0.25), (domain.high, 0.25))
    return [end + step for end, step in ends if math.isfinite(end)]


def violations(cases, keep):
    """Runs a test on each end of the domain of each argument that `keep` accepts."""
    rows = [
        pytest.param(case, name, bad, id=f"{case}-{name}={bad}")
        for case in cases
        for name, domain in case.definition.domains.items()
        if keep(case.keywords.get(name, case.x if name == case.first else None))
        and not (name == "target" and case.has_labels)
        for bad in outside(domain)
    ]
    return pytest.mark.parametrize(("case", "name", "bad"), rows)


def assert_refused(backend, case, name, bad):
    """With `bad` as the first element of the argument `name`, there is no finite answer."""

    def spoil(argument):
        array = np.array(argument)
        array.flat[0] = bad
        return frozen(array)

    case = case.changed(spoil, [name])
    if backend.raises:
        with pytest.raises(
            ValueError, match=rf"^{case.name}: {name}(\[.*\])? is {bad}, but must be"
        ):
            case.on(backend.value_and_grad)
    else:
        assert np.isnan(case.on(backend.value_and_grad)[0].flat[0])


@on(*MAIN, STRICT)
@violations(FULL, lambda argument: isinstance(argument, np.ndarray))
def test_an_array_outside_its_domain_is_refused(backend, case, name, bad):
    assert_refused(backend, case, name, bad)


@on(JAX_EAGER)
@violations(leaders(FULL), lambda argument: isinstance(argument, np.ndarray))
def test_eager_jax_raises_under_its_own_autodiff(backend, case, name, bad):
    assert_refused(backend, case, name, bad)


@on(*MAIN)
@violations(FULL, lambda argument: isinstance(argument, float))
def test_an_option_held_in_an_array_is_checked_too(backend, case, name, bad):
    assert_refused(backend, case, name, bad)


@on(NUMPY_PORTABLE)
@violations(FULL, lambda argument: isinstance(argument, float))
def test_a_number_outside_its_domain_raises(backend, case, name, bad):
    with pytest.raises(ValueError, match=f"^{case.name}: {name} is {bad}, but must be"):
        case.given(**{name: bad}).on(backend.value)


@on(*MAIN, STRICT)
@each([case for case in PLAIN if case.has_labels])
@pytest.mark.parametrize("label", [-1, 3, 1000])
def test_a_label_that_is_no_class_is_refused(backend, case, label):
    assert_refused(backend, case, "target", label)
