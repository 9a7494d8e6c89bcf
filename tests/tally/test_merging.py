"""The sum of the parts' tallies gives the value of the whole."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xploss
from tests.support import oracle
from tests.support.backends import (
    CUDA_FUSED,
    JAX_EAGER,
    NUMPY_FUSED,
    NUMPY_PORTABLE,
    STRICT,
    TORCH_FUSED,
    on,
)
from tests.support.cases import each
from tests.support.oracle import assert_close
from tests.tally.parts import SCORES, STREAMING, named, offset, parts, r2, tally_of
from xploss import Tally, tally


def assert_merges(backend, case, edges=(0, 1, 1, 3, 5)):
    with backend.active(case.x):
        pieces = [tally_of(backend, part) for part in parts(case, edges)]
        for total in (sum(pieces), sum(reversed(pieces), pieces[0].empty())):
            assert_close(backend.numpy(total.value()), oracle.value(case))


@each(STREAMING)
def test_every_loss_and_score_merges(case):
    assert_merges(NUMPY_PORTABLE, case)
    assert_merges(STRICT, case)
    assert_merges(
        NUMPY_PORTABLE,
        replace(
            case, keywords={k: x for k, x in case.keywords.items() if k not in ("weight", "mask")}
        ),
    )


@on(NUMPY_FUSED, TORCH_FUSED, JAX_EAGER, CUDA_FUSED)
@each(named("huber", "r2"))
def test_each_library_gathers_on_its_own_path(backend, case):
    with backend.active(case.x):
        assert xploss.explain(tally_of, backend, case).path == backend.path
    assert_merges(backend, case, (0, 2, 5))


@pytest.mark.exhaustive
@on(NUMPY_FUSED, TORCH_FUSED, JAX_EAGER, CUDA_FUSED)
@each(SCORES)
def test_every_score_merges_on_every_path(backend, case):
    assert_merges(backend, case)


@each(named("huber", "softmax_focal", "rmse", "max_error", "dice", "generalized_dice"))
def test_axis_keeps_a_result_for_each_position(case):
    assert_merges(NUMPY_PORTABLE, case.given(axis=0))


@each(named("huber"))
@pytest.mark.parametrize("keywords", [{"reduction": "sum"}, {"denominator": 7.0}], ids=str)
def test_sums_and_shared_denominators_add_up(case, keywords):
    assert_merges(NUMPY_PORTABLE, case.given(**keywords))


@each(named("r2", "d2_tweedie"))
@pytest.mark.parametrize("multioutput", ["uniform_average", np.arange(6.0).reshape(2, 3)], ids=type)
def test_columns_combine_after_merging(case, multioutput):
    assert_merges(NUMPY_PORTABLE, case.given(multioutput=multioutput))


@pytest.mark.parametrize("power", [-1.0, 0, 1, 1.5])
def test_a_deviance_merges_parts_whose_own_mean_is_no_valid_prediction(power):
    prediction = np.array([0.5, 0.25, 1, 2, 3, 4])
    target = np.array([0.0, 0, 0, 2, 4, 5]) - (power <= 0) * np.array([1, 2, 0, 0, 0, 0])
    score = partial(xploss.d2_tweedie, power=power)

    total = sum(tally(score, prediction[i : i + 1], target=target[i : i + 1]) for i in range(6))

    assert_close(total.value(), score(prediction, target=target))


def test_a_users_loss_merges():
    @xploss.elementwise_loss
    def scaled(xp, prediction, target, scale):
        return xp.abs(prediction - target) / scale

    total = tally(scaled, [[2, 4]], [[0, 0]], scale=2, axis=0)
    total += tally(scaled, [[4, 0], [6, 2]], np.zeros((2, 2)), scale=2, axis=0)

    assert_close(total.value(), [2, 1])


def _in_sweeps():
    rng = np.random.default_rng(0)
    hidden, other, matrix = rng.normal(size=(3, 4, 5, 3))
    labels, weight = rng.integers(1, 3, (4, 5)), rng.uniform(size=(4, 1))
    ignoring = np.where(np.tri(4, 5), labels, -100)
    yield (
        xploss.linear_cross_entropy,
        {"hidden": hidden, "target": ignoring},
        {"projection": matrix[0], "class_weight": np.arange(5.0)},
    )
    yield (
        xploss.linear_kl_divergence,
        {"hidden": hidden, "teacher_hidden": other, "weight": weight},
        {"projection": matrix[0], "teacher_projection": matrix[1]},
    )
    yield (
        xploss.ctc,
        {
            "prediction": hidden,
            "target": labels[:, :2],
            "weight": weight[:, 0],
            "lengths": np.array([3, 4, 5, 5]),
        },
        {},
    )


@pytest.mark.parametrize(("loss", "samples", "shared"), list(_in_sweeps()))
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_losses_without_a_graph_merge_through_their_divisor(loss, samples, shared, reduction):
    loss = partial(loss, reduction=reduction, **shared)
    pieces = [{name: x[at] for name, x in samples.items()} for at in (slice(1), slice(1, 4))]

    with xploss.engine("portable"):
        assert_close(sum(tally(loss, **piece) for piece in pieces).value(), loss(**samples))


def test_a_contrastive_loss_averages_over_the_pairs_of_each_part():
    embeddings = np.random.default_rng(0).normal(size=(2, 4, 3))
    labels = np.array([[0, 0, 1, 1], [0, 0, 0, 1]])  # 4 and 6 ordered pairs
    pieces = list(zip(embeddings, labels, strict=True))

    with xploss.engine("portable"):
        found = sum(tally(xploss.ntxent, *piece) for piece in pieces).value()
        assert_close(found, np.average([xploss.ntxent(*piece) for piece in pieces], weights=[4, 6]))


@each(named("r2"))
def test_the_regression_report_merges(case):
    keywords = {name: case.keywords[name] for name in ("target", "weight", "mask")}
    pieces = [
        {name: x[at] for name, x in keywords.items()} | {"prediction": case.x[at]}
        for at in (slice(2), slice(2, 5))
    ]

    found = sum(tally(xploss.regression_report, **piece) for piece in pieces).value()

    expected = xploss.regression_report(case.x, **keywords)
    np.testing.assert_allclose(found, expected, rtol=1e-12)
    assert str(found) == str(expected)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(0, 2000), max_size=12), st.randoms())
def test_float32_r2_at_a_large_offset_is_right_whatever_the_chunking(edges, random):
    prediction, target = offset(2000)
    pieces = zip(np.split(prediction, sorted(edges)), np.split(target, sorted(edges)), strict=True)
    tallies = [tally(xploss.r2, x, target=y) for x, y in pieces]
    while len(tallies) > 1:
        random.shuffle(tallies)
        tallies.append(tallies.pop() + tallies.pop())

    assert tallies[0].value().dtype == np.float32
    assert abs(tallies[0].value() - r2(prediction, target)) < 1e-6


@pytest.mark.parametrize("score", [xploss.r2, xploss.explained_variance, xploss.d2_tweedie])
def test_one_sample_at_a_time_loses_no_digits(score):
    prediction, target = offset(100)

    total = sum(
        tally(score, x, target=y) for x, y in zip(prediction[:, None], target[:, None], strict=True)
    )

    assert abs(total.value() - score(prediction.astype(float), target=target)) < 1e-6


def test_parts_of_very_different_scales_merge():
    prediction, target = (
        np.float32([[1, 1], [1e-30, 0], [2e30, 0]]),
        np.float32([[0, 0], [0, 1e-30], [3e30, -1e30]]),
    )
    pieces = list(zip(prediction, target, strict=True))

    assert_close(
        sum(tally(xploss.r2, x, target=y) for x, y in pieces).value(),
        r2(prediction.ravel(), target.ravel()),
    )
    assert_close(sum(tally(xploss.rmse, *piece) for piece in pieces).value(), 1e30 / 3**0.5)


def test_a_mean_stays_finite_where_its_sum_would_not():
    part = tally(xploss.mae, np.float32([3e38]), [0])

    assert_close(sum([part] * 9).value(), 3e38)


def test_a_constant_target_stays_constant():
    part = tally(xploss.r2, np.float32([0.2] * 3), target=np.float32([0.1] * 3), weight=0.3)

    assert sum([part] * 7).value() == 0


@pytest.mark.parametrize("function", [xploss.mse, xploss.max_error, xploss.rmse])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_nan_and_infinity_survive_merging(function, bad):
    good, spoiled = (tally(function, [x], [0.0]) for x in (1.0, bad))

    np.testing.assert_equal([(good + spoiled).value(), (spoiled + good + good).value()], [bad] * 2)


def test_a_tally_of_nothing_has_the_value_of_no_data():
    part = tally(xploss.dice, [0.5], target=[1], smooth=2.0)

    assert tally(xploss.mse, [1.0], [0.0]).empty().value() == 0
    assert (part.empty() + Tally() + part).value() == part.value() == 2.5 / 2.75


def test_merging_changes_neither_side():
    first = total = tally(xploss.mae, [1.0], [0.0])
    total += tally(xploss.mae, [3.0], [0.0])

    assert (first.value(), total.value()) == (1, 2)


def test_the_wider_precision_wins():
    total = tally(xploss.mae, np.float32([1]), [0]) + tally(xploss.mae, [1e-10], [0])

    assert total.value() == (1 + 1e-10) / 2


def test_a_loss_is_gathered_in_one_sweep():
    from xploss._backends import summaries
    from xploss._backends.numpy import NUMPY
    from xploss._backends.prepare import prepare
    from xploss._compiler.record import record
    from xploss._compiler.stages import stages

    for case in named("huber", "softmax_cross_entropy", "dice", "max_error"):
        call, _ = prepare(NUMPY, case.definition, {"prediction": case.x, **case.keywords})
        sweeps = stages(record(call, summaries.WANTED))
        assert sum(any(x.detail == "prediction" for x in s.inputs) for s in sweeps) == 1
