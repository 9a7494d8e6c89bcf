"""What cannot be tallied or merged says why."""

import numpy as np
import pytest

import xploss
from xploss import Tally, tally

X = np.full((2, 3), 0.5)


@pytest.mark.parametrize(
    ("function", "keywords", "error", "text"),
    [
        (xploss.median_absolute_error, {}, TypeError, "median_absolute_error cannot stream"),
        (xploss.d2_quantile, {}, TypeError, "d2_quantile cannot stream"),
        (xploss.residual, {}, TypeError, "residual has a result for each entry"),
        (xploss.linear_token_stats, {}, TypeError, "linear_token_stats has a result for each"),
        (xploss.mse, {"reduction": "none"}, ValueError, "leaves nothing to merge"),
        (xploss.mse, {"wieght": 2}, TypeError, "unexpected keyword argument 'wieght'"),
        (np.subtract, {}, TypeError, "the first argument is subtract"),
        (X, {}, TypeError, "the first argument is a ndarray"),
    ],
)
def test_a_call_that_cannot_merge_is_refused(function, keywords, error, text):
    with pytest.raises(error, match=f"^tally: .*{text}"):
        tally(function, X, target=X, **keywords)


def test_a_value_outside_its_domain_raises_as_in_the_function():
    with pytest.raises(ValueError, match=r"^rmsle: target\[1\] is -2, but must be"):
        tally(xploss.rmsle, [1.0, 1.0], [0.0, -2.0])


@pytest.mark.parametrize(
    ("function", "data", "keywords", "text"),
    [
        (xploss.mae, X, {"axis": 0}, r"mae\(axis=\(0,\)\)"),
        (xploss.huber, X, {"axis": 0, "delta": 2.0}, r"delta=2.0"),
        (xploss.huber, X, {"axis": 0, "reduction": "sum"}, r"reduction='sum'"),
        (xploss.huber, X, {"axis": 0, "denominator": 2}, r"a denominator or neither"),
        (xploss.huber, X[:, :1], {"axis": 0}, r"outputs \(1,\)"),
    ],
)
def test_tallies_that_do_not_belong_together_are_refused(function, data, keywords, text):
    with pytest.raises(ValueError, match=f"^tally: cannot merge <Tally of huber.* with .*{text}"):
        tally(xploss.huber, X, X, axis=0) + tally(function, data, data, **keywords)


def test_different_numbers_of_classes_are_refused():
    with pytest.raises(ValueError, match=r"3 classes> with .* 2 classes>"):
        sum(tally(xploss.d2_brier, x, target=[0, 1]) for x in (X, X[:, :2]))


def test_a_default_may_be_spelt_out():
    total = tally(xploss.huber, X, 0 * X) + tally(xploss.huber, X, 0 * X, delta=1, weight=2.0)

    assert total.value() == 0.125


def test_array_options_that_finish_a_score_give_nan_if_they_differ():
    total = sum(tally(xploss.dice, X, target=X, smooth=np.array(x)) for x in (1.0, 2.0))

    assert np.isnan(total.value())


@pytest.mark.parametrize("other", [1, 0.5, X, None])
def test_only_a_tally_adds_to_a_tally(other):
    with pytest.raises(TypeError):
        other + tally(xploss.mse, X, X)


def test_a_tally_of_no_function_has_no_value():
    with pytest.raises(ValueError, match=r"^Tally\.value: nothing has been added"):
        Tally().value()
