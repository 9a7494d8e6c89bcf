"""Each registered function is an ordinary, public, documented Python function."""

import inspect
import pickle

import pytest

import xploss
from tests.support import oracle
from tests.support.cases import PLAIN, each, losses


@each(PLAIN)
def test_it_is_exported_under_its_own_name(case):
    assert case.name in xploss.__all__
    assert getattr(xploss, case.name) is case.function


@each(PLAIN)
def test_it_pickles_by_name(case):
    assert pickle.loads(pickle.dumps(case.function)) is case.function


@each(PLAIN)
def test_its_gradient_function_pickles(case):
    restored = pickle.loads(pickle.dumps(xploss.value_and_grad(case.function)))

    with xploss.engine("portable"):
        oracle.assert_all_close(restored(case.x, **case.keywords), oracle.value_and_grad(case))


@each(PLAIN)
def test_its_signature_spells_out_every_keyword_and_default(case):
    parameters = inspect.signature(case.function).parameters.values()
    optional = [p for p in parameters if p.name not in case.definition.data]

    assert {p.name: p.default for p in optional} == case.definition.keywords
    assert all(p.kind is p.KEYWORD_ONLY for p in optional)


@each(PLAIN)
def test_passing_the_defaults_changes_nothing(case):
    oracle.assert_close(oracle.value(case.given(**case.definition.keywords)), oracle.value(case), 0)


@each(losses(PLAIN))
def test_a_loss_takes_prediction_target_and_the_shared_keywords(case):
    shared = {"weight": None, "mask": None, "reduction": "mean", "axis": None, "denominator": None}

    assert list(inspect.signature(case.function).parameters)[:2] == ["prediction", "target"]
    assert shared.items() <= case.definition.keywords.items()


@each(PLAIN)
def test_it_refuses_a_misspelt_keyword(case):
    with pytest.raises(TypeError, match=f"^{case.name}: .*'wieght'. Did you mean weight"):
        case.function(case.x, wieght=1.0, **case.keywords)


@each(PLAIN)
def test_its_docstring_has_an_example(case):
    assert ">>> " in case.function.__doc__


@pytest.mark.parametrize("score", [xploss.r2, xploss.residual, xploss.regression_report])
def test_a_score_that_is_not_symmetric_takes_its_target_by_keyword_only(score):
    with pytest.raises(TypeError, match="positional"):
        score([1.0, 2.0], [2.0, 4.0])
