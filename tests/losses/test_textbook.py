"""Every registered function against its textbook definition, at ordinary inputs."""

import pytest

from tests.support import oracle, textbook
from tests.support.backends import NUMPY_FUSED, NUMPY_PORTABLE, STRICT, TORCH_FUSED, on
from tests.support.cases import EXAMPLES, PLAIN, each, frozen, make
from tests.support.oracle import assert_close

CLASS_WEIGHT = frozen([0.5, 1.0, 3.0])


@on(NUMPY_PORTABLE, STRICT)
@each(EXAMPLES)
def test_each_entry_has_the_textbook_value(backend, case):
    unreduced = case.given(reduction="none") if case.takes("reduction") else case

    assert_close(unreduced.on(backend.value), textbook.evaluate(case))


@on(NUMPY_FUSED, TORCH_FUSED)
@each(PLAIN)
def test_a_kernel_for_the_value_alone_gives_the_textbook_value(backend, case):
    expected = textbook.evaluate(case)

    assert_close(case.on(backend.value), expected.mean() if case.takes("reduction") else expected)


@pytest.mark.parametrize(
    "name",
    [case.name for case in PLAIN if case.takes("class_weight") and case.takes("label_smoothing")],
)
@pytest.mark.parametrize("smoothing", [0.0, 0.25, 1.0])
@pytest.mark.parametrize("soft", [False, True], ids=["labels", "soft"])
def test_class_weights_scale_the_smoothed_target_and_count_the_given_one(name, smoothing, soft):
    case = make(name, {"label_smoothing": smoothing, "class_weight": CLASS_WEIGHT}, soft=soft)
    target = case.keywords["target"]
    counts = target @ CLASS_WEIGHT if soft else CLASS_WEIGHT[target]

    assert_close(oracle.value(case), textbook.evaluate(case).sum() / counts.sum())
