"""`reduction`, `axis`, `denominator` and `total_weight`, against plain arithmetic."""

import numpy as np

import xploss
from tests.support import oracle
from tests.support.backends import LIBRARIES, MAIN, NUMPY_FUSED, STRICT, TORCH_FUSED, on
from tests.support.cases import FULL, PLAIN, each, frozen, leaders, losses, spread
from tests.support.oracle import assert_all_close, assert_close


def terms_and_counts(case):
    """What each entry adds to the sum, and to the divisor of the mean."""
    weight = case.keywords["weight"] * case.keywords["mask"]
    terms = weight * oracle.value(case.given(weight=None, mask=None, reduction="none"))
    if "class_weight" in case.keywords:
        target, class_weight = case.keywords["target"], case.keywords["class_weight"]
        return terms, weight * (class_weight[target] if case.has_labels else target @ class_weight)
    return terms, weight


@on(*MAIN, STRICT)
@spread(
    losses(FULL),
    none=({"reduction": "none"}, lambda terms, counts: terms),
    sum=({"reduction": "sum"}, lambda terms, counts: terms.sum()),
    mean=({}, lambda terms, counts: terms.sum() / counts.sum()),
    first_axis=({"axis": 0}, lambda terms, counts: terms.sum(0) / counts.sum(0)),
    last_axis=({"axis": (-1,), "reduction": "sum"}, lambda terms, counts: terms.sum(-1)),
    denominator=({"denominator": 2.5}, lambda terms, counts: terms.sum() / 2.5),
)
def test_a_reduction_is_arithmetic_on_the_unreduced_loss(backend, case, variant):
    keywords, reduce = variant
    reduced = case.given(**keywords)

    value, grad = reduced.on(backend.value_and_grad)

    assert_close(value, reduce(*terms_and_counts(case)))
    oracle.assert_near_difference(grad, oracle.derivative(reduced))


@on(*MAIN)
@each(leaders(losses(FULL)))
def test_each_kept_position_can_have_its_own_denominator(backend, case):
    sums = terms_and_counts(case)[0].sum(0)
    denominator = frozen(1.0 + np.arange(sums.size).reshape(sums.shape))

    value = case.given(axis=0, denominator=denominator).on(backend.value)

    assert_close(value, sums / denominator)


@on(*MAIN, STRICT)
@each([case for case in PLAIN if case.takes("axis") and not case.takes("reduction")])
def test_a_score_along_an_axis_scores_each_slice(backend, case):
    slices = [case.changed(lambda a, i=i: a[:, i]) for i in range(case.x.shape[1])]

    assert_close(
        case.given(axis=(0, 2)[: len(case.entries) - 1]).on(backend.value),
        [oracle.value(s) for s in slices],
    )


@on(*MAIN, STRICT)
@each([case for case in PLAIN if case.row_keyword])
def test_the_row_can_lie_along_any_axis(backend, case):
    value, grad = oracle.value_and_grad(case)
    rows = ["prediction"] if case.has_labels else case.definition.data
    moved = case.changed(lambda a: np.moveaxis(a, -1, 1).copy(), rows)

    found = moved.given(**{case.row_keyword: 1}).on(backend.value_and_grad)

    assert_all_close(found, (value, np.moveaxis(grad, -1, 1)))


def total_weight(case, backend):
    names = ("target", "weight", "mask", "class_weight", "axis")
    keywords = {name: case.keywords[name] for name in names if name in case.keywords}
    with backend.active(case.x):
        return backend.numpy(xploss.total_weight(case.function, **backend.arrays(keywords)))


@on(*LIBRARIES, NUMPY_FUSED, TORCH_FUSED)
@spread(losses(FULL), all_axes=None, first_axis=0)
def test_total_weight_is_the_divisor_of_the_mean(backend, case, variant):
    found = total_weight(case.given(axis=variant), backend)

    assert_close(found, terms_and_counts(case)[1].sum(variant))


@on(*LIBRARIES)
@each(leaders(losses([case.selective() for case in PLAIN])))
def test_micro_batches_over_a_shared_denominator_add_up_to_the_whole(backend, case):
    parts = [case.changed(lambda a, rows=rows: a[rows]) for rows in (slice(2), slice(2, None))]
    denominator = frozen(sum(total_weight(part, backend) for part in parts))

    values = [part.given(denominator=denominator).on(backend.value) for part in parts]

    assert_close(sum(values), oracle.value(case))
